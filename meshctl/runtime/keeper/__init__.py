"""The keeper: the process that runs a member's programs, and outlives its agent.

    agent --socket--> keeper --socket--> warden --> the program and all that it starts

The keeper decides: restarts, readiness, fences. For each run of a command it forks a warden, which is the subreaper of
that one tree. So the tree is known exactly with or without cgroups, its output and exit code outlast the keeper, and
its fence holds while the keeper is stopped or dead.

A driver (`spawn.py`, `container.py`, `memory/`) gives the program its surroundings, and keeps it in that tree.

Limits: a fenced tree runs past its deadline if keeper and warden are both stopped. If both are killed, the kernel kills
the first process, and the rest run until the next keeper starts. A tree whose warden dies is killed and restarted.

This package imports only the standard library, and little of that, to stay small and quick to fork.
"""
