"""With roles, etcd decides who writes a key, but not what they write there. So every reader checks that.

A record that fails counts as one that cannot be read: it is reported, and what it describes is left as it is.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from meshctl.model import program_fields
from meshctl.model.addresses import split_address
from meshctl.model.arrays import array_of
from meshctl.model.bundles import is_bundle
from meshctl.model.change import Change, read_change
from meshctl.model.errors import BadInput, NewerFormat
from meshctl.model.hardware import Allocation
from meshctl.model.leading import Control
from meshctl.model.members import Member
from meshctl.model.moves import Move, Request
from meshctl.model.names import check_name, shown, split_instance
from meshctl.model.notes import MAX_CHARACTERS, MAX_PROGRAMS, Note, PendingNote, command_text
from meshctl.model.program_input import MAX_SPEC_BYTES, parse_program, related
from meshctl.model.programs import Erasure, Instance, Program
from meshctl.model.record import Record
from meshctl.model.roles import Env, Grant, prefix_of
from meshctl.model.spec import STATE_PATH_IN_AN_IMAGE, Spec
from meshctl.model.writer import program_table

# None of these can mean anything to a shell, lead out of a directory, or be taken for an option.
_TOKEN = re.compile(r"\w[\w-]{0,99}", re.ASCII)
_HOST = re.compile(r"[\w:][\w.:%-]{0,254}", re.ASCII)
_REQUEST_ID = re.compile(r"[0-9a-f]{16}")  # and so never one that the leader gives out
_MOST_GENERATIONS = 2**48


class Screen:
    """Reads the entries of one listing, or of one watch."""

    def __init__(self, *, has_roles: bool) -> None:
        self.has_roles = has_roles
        self._accounts: dict[str, str | None] = {}  # by user; None while their grant cannot be read
        self._passed: tuple[str, Spec] | None = None  # the tasks of an array are alike

    def learn(self, key: str, raw: bytes | None) -> None:
        """Of each grant, before any other entry of its revision is read."""
        self.has_roles, name = True, key.removeprefix(Grant.key_of())
        grant = self.read(key, raw, 1).record
        if not isinstance(grant, Grant):
            self._accounts.setdefault(name, None)
        elif grant.role == "user":
            self._accounts[name] = grant.account
        else:
            self._accounts.pop(name, None)

    def read(self, key: str, raw: bytes | None, revision: int) -> Change:
        try:
            change = read_change(key, raw, revision)
            checked = change.record and self._checked(change.record)
        except NewerFormat as error:
            if key == Control.key_of():
                raise
            return Change(key, None, revision, error=str(error))  # or anyone could stop every agent
        except BadInput as error:
            return Change(key, None, revision, error=f"record {shown(key)} is refused: {error}")
        return change if checked is change.record else replace(change, record=checked)

    def _checked(self, record: Record) -> Record:
        match record:
            case Program(name=name) if prefix_of(name) in self._accounts:
                return self._users_program(record, prefix_of(name))
            case PendingNote(id=id) if "@" in id:
                return replace(record, note=_users_note(record.note, id.partition("@")[0]))
            case Env(values=values):
                if sum(len(name) + len(value) for name, value in program_fields.env(values).items()) > MAX_SPEC_BYTES:
                    raise BadInput("it is too large")
            case Request():
                _match(_REQUEST_ID, [record.id])
                split_instance(record.instance)
                check_name("member", record.target)
            case Instance():
                _check_instance(record)
            case Move():
                _check_move(record)
            case Erasure():
                split_instance(record.instance)
                _match(_TOKEN, [record.lineage])
            case Member():
                _match(_HOST, [split_address(record.address, "its address")[0]])
        return record

    def _users_program(self, program: Program, user: str) -> Program:
        check_name("program", program.name)
        _match(_TOKEN, [program.lineage])
        if (account := self._accounts[user]) is None:
            raise BadInput(f"the grant of {user} cannot be read")
        if not 0 < program.generation < _MOST_GENERATIONS:
            raise BadInput("its generation is out of range")
        spec = (
            Spec(user=account, pin=program.spec.pin, require=program.spec.require) if program.removed else program.spec
        )
        if why := why_not_a_users(spec, user, account):
            raise BadInput(why)
        if not program.removed:
            self._check_spec(program.name, spec)
        return replace(program, spec=spec, belongs_to=user, former_user=None)

    def _check_spec(self, name: str, spec: Spec) -> None:
        """As that of a mesh file is."""
        alike = array_of(name), replace(spec, task=None)
        if spec.task is not None and spec.task >= 0 and name.endswith(f".{spec.task}") and alike == self._passed:
            return
        with suppress(ValueError, OverflowError):  # from a number that no file can hold
            if parse_program(name, program_table(spec)) == spec and (not spec.files or is_bundle(spec.files)):
                self._passed = None if spec.task is None else alike
                return
        raise BadInput("no mesh file could have given it")


def why_not_a_users(spec: Spec, user: str, account: str) -> str | None:
    """What only an admin's own programs may do."""
    if spec.user != account:
        return f"user: the programs of {user} run as {account}, and no other account"
    if spec.publish:
        return "publish: a user's program cannot take a port on every member"
    if spec.state_path not in (None, STATE_PATH_IN_AN_IMAGE) and not spec.image:
        return f"state_path: outside a container, a user's program can have only {STATE_PATH_IN_AN_IMAGE}"
    for key, names in related(spec).items():
        if other := next((name for name in names if prefix_of(name) != user), None):
            return f"{key}: {shown(other)} is not a program of {user}"
    return None


def _users_note(note: Note, user: str) -> Note:
    """The leader publishes it as it is, so it must be small, and say truly who left it."""
    text = command_text(user, note.text.removeprefix(command_text(user, "")))[:MAX_CHARACTERS]
    names = [*filter(None, (note.program, note.member, note.source)), *note.programs[:MAX_PROGRAMS]]
    for name in names:
        check_name("program or member", name)
    _match(_REQUEST_ID, filter(None, [note.move]))
    kind = "move_failed" if note.kind == "move_failed" else "command"
    return Note(
        kind,
        text,
        note.program,
        note.member,
        note.move,
        by=user,
        source=note.source,
        programs=note.programs[:MAX_PROGRAMS],
    )


def _check_instance(instance: Instance) -> None:
    split_instance(instance.ident)
    origins = [each.origin for each in (instance, instance.recall, instance.fresh_start) if each]
    ids = filter(None, (instance.arrived_by, instance.image.id if instance.image else None))
    _match(
        _TOKEN, [instance.lineage, *(each.lineage for each in origins if each), *ids, *_gpus_in([instance.allocation])]
    )
    _match(_HOST, [instance.call.master_addr] if instance.call else [])


def _check_move(move: Move) -> None:
    for id in move.instances:
        split_instance(id)
    _match(_TOKEN, [move.id, *_gpus_in([*move.on_source.values(), *move.on_target.values()])])


def _gpus_in(allocations: Iterable[Allocation | None]) -> Iterator[str]:
    return (uuid for allocation in allocations if allocation for uuid in allocation.gpus)


def _match(pattern: re.Pattern[str], texts: Iterable[str]) -> None:
    for text in texts:
        if not pattern.fullmatch(text):
            raise BadInput(f"it holds {shown(text)}")
