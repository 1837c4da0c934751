"""Makes the `standbys` fixture of a format. usage: python -m tests.formats.record_standbys FOLDER

The agents are killed while a holds the unit of `db` and `app`, and the finished job `fit`. b stands by for all three.
"""

import signal
import sys

from tests.formats.record import program, record


def play(mesh):
    mesh.apply()
    mesh.start("a", "b")
    db, app = program("exec sleep 1h", standbys=1), program("exec sleep 1h", colocate_with="db")
    mesh.apply(on="a", db=db | {"sync_every": "0.2s"}, app=app, fit=program("echo fitted", kind="job", standbys=1))
    mesh.running("app")
    mesh.until(lambda doc: doc.instances["fit:0"].result and doc.instances["fit:0"].synced)
    mesh.until(lambda _: (mesh.data_dir("b") / "standbys/app/0/second/state/starts").exists())
    for name in "ab":
        mesh.signal(name, signal.SIGKILL)
    mesh.until(lambda doc: not doc.alive)


if __name__ == "__main__":
    record(sys.argv[1], "standbys", play)
