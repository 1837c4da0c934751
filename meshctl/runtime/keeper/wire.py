"""What goes over the keeper's sockets: one JSON object a line.

The keeper greets a client with {"version", "release", "capabilities", "containment", "unenforced", "processes"}, and
pushes {"processes"} on each change, before it replies to the request that caused it. A request is {"version",
"request", "op", ...}; its reply is {"reply"} with "result" or "refused". Both sides ignore keys that they do not know,
and an unknown op is refused by name. Later versions only add keys and ops, because keepers and wardens outlive an
upgrade.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

VERSION = 1  # of this protocol
# What a key may need of the keeper beyond what 0.1.0's can do. Each name begins with "keeper.".
_KEYS = (
    *("stop_scope", "env_file", "unhealthy_after", "state_path", "image", "hide"),
    *("standbys", "setup", "time_limit", "memory", "confine"),
)
CAPABILITIES = tuple(f"keeper.{key}" for key in _KEYS)
SOCKET_NAME = "socket"
STOP_OPTION = "--stop"  # take up a dead keeper's trees only to stop them
UP = "a keeper is up"  # the last words on a starting keeper's stderr; any others say why it failed

Message = dict[str, Any]


# A reason to be frozen that ends with the agent or keeper that it was agreed between.
SNAPSHOT = "snapshot"

# What a checkpoint is for. One that is sent ahead of a move is never whole, and that of a sync only while the tree is
# held still. DROP deletes one that is not whole.
AHEAD, FOR_A_SYNC, FOR_A_STOP, DROP = "ahead", "sync", "stop", "drop"
LONGEST_CHECKPOINT_S = 600.0  # nobody waits longer for one
ROOT_UNHELD = '--hide cannot hold a program with migrate = "memory" that runs as root'
CANNOT_RESUME = "cannot resume: "  # begins the reason of such a start


class Refused(Exception):
    """The keeper will not do this; the text says why."""


@contextlib.contextmanager
def step(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise Refused(f"cannot {what}: {getattr(error, 'strerror', None) or error}") from None


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"
