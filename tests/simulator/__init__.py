"""The fault simulator: the real leader's and workers' decisions, in a view that one seed makes up.

    themes, plan, files, faults, commands           what the seed picks
    timeline, store, link, machine, disk, keeper    stand-ins for time, etcd, the network and a machine
    mesh, agent, worker, tasks, leader              the loops around `meshctl.sched`, as the live agent runs them
    ledger, audit, convergence                      the checkers, which judge by what happened

`run.run_seed` runs one seed, and `python -m tests.simulator` many.
"""
