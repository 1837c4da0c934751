"""The leader, and what each member has said of its sensors and cgroups; and whether it can be called."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import trio

from meshctl.client.checks.findings import Check, Finding
from meshctl.model.document import Document
from meshctl.model.errors import MeshError
from meshctl.model.members import Load, Member
from meshctl.model.names import some_of
from meshctl.model.quantities import format_size
from meshctl.peer.channel import dial

_CALL_S = 2.0
_CALLS_AT_A_TIME = 128
_LITTLE_DISK = 1 << 30
_AGENT_LOG = "read `journalctl -t meshctl` there"
_LOOPBACK = ("127.", "[::1]", "localhost:")

Fault = tuple[str, str]  # what is wrong, and how to mend it


def judge_leader(doc: Document) -> Finding:
    if fault := doc.scheduler_fault:
        return Finding("leader", "problem", fault, "its agent's log has the traceback; please report it")
    if doc.leader:
        return Finding("leader", "ok", f"{doc.leader.name} leads")
    if (up := _up(doc)) and all(member.cannot_lead for member in up):
        return Finding("leader", "problem", "none of the members that are up can lead", "mend one, or add one that can")
    if doc.alive:
        return Finding("leader", "problem", "members are up, but none leads", f"if it lasts, {_AGENT_LOG}")
    mend = "start one with `meshctl agent` or `meshctl agent unit --install`; or check --store and --mesh"
    return Finding("leader", "problem", "no agent is running in this mesh", mend)


def judge_followers(doc: Document) -> Iterator[Finding]:
    return (each for each in _warn("leader", doc, _leading_faults, "") if each.mend)


def judge_sensors(doc: Document) -> Iterator[Finding]:
    return _warn("sensors", doc, lambda member: _sensor_faults(member, doc.loads.get(member.name)), "all answer")


def judge_disks(doc: Document) -> Iterator[Finding]:
    for member in _up(doc):
        if fault := doc.disk_fault_of(member.name):
            mend = "free some of that disk" if fault == "full" else "read `dmesg` there, as the disk may be failing"
            text = f"{member.name}: its data directory {member.data_dir} is {fault}, so it takes no new work"
            yield Finding("disks", "problem", text, f"{mend}; `meshctl drain {member.name}` moves its programs away")


def judge_cgroups(doc: Document) -> Iterator[Finding]:
    return _warn("cgroups", doc, _cgroup_faults, "every limit is enforced")


async def call_all(doc: Document, answers: dict[str, str | None]) -> None:
    """Fills in each member's error, or None. The handshake proves its certificate, and nothing is asked of it."""
    limiter = trio.CapacityLimiter(_CALLS_AT_A_TIME)

    async def call(member: Member) -> None:
        async with limiter:
            answers[member.name] = await _call(member)

    async with trio.open_nursery() as nursery:
        for member in _up(doc):
            nursery.start_soon(call, member)


def judge_peers(doc: Document, answers: dict[str, str | None]) -> Iterator[Finding]:
    if reached := [name for name, error in answers.items() if error is None]:
        yield Finding("peers", "ok", f"{some_of(reached)}: reached from here, with the pinned certificate")
    for name, error in sorted(answers.items()):
        if error:
            mend = "fix its port with --listen and open that in the firewall; behind NAT, set --advertise"
            yield Finding("peers", "problem", f"{name}: {error}", mend)
    if down := [name for name in doc.members if not doc.is_up(name)]:
        mend = f"{_AGENT_LOG}; if it is gone for good, see `meshctl member forget`"
        yield Finding("peers", "problem", f"{some_of(down)}: down", mend)
    if untried := [member.name for member in _up(doc) if member.name not in answers]:
        yield Finding("peers", "warning", f"{some_of(untried)}: not called in time", "run this again")
    hidden = [member.name for member in _up(doc) if member.address.startswith(_LOOPBACK)]
    if hidden and len({alive.boot for alive in doc.alive.values()}) > 1:
        text = f"{some_of(hidden)}: on a loopback address, where other machines cannot fetch state"
        yield Finding("peers", "problem", text, "give it --listen with an address that they can reach")


async def _call(member: Member) -> str | None:
    try:
        with trio.move_on_after(_CALL_S):
            async with dial(member.address, member.fingerprint):
                return None
    except (MeshError, OSError) as error:
        return str(error)
    return f"{member.address} did not answer within {_CALL_S:g} s"


def _up(doc: Document) -> list[Member]:
    return [member for name, member in doc.members.items() if doc.is_up(name)]


def _warn(check: Check, doc: Document, faults: Callable[[Member], Iterable[Fault]], fine: str) -> Iterator[Finding]:
    """One finding for all the members that have the same fault."""
    members: dict[Fault, list[str]] = defaultdict(list)
    for member in _up(doc):
        for fault in list(faults(member)) or [(fine, "")]:
            members[fault].append(member.name)
    for (text, mend), names in members.items():
        yield Finding(check, "warning" if mend else "ok", f"{some_of(names)}: {text}", mend or None)


def _leading_faults(member: Member) -> Iterator[Fault]:
    if member.cannot_lead:
        yield f"cannot lead, as {member.cannot_lead[0]}", member.cannot_lead[-1]


def _sensor_faults(member: Member, load: Load | None) -> Iterator[Fault]:
    if load is None:
        yield "no load has been reported", f"if it lasts, {_AGENT_LOG}"
        return
    if load.psi_cpu is None:
        yield "CPU pressure is unknown", "boot Linux with `psi=1`; until then only CPU use shows a busy machine"
    if member.owned and load.person is None:
        yield "it is unknown whether the owner is there", f"mend --owner-probe; for its error, {_AGENT_LOG}"
    if member.gpus and load.gpu_share is None:
        yield "the GPUs' load is unknown", "check that `nvidia-smi` works there"
    if load.free_disk is not None and load.free_disk < _LITTLE_DISK and not load.disk_fault:
        yield f"under {format_size(_LITTLE_DISK)} is free for state", "free some of the disk that holds --data-dir"


def _cgroup_faults(member: Member) -> Iterator[Fault]:
    for gap in member.unenforced:
        if "own weight" in gap:
            yield gap, "run the agent as root under `meshctl agent unit --owned`, which keeps that weight low"
        else:
            yield gap, "run the agent as root under `meshctl agent unit`, which gives it a cgroup"
