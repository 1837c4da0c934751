"""A fake for each part that an agent reaches: the clock, the store, the disk, the keeper, the peers and the sensors.

They run in a Timeline, and go wrong on request. The suites in tests/conformance and tests/store/test_contract.py hold
each to the same promises as the real part.
"""
