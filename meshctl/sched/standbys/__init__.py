"""Standby copies. The leader chooses the members; the holder and each of them sync without it.

choosing.py   the leader's part
syncing.py    the holder's: what is synced, and when
keeping.py    the standby's: which syncs it takes, and when its copy goes
listing.py    what a standby has yet to tell the mesh, and to clear away
ages.py       how far each is behind
"""
