"""What `--allow-changes` lets a viewer do. Each is one call of the client, with the rights of the server's user."""

import msgspec
from msgspec import Struct

from meshctl.client import AsyncClient, BadInput
from meshctl.model.quantities import check_lasts, parse_duration


class _Change(Struct, frozen=True, tag_field="action", tag=str.lower, forbid_unknown_fields=True):
    pass


class Pause(_Change, frozen=True):
    duration: str = ""
    reason: str = ""


class Resume(_Change, frozen=True):
    pass


class Move(_Change, frozen=True):
    instance: str
    member: str


class Drain(_Change, frozen=True):
    member: str


class Uncordon(_Change, frozen=True):
    member: str


class Busy(_Change, frozen=True):
    member: str
    duration: str = ""


class Auto(_Change, frozen=True):
    member: str


Change = Pause | Resume | Move | Drain | Uncordon | Busy | Auto


def read_change(body: bytes) -> Change:
    try:
        change: Change = msgspec.json.decode(body, type=Change)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise BadInput(f"this is not a change that the page offers: {error}") from None
    return change


async def make(client: AsyncClient, change: Change) -> str:
    """Returns what to tell the viewer."""
    match change:
        case Pause(duration, reason):
            changed = await client.pause(_seconds(duration), reason.strip() or None)
            return "the mesh is paused" if changed else "the mesh was paused already"
        case Resume():
            return "resumed" if await client.resume() else "the mesh was not paused"
        case Move(instance, member):
            asked = await client.request_move(instance, member)
            return f"asked for {instance} to move to {member}" if asked else f"{instance} is already on {member}"
        case Drain(member):
            await client.drain(member)
            return f"draining {member}"
        case Uncordon(member):
            return f"{member} takes programs again" if await client.uncordon(member) else f"{member} was not cordoned"
        case Busy(member, duration):
            await client.owner_busy(member, _seconds(duration))
            return f"{member} is its owner's"
        case Auto(member):
            await client.owner_auto(member)
            return f"the sensors decide whether {member} is busy"


def _seconds(duration: str) -> float | None:
    return check_lasts(parse_duration(duration)) if duration.strip() else None
