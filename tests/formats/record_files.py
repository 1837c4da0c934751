"""Makes the `files` fixture of a format. usage: python -m tests.formats.record_files FOLDER

The agents are killed when task 0 of the array `sweep` is done and thinned, and task 1 runs. It has files and a setup.
"""

import signal
import sys

from tests.formats.record import record
from tests.support.folders import write
from tests.support.mesh import wait_for

JOB = 'cat data $MESH_SETUP_DIR/tool >> out; [ $MESH_TASK = 0 -o "$(wc -l < out)" = 4 ] || exec sleep 1h'


def play(mesh):
    mesh.apply()
    mesh.start("a")
    project = write(mesh.directory / "project", job=JOB, data="data\n", install="echo tool >> $MESH_SETUP_DIR/tool")
    options = ["--array=0-1", "--time=1h", "--dir", project, "--setup", "sh install"]
    mesh.cli("run", "sweep", *options, "--", "sh", "job")
    mesh.cli("wait", "sweep")
    wait_for(lambda: not (mesh.state_dir("a", "sweep.0") / "data").exists())
    wait_for((mesh.state_dir("a", "sweep.1") / "out").exists)
    mesh.signal("a", signal.SIGKILL)
    mesh.until(lambda doc: not doc.alive)


if __name__ == "__main__":
    record(sys.argv[1], "files", play)
