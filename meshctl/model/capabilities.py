"""What this version can do that 0.1.0 cannot.

A record that an older agent would act on wrongly names the capabilities that it needs (`Record.needs`). Two rules
follow from that. A command that adds a need is refused while a member lacks the capability. And the record is stored
with its needs, in a form on which an agent that lacks one of them stops, so one that joins later cannot misread it.
"""

from meshctl.model.keys import KEEPER_PREFIX, keys_of
from meshctl.model.policy import Policy
from meshctl.model.spec import Spec

TIMED_PAUSE = "sched pause --for"
RECALL = "recover --from, of a program that runs"
ROLES = "roles"
CONFINE = "keeper.confine"  # a user's program
# Those that a record's own `needs` names, and no key's declaration.
_OF_RECORDS: tuple[str, ...] = (TIMED_PAUSE, RECALL, ROLES, CONFINE)
# It deletes what an `Erasure` names. The leader asks this before it purges past a member that is down.
ERASURE = "erasure"

_OF_KEYS = [key.needs for kind in (Spec, Policy) for key in keys_of(kind).values() if key.needs]
KNOWN = frozenset((*_OF_KEYS, *_OF_RECORDS, ERASURE))
OF_AGENT = tuple(sorted(name for name in KNOWN if not name.startswith(KEEPER_PREFIX)))
