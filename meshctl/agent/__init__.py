"""A member's agent. Its loops read, call `sched`, and write.

main      sets up the real machine, and handles signals
agent     starts the loops, on any Machine
machine   all that the loops reach of the world, besides the store
member/   the session, the view of the mesh, and reports
leader/   campaigning, and the leader's loop
worker/   the worker's loop, and the target's side of a move
server/   the source's side of a move, and calls from clients
disk/     the copies of state
standby/  both sides of a sync
supplies/ bundles and setups
owner/    the owner's claim, and the member's own latch
"""
