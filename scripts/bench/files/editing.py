"""From an edit of a script to its new results, beside rsync and a local run."""

import json
import statistics
from collections.abc import Iterator

from bench.files.projects import MIB, meshctl, project, timed
from bench.findings import Finding, at_most
from bench.rig import rig

from tests.support.wheels import write_wheel

ROUNDS = 5
_SETUP = 'sh -c "python3 -m venv $MESH_SETUP_DIR && pip install -r requirements.txt"'
_BY_HAND = "rsync -a --exclude results ./ $0/ && (cd $0 && python3 fit.py) && rsync -a $0/result.txt $1"


def edit() -> Iterator[Finding]:
    with rig() as (mesh, _, _):
        mesh.start("a", "b", "c")
        folder = project(mesh.directory / "project", 50, 2000)
        wheel = write_wheel(folder / "wheels", "model", "1.0", "")
        (folder / "requirements.txt").write_text(f"--no-index\n./wheels/{wheel.name}\n")
        line = ["run", "fit", "--dir", ".", "--setup", _SETUP, "--out", "results", "--follow", "--json"]
        ours, theirs, sent = [], [], []
        for number in range(ROUNDS + 1):
            (folder / "fit.py").write_text(f"open('result.txt', 'w').write('{number}')  #{' ' * number}\n")
            took_s, said = meshctl(mesh, *line, "--", "python", "fit.py", cwd=folder)
            assert (folder / "results" / "result.txt").read_text() == str(number)
            ours.append(took_s)
            sent.append(json.loads(said.splitlines()[-1])["sent_bytes"])
            theirs.append(timed("sh", "-c", _BY_HAND, mesh.directory / "far", mesh.directory / "back", cwd=folder)[0])
        yield Finding(f"the first run of 50 MiB in 2,000 files, with its virtualenv: {ours[0]:.1f} s")
        yield at_most(f"from an edit to its results, the slowest of {ROUNDS}", max(ours[1:]), 3, " s")
        yield at_most("sent", max(sent[1:]) / MIB, 1, " MiB")
        median_s, by_hand_s = statistics.median(ours[1:]), statistics.median(theirs[1:])
        yield Finding(f"median {median_s:.2f} s, {median_s / by_hand_s:.1f}x rsync and a local run ({by_hand_s:.2f} s)")
