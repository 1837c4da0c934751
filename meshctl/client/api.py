"""The client for trio. Every call works with no leader; those that change something return False if it was so."""

import os
import shlex
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from meshctl.base.accounts import operator_name
from meshctl.base.old_cpu import require_numpy
from meshctl.client import waiting
from meshctl.client.differences import setting_text
from meshctl.client.editing import Tables, attempts, change, commit, kept_changing, new_token, vet
from meshctl.client.naming import full_name, own_name
from meshctl.client.notes import NoteFilter, Reader
from meshctl.client.sched_status import sched_status_of
from meshctl.client.status import leader_of, move_status, status_of
from meshctl.client.values import (
    Applied,
    DrainProgress,
    MoveProgress,
    MoveRequest,
    MoveStatus,
    ProgramStatus,
    SchedStatus,
    Status,
)
from meshctl.client.writing import change_each, sweep
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.groups import Group
from meshctl.model.leading import CONTROL_TABLES, CandidateList, Control, Leader, MeshTime, MoveBudget
from meshctl.model.members import Failing, Marks, Member, OwnerClaim
from meshctl.model.meshfile import parse_policy
from meshctl.model.moves import Move, Request
from meshctl.model.names import check_name, split_instance
from meshctl.model.notes import Note
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.sched import pause
from meshctl.sched.commands import operators, recovery
from meshctl.sched.commands.signing import Signature, for_words, owner_words, sign, signed
from meshctl.sched.groups.commands import reform
from meshctl.store.connect import open_store
from meshctl.store.mesh import MeshStore
from meshctl.store.settings import StoreSettings, default_url

if TYPE_CHECKING:
    from meshctl.client.logs import Output
    from meshctl.client.overview import Overview
    from meshctl.client.places import Place
    from meshctl.client.running import Submitted
    from meshctl.sched.explain import Scores

Consent = Callable[[Sequence[str]], bool]
Tell = Callable[[str], object]


@asynccontextmanager
async def connect(store: StoreSettings | str | None = None, mesh: str = "default") -> AsyncIterator["AsyncClient"]:
    check_name("mesh", mesh)
    settings = store if isinstance(store, StoreSettings) else StoreSettings(store or default_url())
    async with open_store(settings) as opened:
        yield AsyncClient(MeshStore(opened, mesh, settings))


