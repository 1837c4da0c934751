"""A seed's theme narrows what it draws from, so that the rare meetings of one part of the protocol become common."""

from typing import Any, NamedTuple

from tests.simulator import commands as c
from tests.simulator import faults as f
from tests.simulator.commands import Event


class Theme(NamedTuple):
    faults: tuple[Event, ...]
    commands: tuple[Event, ...]
    tasks: tuple[str, ...]  # that a trap can lie in wait for
    moves: int = 4  # the most that an operator asks for
    spec: dict[str, Any] = {}
    policy: dict[str, object] = {}
    pairs: float = 0.3  # the share of units that have two programs
    gangs: bool = False


_AWAY = (f.partition, f.agent_pauses, f.agent_crashes)
_BEHIND = (f.watch_lags, f.calls_go_astray, f.lease_expires)

_EVERYTHING = Theme(
    (
        *(*_AWAY, *_BEHIND, f.agent_restarts, f.keeper_crashes, f.power_fails, f.store_outage, f.watch_breaks),
        *(
            f.disk_fills,
            f.disk_turns_read_only,
            f.directory_vanishes,
            f.copy_hangs,
            f.program_breaks,
            f.program_crashes,
        ),
        *(f.records_garble, f.records_garble, f.move_garbles),
    ),
    (
        *(c.stop, c.start, c.remove, c.change_command, c.change_on_loss, c.change_replicas, c.change_fence),
        *(c.drain, c.pause_or_resume, c.owner_claims, c.owner_arrives, c.load_shifts),
    ),
    (
        *("Create", "Adopt", "Install", "Seal", "Unseal", "Supersede", "Discard", "Start", "Stop", "Kill", "SetFence"),
        *("Pull", "Pull", "RunHooks", "Write", "Write", "claim", "claim", "lead", "lead", "confirm", "join"),
    ),
)
_HANDOFF = Theme(
    (*_AWAY, *_BEHIND, *_BEHIND, f.agent_restarts, f.disk_fills, f.power_fails, f.move_garbles, f.program_breaks),
    (c.move, c.stop, c.remove),
    ("claim", "claim", "claim", "claim", "Pull", "Seal", "Stop", "Install", "Unseal", "lead"),
    spec={"replicas": 1},
)
_FENCE = Theme(
    (*_AWAY, *_BEHIND, f.partition, f.watch_lags, f.lease_expires, f.keeper_crashes),
    (c.change_fence, c.change_fence, c.change_on_loss, c.stop),
    ("confirm", "confirm", "SetFence", "SetFence", "Start", "Write", "join", "join", "lead", "Kill"),
    moves=1,
    spec={"on_loss": "replace", "replicas": 1, "kind": "service"},
    policy={"lease": 2.0},
    pairs=0.1,
)
_DISKS = Theme(
    (f.disk_fills, f.disk_turns_read_only, f.disk_turns_read_only, f.power_fails, f.power_fails, f.agent_restarts),
    (c.move, c.stop, c.start, c.change_replicas, c.owner_claims),
    ("Create", "Stop", "Seal", "Unseal", "Sync", "Keep", "claim", "Install", "Write"),
)
_STATE = Theme(
    (f.directory_vanishes, f.directory_vanishes, f.machine_stutters, f.power_fails, f.calls_go_astray, *_AWAY),
    (c.remove, c.remove, c.remove_twice, c.change_replicas, c.change_command, c.owner_arrives, c.recover, c.go_back),
    ("Write", "Write", "Write", "Adopt", "Create", "Install", "Stop", "Discard", "claim"),
    moves=2,
    policy={"keep_copies_for": 4.0, "max_in_flight": 2},
    pairs=0.6,
)
_TAKEOVER = Theme(
    (*_BEHIND, f.agent_restarts, f.lease_expires, f.agent_pauses),
    (*(c.owner_arrives, c.load_shifts) * 3, c.pause_or_resume, c.remove),
    ("lead", "lead", "elect", "Pull"),
    moves=1,
    spec={"replicas": 1},
)
_RESTORE = Theme(
    (*[f.store_is_restored] * 4, *_BEHIND, f.agent_restarts, f.agent_restarts, f.agent_crashes),
    (c.move, c.stop, c.change_command, c.go_back, c.change_standbys),
    ("claim", "Pull", "Seal", "Install", "Supersede", "Start", "lead", "join"),
    spec={"kind": "service", "sync_every": 3.0},  # a job that has finished since the backup runs again
)
_SYNCS = Theme(
    (*_EVERYTHING.faults, *[f.power_fails, f.shuts_down] * 3),
    (c.move, c.stop, c.remove, c.change_standbys, c.change_standbys, c.drain, c.owner_claims, c.recover, c.go_back),
    ("sync", "sync", "sync", "Pull", "Pull", "Pull", "TakeUpStandby", "Adopt", "clear_away", "claim", "lead"),
    moves=2,
    spec={"standbys": 1, "sync_every": 3.0, "replicas": 1},
    pairs=0.4,
)
_STANDBY_LOSS = _SYNCS._replace(
    faults=(*_AWAY, *_BEHIND, *[f.power_fails] * 3, f.shuts_down, f.disk_fills, f.keeper_crashes, f.directory_vanishes),
    moves=1,
    spec={"standbys": 2, "sync_every": 2.0, "replicas": 1, "on_loss": "replace"},
)
_JOBS = Theme(
    (*_AWAY, *_BEHIND, f.agent_restarts, f.keeper_crashes, f.power_fails, f.disk_fills, *[f.program_crashes] * 3),
    (*(c.submit_array, c.submit_urgent_job) * 2, c.stop, c.remove, c.drain, c.owner_claims, c.pause_or_resume),
    ("Start", "Stop", "Write", "Write", "Prepare", "Pull", "claim", "lead", "lead"),
    moves=1,
    spec={"kind": "job", "replicas": 1},
    policy={"preempt": True},
    pairs=0.1,
)
_SETUPS = _EVERYTHING._replace(
    commands=(*[c.change_setup] * 3, c.move, c.stop, c.change_command, c.owner_claims, c.drain),
    tasks=("Prepare", "Prepare", "Pull", "Pull", "Start", "claim", "Write", "lead"),
    spec={"setup": ("install",)},
)

