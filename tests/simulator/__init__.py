"""The fault simulator: real agents, on fake machines, in a world that one seed makes up.

    themes, plan, files, faults, commands       what the seed picks
    mesh, machine                               `meshctl.agent.agent.Agent` on the parts in tests/fakes
    records, ledger, audit, gangs, convergence  the checkers, which judge by what happened

`run.run_seed` runs one seed, and `python -m tests.simulator` many.
"""
