import subprocess
import sys

import pytest

from meshctl.model.errors import MeshError
from meshctl.peer.identity import load_identity


def test_an_identity_is_made_once_and_kept_private(tmp_path, identity):
    made = load_identity(tmp_path / "new")
    assert made == load_identity(tmp_path / "new")
    assert made.fingerprint != identity.fingerprint and made.secret != identity.secret
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "new").iterdir()] == [0o600]
    assert repr(made.secret) not in repr(made)


def test_making_one_does_not_load_cryptography(tmp_path):
    script = (
        "import pathlib, sys; from meshctl.peer.identity import load_identity;"
        "load_identity(pathlib.Path(sys.argv[1])); sys.exit('cryptography' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0


@pytest.mark.parametrize("content", [b"", b"\xff", b"ab" * 32 + b"\n-----BEGIN CERTIFICATE-----\n"])
def test_a_damaged_identity_is_named(tmp_path, content):
    (tmp_path / "identity.pem").write_bytes(content)
    with pytest.raises(MeshError, match=r"identity\.pem is damaged"):
        load_identity(tmp_path)
