"""Whether programs will find on another member what they had on this one."""

from collections import defaultdict
from collections.abc import Iterator

from meshctl.client.checks.findings import Finding
from meshctl.model.document import Document
from meshctl.model.names import some_of


def judge_surroundings(doc: Document) -> Iterator[Finding]:
    specs = {name: program.spec for name, program in sorted(doc.programs.items()) if not program.removed}
    exposed = [name for name, spec in specs.items() if spec.path_follows_member]
    if exposed and len({member.data_dir for member in doc.members.values()}) > 1:
        text = f"{some_of(exposed)}: a move changes the path of the state, as the members' data directories differ"
        yield Finding("programs", "warning", text, "set state_path for a program that stores its own path")
    used, members = {key for spec in specs.values() for key in spec.keys_to_honour}, defaultdict(list)
    trusting = [name for name, member in sorted(doc.members.items()) if member.cpu_features is not None]
    if able := [name for name in trusting if "memory" not in doc.members[name].lacks]:
        yield Finding("programs", "ok", f"{some_of(able)}: CRIU dumped and restored a process when the agent started")
    for name, member in sorted(doc.members.items()):
        for key in sorted(used.union(["memory"] * (name in trusting)) & member.lacks.keys()):
            members[key, member.lacks[key]].append(name)
    for (key, why), names in members.items():
        text = f"{some_of(names)}: ruled out for programs with {key}: {why}"
        yield Finding("programs", "warning", text, "mend that, and restart the agent there")