class AsyncClient:
    def __init__(self, mesh: MeshStore) -> None:
        self._mesh, self._by = mesh, mesh.login.name if mesh.login else operator_name()

    async def full_name(self, reference: str) -> str:
        """With a user's prefix, where their bare name stands for that. Every call here takes either form."""
        return await full_name(self._mesh, reference)

    async def status(self) -> Status:
        return status_of(await self._mesh.read(), self._mesh.store.name, self._mesh.mesh)

    async def leader(self) -> str | None:
        return leader_of(await self._mesh.read(Leader))

    async def notes(
        self,
        since: int | None = None,
        *,
        kinds: Collection[str] = (),
        program: str | None = None,
        member: str | None = None,
        age_s: float | None = None,
        last: int | None = None,
        warn: Tell | None = None,
    ) -> list[Note]:
        """Those still kept whose `seq` is above `since`, that are at most `age_s` old, and of these the `last` ones.

        `warn` is told of gaps.
        """
        program = program and await self.full_name(program)
        return await Reader(self._mesh, NoteFilter(since, kinds, program, member, age_s, last), warn).so_far()

    async def follow_notes(
        self,
        each: Callable[[Note], object],
        since: int | None = None,
        *,
        kinds: Collection[str] = (),
        program: str | None = None,
        member: str | None = None,
        age_s: float | None = None,
        last: int | None = None,
        warn: Tell | None = None,
    ) -> NoReturn:
        """Calls `each` with what `notes` gives and then with each new one, until it raises or the call is cancelled."""
        program = program and await self.full_name(program)
        await Reader(self._mesh, NoteFilter(since, kinds, program, member, age_s, last), warn).follow(each)

    async def follow_overview(self, each: Callable[["Overview"], object], every_s: float = 1.0) -> NoReturn:
        """Calls `each` with the mesh as it is now, again and again, until it raises or the call is cancelled."""
        from meshctl.client.overview import follow_overview

        await follow_overview(self._mesh, each, every_s)

    async def where(self, reference: str, port: str | None = None) -> list["Place"]:
        """The replicas that are ready. Raises MeshError if there is none."""
        from meshctl.client.places import where

        return await where(self._mesh, await self.full_name(reference), port)

    async def proxy(
        self,
        reference: str,
        listen: str,
        *,
        port: str | None = None,
        wait_s: float = 60.0,
        listening: Tell | None = None,
        warn: Tell | None = None,
    ) -> NoReturn:
        """Serves at "HOST:PORT" until cancelled. `listening` is told the address once it is bound."""
        from meshctl.client.proxying import proxy

        await proxy(self._mesh, await self.full_name(reference), listen, port, wait_s, listening, warn)

    async def logs(
        self,
        reference: str,
        each: Callable[["Output"], object],
        *,
        follow: bool = False,
        lines: int | None = None,
        member: str | None = None,
        warn: Tell | None = None,
        this_run: bool = False,
    ) -> None:
        """Calls `each` with each replica's or task's output in order, in pieces. `warn` is told of what is missing.

        `this_run` leaves out what a job wrote before it was last run again.
        """
        from meshctl.client.logs import Wanted, logs

        reference = await own_name(self._mesh, reference, "reading the output of")
        await logs(self._mesh, reference, Wanted(follow, lines, member, this_run), each, warn)

    async def export(self) -> str:
        """A mesh file that applies with no change."""
        from meshctl.client.exporting import export

        return await export(self._mesh)

    async def apply(
        self,
        data: bytes | str,
        source: str = "the mesh file",
        *,
        dry_run: bool = False,
        stopped: bool = False,
        base: str | Path | None = None,
    ) -> Applied:
        """`data` is a mesh file's content, and `source` names it in errors. Safe to repeat after an interruption.

        `files` is relative to `base`, by default the directory of `source` if that is a file, or else the current one.
        """
        from meshctl.client.applying import apply

        content = data.encode() if isinstance(data, str) else data
        base = Path(os.path.dirname(source) * os.path.isfile(source) if base is None else base)
        return await apply(self._mesh, content, source, dry_run=dry_run, stopped=stopped, by=self._by, base=base)

    async def run(
        self,
        name: str,
        command: Sequence[str],
        keys: Mapping[str, object] | None = None,
        *,
        stopped: bool = False,
        besides: str | Path | None = None,
    ) -> "Submitted":
        """`keys` are a program's, as in a mesh file, but `kind` defaults to "job". A name in use raises MeshError.

        `besides` is a directory that is left out of `files`, such as the one that the results go to.
        """
        from meshctl.client.running import run

        left_out = None if besides is None else Path(besides)
        return await run(self._mesh, name, command, keys or {}, self._by, stopped=stopped, besides=left_out)

    async def stop(self, program: str, *more: str) -> bool:
        """Here and in `start`, `remove` and `wait`, the name of an array stands for its tasks."""
        return await self._change_each("stop", (program, *more), [Program], partial(operators.for_each, operators.stop))

    async def start(self, program: str, *more: str) -> bool:
        return await self._change_each("start", (program, *more), [Program, Instance], operators.start_all)

    async def restart(self, program: str) -> None:
        """One replica at a time. `wait` returns when all are ready again."""
        program = await self.full_name(program)
        await self._change(f"restart {program}", [Program], lambda doc: operators.restart(doc, program))

    async def remove(self, program: str, *more: str) -> bool:
        await sweep(self._mesh)
        return await self._change_each("rm", (program, *more), [Program], partial(operators.for_each, operators.remove))

    async def wait(self, program: str, goal: waiting.Goal = "ready", timeout: float | None = None) -> ProgramStatus:
        """Raises MeshError if a replica fails, or the time runs out. An array's instances are its tasks."""
        return (await self.wait_for_all([program], goal, timeout))[program]

    async def wait_for_all(
        self, programs: Sequence[str], goal: waiting.Goal = "ready", timeout: float | None = None
    ) -> dict[str, ProgramStatus]:
        names = [await self.full_name(each) for each in programs]
        statuses = await waiting.for_programs(self._mesh, names, goal, timeout)
        return {given: statuses[name] for given, name in zip(programs, names, strict=True)}

    async def sched_status(self) -> SchedStatus:
        doc = await self._mesh.read(*CONTROL_TABLES, Leader, MeshTime, MoveBudget, CandidateList, Move, Group)
        if error := doc.unreadable.get(Control.key_of()):
            raise MeshError(error)
        return sched_status_of(doc, time.time())

    async def pause(self, for_s: float | None = None, reason: str | None = None) -> bool:
        """With `for_s` it ends by itself. It takes the place of a pause that is on, if it differs in time or reason."""
        id, (for_s, reason) = new_token(), pause.checked(for_s, reason)
        words = f"sched pause{for_words(for_s)}" + (f" --reason {shlex.quote(reason)}" if reason else "")
        return await self._change(words, CONTROL_TABLES, lambda doc: pause.begin(doc, id, self._by, for_s, reason))

    async def resume(self) -> bool:
        return await self._change("sched resume", CONTROL_TABLES, lambda doc: pause.resume(doc, new_token(), self._by))

    async def set_autoreform(self, on: bool) -> bool:
        words = f"sched autoreform {'on' if on else 'off'}"
        return await self._change(words, CONTROL_TABLES, lambda doc: operators.set_autoreform(doc, on))

    async def reform(self, program: str) -> tuple[str, ...]:
        """Commits a group's proposal. Returns the members, by rank, that it is being re-formed on."""
        program, members = await self.full_name(program), list[str]()

        def decide(doc: Document) -> Edit:
            edit, group = reform(doc, program), doc.groups[program]
            members[:] = group.proposal.members if group.proposal else group.target
            return edit

        await self._change(f"group reform {program}", [Program, Group, ProgramHistory], decide)
        return tuple(members)

    async def set_policy(self, settings: Mapping[str, object]) -> bool:
        """Values are as in a mesh file: `{"hold": "30s"}`."""
        parsed = parse_policy(dict(settings))
        words = "sched set " + " ".join(f"{key}={setting_text(key, value)}" for key, value in parsed.items())
        return await self._change(words, CONTROL_TABLES, lambda doc: operators.set_policy(doc, parsed))

    async def explain(self, reference: str) -> "Scores":
        require_numpy()
        from meshctl.sched.explain import explain

        doc = await self._mesh.read()
        program, index = operators.find_replicas(doc, await self.full_name(reference))
        return explain(doc, program.name, index)

    async def plan(self) -> list[MoveStatus]:
        require_numpy()
        from meshctl.sched.explain import plan

        doc = await self._mesh.read()
        return [move_status(doc, move) for move in plan(doc)]

    async def request_move(self, reference: str, member: str) -> MoveRequest | None:
        """None if it is there already."""
        split_instance(reference)
        reference, id, requests = await self.full_name(reference), new_token(), list[MoveRequest]()
        words = f"move {reference} {member}"

        def decide(doc: Document) -> Edit:
            edit = operators.move(doc, reference, member, id)
            requests[:] = [MoveRequest(id, r.instance, member) for r in edit.writes.values() if isinstance(r, Request)]
            return edit

        await self._change(words, [Program, Instance, ProgramHistory, Member, Move, Request], decide)
        return requests[0] if requests else None

    async def move(
        self, reference: str, member: str, progress: Callable[[MoveProgress], object] | None = None
    ) -> Note | None:
        """Returns the `move_done` note, or None if it was there already. Any other end raises MeshError."""
        split_instance(reference)
        since = await self._mesh.last_seq()
        request = await self.request_move(reference, member)
        return await waiting.for_move(self._mesh, request.id, since, progress) if request else None

    async def pin(self, program: str, members: Sequence[str]) -> bool:
        program = await self.full_name(program)
        words = " ".join(["pin" if members else "unpin", program, *members])
        return await self._change(words, [Control, Program, Member], lambda doc: operators.pin(doc, program, members))

    async def unpin(self, program: str) -> bool:
        return await self.pin(program, ())

    async def cordon(self, member: str) -> bool:
        return await self._change(f"cordon {member}", [Member, Marks], lambda doc: operators.cordon(doc, member))

    async def uncordon(self, member: str) -> bool:
        tables = Member, Marks, Failing
        return await self._change(f"uncordon {member}", tables, lambda doc: operators.uncordon(doc, member))

    async def drain(
        self, member: str, *, wait: bool = False, progress: Callable[[DrainProgress], object] | None = None
    ) -> bool:
        changed = await self._change(f"drain {member}", [Member, Marks], lambda doc: operators.drain(doc, member))
        if wait:
            await waiting.for_drain(self._mesh, member, progress)
        return changed

    async def owner_busy(self, member: str, for_s: float | None = None) -> bool:
        id = new_token()
        words = owner_words(member, OwnerClaim(id, for_s))
        return await self._change(words, [Member, Marks], lambda doc: operators.owner_busy(doc, member, id, for_s))

    async def owner_auto(self, member: str) -> bool:
        words = owner_words(member, None)
        return await self._change(words, [Member, Marks], lambda doc: operators.owner_auto(doc, member))

    async def get_state(
        self,
        reference: str,
        directory: str | Path,
        *,
        warn: Callable[[str], object] | None = None,
        changed: bool = False,
        merge: bool = False,
    ) -> int:
        """Copies an instance's state, as of one instant, into a new or empty directory. Returns its size.

        While its holder is lost, that is the newest standby copy. `warn` is told if it may lack the last writes.
        `changed` leaves out what is still as its `files` gave it. With `merge` the directory may hold other files, and
        those of the same names are replaced. For an array, each task gets a directory named by its number.
        """
        from meshctl.client.state import get_state

        reference, tell = await own_name(self._mesh, reference, "reading the state of"), warn or (lambda _: None)
        return await get_state(self._mesh, reference, Path(directory), tell, changed=changed, merge=merge)

    async def put_state(self, reference: str, directory: str | Path, *, replace: bool = False) -> None:
        """Makes a copy of the directory a stopped instance's state. State that it has is set aside if `replace`."""
        from meshctl.client.state import put_state

        reference = await own_name(self._mesh, reference, "writing the state of")
        await put_state(self._mesh, reference, Path(directory), replace, self._by)

    async def recover(
        self,
        reference: str,
        consent: Consent,
        *,
        source: str | None = None,
        empty: bool = False,
        epoch: int | None = None,
    ) -> bool:
        """`consent` is shown what would be lost. False if it refused, and then nothing has changed."""
        split_instance(reference)
        reference, id, wall = await self.full_name(reference), new_token(), time.time()
        words = f"recover {reference}" + (f" --from {source}" if source else " --empty" if empty else "")
        if epoch is not None:
            if source is None:
                raise BadInput("--epoch picks one of a member's copies, so it needs --from")
            words += f" --epoch {epoch}"
        return await self._recover(
            words,
            lambda doc: recovery.recover(doc, reference, id, source, empty=empty, epoch=epoch, wall=wall),
            consent,
        )

    async def forget(self, member: str, consent: Consent) -> bool:
        """As `recover`, for all that a member holds; then the member is removed."""
        words, wall = f"member forget {member}", time.time()
        return await self._recover(words, lambda doc: recovery.forget(doc, member, new_token(), wall), consent)

    async def accept(self, member: str, consent: Consent) -> bool:
        """As `recover`: lets a copy of a member's data directory join in its place."""
        words = f"member accept {member}"
        return await self._recover(words, lambda doc: recovery.accept(doc, member, new_token()), consent)

    def _signature(self, words: str) -> Signature:
        return Signature(self._by, words, new_token())

    async def _change(self, words: str, tables: Tables, decide: Callable[[Document], Edit]) -> bool:
        return await change(self._mesh, tables, lambda doc: signed(decide(doc), self._signature(words)))

    async def _change_each(
        self, verb: str, names: Sequence[str], tables: Tables, decide: Callable[[Document, Sequence[str]], list[Edit]]
    ) -> bool:
        names = [await self.full_name(name) for name in names]
        return await change_each(self._mesh, self._signature(" ".join((verb, *names))), tables, names, decide)

    async def _recover(self, words: str, decide: Callable[[Document], recovery.Recovery], consent: Consent) -> bool:
        accepted: set[str] | None = None
        begun = False
        async for doc in attempts(self._mesh, ()):
            edits, losses = decide(doc)
            if not begun:
                sign(edits, self._signature(words))
            await vet(self._mesh, edits)
            if accepted is None or not accepted.issuperset(losses):  # a retry may come to another answer
                if not consent(losses):
                    return False
                accepted = set(losses)
            for edit in edits:
                if not await commit(self._mesh, edit):
                    break
                begun = True
            else:
                return True
        raise kept_changing()