THEMES = (
    *(*[_EVERYTHING] * 3, *[_HANDOFF] * 2, *[_FENCE] * 2, *[_STATE] * 2),
    *(_DISKS, _TAKEOVER, _RESTORE, _SYNCS, _STANDBY_LOSS, _JOBS, _SETUPS),
)

_MEMORY = Theme(
    (
        *(*_AWAY, *_BEHIND, *[f.agent_restarts, f.keeper_crashes, f.program_connects] * 2),
        *(f.power_fails, f.shuts_down, f.disk_fills, f.program_breaks, f.program_is_killed),
    ),
    (c.move, c.move, c.stop, c.start, c.remove, c.change_command, c.owner_claims, c.drain),
    ("Pull", "Pull", "Stop", "Stop", "Seal", "claim", "claim", "Install", "Start", "Unseal", "lead", "sync"),
    spec={"migrate": "memory", "replicas": 1},
)

MEMORY_THEMES = (_MEMORY, _MEMORY._replace(moves=2, spec=_MEMORY.spec | {"standbys": 1, "sync_every": 2.0}))

_GANG = _EVERYTHING._replace(
    commands=(*_EVERYTHING.commands, c.resize_group, c.resize_group, c.toggle_lockstep, c.toggle_autoreform, c.reform),
    pairs=0.15,
    gangs=True,
)
_GANG_LOSS = Theme(
    (*_AWAY, *_BEHIND, f.power_fails, f.power_fails, f.keeper_crashes, f.program_crashes, f.agent_restarts),
    (c.reform, c.resize_group, c.change_command, c.stop, c.change_fence),
    ("Start", "Start", "Stop", "Write", "Write", "Write", "lead", "lead", "confirm", "claim", "Seal"),
    moves=2,
    spec={"on_loss": "replace"},
    policy={"lease": 2.0, "dwell": 2.0},
    pairs=0.0,
    gangs=True,
)

GANG_THEMES = (_GANG, _GANG_LOSS)
