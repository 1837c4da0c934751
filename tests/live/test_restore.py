"""The manual's restore, typed into a mesh that runs more than the program that is restored."""

from tests.support.manual import ROOT, blocks
from tests.support.mesh import wait_for


def test_restoring_one_program_leaves_the_others_running(mesh, tmp_path, monkeypatch):
    [restore] = [text for text in blocks(ROOT / "docs" / "operating.md", "sh") if "state put" in text]
    (tmp_path / "backup" / "cache").mkdir(parents=True)
    (tmp_path / "backup" / "cache" / "data").write_text("saved")
    mesh.start("a")
    mesh.apply(cache={"command": ["sh", "-c", "cat data > seen; exec sleep 600"]}, other={"command": ["sleep", "600"]})
    other = mesh.pid("other")
    mesh.running("cache")
    monkeypatch.chdir(tmp_path)
    for line in restore.splitlines():
        mesh.cli(*line.split()[1:])
    seen = mesh.state_dir("a", "cache") / "seen"
    wait_for(lambda: seen.exists() and seen.read_text() == "saved")
    assert mesh.pid("other") == other and not mesh.doc().programs["other"].stopped
