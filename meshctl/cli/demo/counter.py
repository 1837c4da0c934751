"""The demo's program: `counter.py LEDGER HOLD`. It counts in its state directory, and knows nothing of moves.

Each step also goes to LEDGER, outside the mesh. Asked to stop, it goes on for as long as the file HOLD exists.
"""

import os
import signal
import sys
from pathlib import Path

STEP_S = 0.02


def main(ledger: Path, hold: Path) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    state, draft = Path("count"), Path("count.new")
    count = int(state.read_text()) if state.exists() else 0
    stopping = False
    while not stopping or hold.exists():
        count += 1
        draft.write_text(str(count))
        draft.replace(state)
        with ledger.open("a") as file:
            file.write(f"{count} {os.environ['MESH_MEMBER']} {os.environ['MESH_EPOCH']}\n")
        # After a freeze, CPython's sigtimedwait can return an uninitialised result in place of None.
        caught = signal.sigtimedwait([signal.SIGTERM], STEP_S)
        stopping |= caught is not None and caught.si_signo == signal.SIGTERM


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
