"""Makes the `roles` fixture of a format. usage: python -m tests.formats.record_roles FOLDER

It has the stored bytes of a mesh with roles, and the files of its first server. Private keys are left out.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from meshctl.model.codec import encode
from meshctl.model.roles import Authority
from tests.formats.record import all_fields
from tests.support.folders import write
from tests.support.lab import Lab

PRIVATE_KEY = re.compile("-----BEGIN PRIVATE KEY.*?END PRIVATE KEY-----", re.DOTALL)


def play(lab):
    lab.init("hub", "--label=room=1")
    ana = lab.add_person("ana", "--user", "--account=nobody")
    lab.start("hub")
    ana.cli("run", "fit", "--dir", write(lab.directory / "project", job="true"), "--env=A=b", "--stopped", "--", "sh")
    ana.cli("pin", "fit", "hub")
    lab.cli("member", "label", "hub", "room=2")
    lab.cli("sched", "pause", "--for=1h")
    lab.until(lambda doc: doc.control.pause_until and doc.instances)
    doc = lab.call(lambda mesh: mesh.read_spans([("c/", "n/"), ("x/", "y")]))
    records = {key: (entry.raw, entry.record) for key, entry in doc.entries.items()}
    authority = replace(doc.table(Authority)[""], ca_key="", peer_ca_key="")
    records[authority.key] = encode(authority), authority
    files = {name: (lab.config_dir("hub") / name).read_text() for name in ("cert.pem", "etcd.yml", "servers")}
    [manifest] = (lab.data_dir("hub") / "bundles" / "manifests").iterdir()
    return {
        "records": {key: [raw.hex(), all_fields(record)] for key, (raw, record) in records.items()},
        "files": files | {"invitation": PRIVATE_KEY.sub("KEY", (lab.directory / "ana.invitation").read_text())},
        "manifest": manifest.read_bytes().hex(),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as the_lab:
        Path(sys.argv[1], "roles.json").write_text(json.dumps(play(the_lab), separators=(",", ":")) + "\n")
