"""Programs with `migrate = "memory"`: to stop one is to take a checkpoint of it, and to start it is to resume that.

    warden --socket--> init, the first process of a PID and a mount namespace --> the program, and at times CRIU

CRIU runs inside those namespaces, so neither is part of a checkpoint, and each member sets them up in its own way.

entry.py       the keeper's side: asking for checkpoints, and what follows when one fails
warden.py      holding the tree still for a checkpoint, and ending it after the last
init.py        the namespaces, and starting or resuming the program in them
checkpoint.py  a checkpoint in the state directory, and when it is whole
needs.py       what a member must have for a checkpoint to be resumed there
criu.py        running CRIU
pages.py       leaving out of a checkpoint the memory that an earlier one has
"""
