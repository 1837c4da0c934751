"""A submitted folder on its way to a program.

folder.py      reading it on the operator's machine
exchange.py    sending a member the files that it lacks
bundle_dir.py  keeping them there, each file once
seeding.py     putting them into a program's state, and telling them from what it has made
spares.py      passing them from one task to the next
"""
