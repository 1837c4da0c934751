"""The guards of the protocol, each with the change that takes it out and the promise that must then break.

Each is taken out of the real code. Those of the keeper, which the simulator fakes, are in test_keeper_guards.py.
`python -m tests.faults.guards [NAME...]` finds seeds that catch them, and records these in seeds.json.
"""

import inspect
import json
import sys
import textwrap
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.leader.loop import LeaderLoop
from meshctl.agent.member import fencing
from meshctl.agent.member.view import View
from meshctl.agent.standby.copies import StandbyCopies
from meshctl.agent.standby.sending import HolderSide
from meshctl.agent.worker.loop import Worker
from meshctl.agent.worker.outcomes import Outcomes
from meshctl.agent.worker.pulling import Puller
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.sched import batches, catching_up
from meshctl.sched.commands import recovery
from meshctl.sched.groups import proposals, rounds
from meshctl.sched.members import standings
from meshctl.sched.moves import forced, verdicts
from meshctl.sched.placement import arrays, recalls, replacing, retention, survivors
from meshctl.sched.standbys import syncing
from meshctl.sched.term import Term
from meshctl.sched.tracker import timers, tracker
from meshctl.sched.view import units
from meshctl.sched.worker import (
    acknowledge,
    behind,
    durability,
    endings,
    holder,
    moving,
    ranks,
    reports,
    resting,
    steps,
)
from tests.faults.ambushes import AMBUSHES
from tests.simulator.gangs import TOGETHER
from tests.simulator.jobs import AS_DECLARED
from tests.simulator.ledger import DATA_PATH, MOVES_END, NO_LOST_STATE, ONE_WRITER, REASONS, TAKEOVER
from tests.simulator.run import run_seed

SEEDS = Path(__file__).with_name("seeds.json")
MOST_TRIES = 300
# Without a guard many seeds never come to rest, which is seldom what is looked for.
PATIENCE_S = 30.0


class Guard(NamedTuple):
    promise: str
    changes: list  # of (function, its text with the guard, the text without)


def guard(promise, *changes):
    return Guard(promise, [changes[start : start + 3] for start in range(0, len(changes), 3)])


def forgetting(table, *more):
    """A new leader leaves this table out of its first listing."""
    kept = f"[c for c in changes if self._behind is not None or not c.key.startswith('{table}')]"
    return guard(TAKEOVER, Term.absorb, "changes_to(changes)", f"changes_to({kept})", *more)


# fmt: off
GUARDS = {
    # A move.
    "the source waits until every process is gone": guard(
        ONE_WRITER, holder.live_process, "not process.over", "not process.over and process.state != 'stopping'"),
    "the last pass is served only from a sealed copy": guard(
        ONE_WRITER, holder._is_still, "copy.seal == move.id", "True"),
    "the target claims only a verified copy": guard(
        ONE_WRITER, moving._target_step, " and copy.verified", ""),
    "the claim is conditional on the move": guard(
        ONE_WRITER, acknowledge.claim, "write.edit.put(", "write.edit.overwrite("),
    "an abort is conditional on the move": guard(
        MOVES_END, Edit.end_move, "self.delete(move.key)", "self.drop(move.key)"),
    "any other change of holder deletes the move": guard(
        MOVES_END, recovery._restart, "doc.move_of.get(instance.ident)", "None"),
    "a move that stalls is ended": guard(
        MOVES_END, verdicts._rightful_wait, "    specs = ", "    return 1e9\n    specs = "),
    "a sealed source waits until the move is gone": guard(
        ONE_WRITER, holder.holder_step, "if move and ", "if move and doc.is_up(move.target) and "),
    "the source reads the move and the holder at one revision": guard(
        ONE_WRITER, View.follow, "            for change in ",
        "            if [self.doc.apply(each) for each in update.changes if each.key.startswith('d/move')]:\n"
        "                self.bell.ring()\n"
        "                await trio.sleep(0.5)\n"
        "            for change in "),
    "a sealed source waits while it cannot read the move": guard(
        ONE_WRITER, holder.holder_step, "Move.key_of(copy.seal) in doc.unreadable", "False",
        holder._run, "doc.unreadable and doc.unreadable_ids(Move)", "False"),
    "so does one whose disk took no seal": guard(
        ONE_WRITER, holder._run, "doc.unreadable and doc.unreadable_ids(Move)", "False"),
    "the target keeps its staged copy until the claim is settled": guard(
        NO_LOST_STATE, Worker._failed, "    is_news = ",
        "    if isinstance(action, do.Write) and self._copies.find(subject, 'incoming'):\n"
        "        await self._copies.change(subject, lambda: self._copies.dirs.discard(subject, 'incoming'))\n"
        "    is_news = "),
    "the move back is tried once": guard(
        MOVES_END, verdicts._not_ready, "not move.returning and ", ""),
    "an outcome counts only for the move it names": guard(
        MOVES_END, moving.move_steps, "    written = ",
        "    if move.phase == 'starting' and (old := has.outcomes.get('ready')):\n"
        "        stale = Outcome(move.id, has.member, 'ready', old.programs)\n"
        "        return [Write((move.id,), Edit(doc).overwrite(stale).expect(move.key))]\n"
        "    written = ",
        moving.move_steps, "    steps = ",
        "    if outcome and outcome.stage == 'ready':\n        has.outcomes['ready'] = outcome\n    steps = ",
        Outcomes.keep_only, "self.by_move.items() if id in moves", "self.by_move.items()"),
    "a verdict needs every program of the unit": guard(
        MOVES_END, moving._readiness, "in move.instances:", "in move.instances[-1:]:"),
    "the source keeps its copy for keep_copies_for": guard(
        NO_LOST_STATE, steps._is_spent, "came_back or copy.epoch <= instance.spare_through", "True"),
    "a pre-copy is never a survivor": guard(
        NO_LOST_STATE, resting.whole_copies, " if slot != INCOMING", "",
        recovery._copies, " and copy.slot != INCOMING", "",
        survivors._counts, "copy.sealed_for and copy.intact and copy.slot != INCOMING", "copy.intact"),
    "a pre-copy never overwrites a sealed copy": guard(
        NO_LOST_STATE, Puller._pass, "copies.dirs.state(id, INCOMING), basis,",
        "not final and basis or copies.dirs.state(id, INCOMING),",
        Puller._pass, "if id not in inbound.receivers:", "if True:"),
    "a tombstone stays until the holder confirms the exit": guard(
        ONE_WRITER, retention._aged_tombstone, "if instance.active:", "if False:"),
    "a tombstone ages from the latest removal": guard(
        NO_LOST_STATE, retention._aged_tombstone, " or instance.retired_by != revision", ""),
    "epochs never restart": guard(
        ONE_WRITER, retention._purge, "epoch_floor=floor", "epoch_floor=0"),
    "a removed anchor has no followers": guard(
        ONE_WRITER, units.unit_of, "doc.programs[anchor].removed", "False"),
    # A power cut.
    "a copy is synced before it counts as whole": guard(
        NO_LOST_STATE, StateDirs.keep, "self.sync(id)", "pass"),
    "a program's state is synced before it is called stopped": guard(
        NO_LOST_STATE, durability.sync_step, "if process is None or", "if True or"),
    # Losing a member.
    "on_loss = wait is never replaced": guard(
        NO_LOST_STATE, replacing._why_wait, 'spec.on_loss == "wait" and not never_ran', "False"),
    "a confirmation needs the agent's own liveness key": guard(
        ONE_WRITER, reports.confirmed_epochs, "alive is None or alive.session != session", "False"),
    "a confirmation needs the member to be the holder": guard(
        ONE_WRITER, fencing._confirm, "confirmed_epochs(read, view.member, session.id)",
        "{id: each.epoch for id, each in keeper.processes.items() if read.alive}"),
    "the fence counts from when the read began": guard(
        ONE_WRITER, fencing._confirm, "session.id), read_began)", "session.id), clock.boottime())"),
    "the holder has acknowledged the fence": guard(
        ONE_WRITER, replacing._why_wait, "instance.fence_s != policy.fence", "False"),
    "the keeper has the fence before it is acknowledged": guard(
        ONE_WRITER, holder._run, "if process and process.fence_s !=",
        "if process and instance.fence_s == wanted_fence(doc, program) and process.fence_s !="),
    "the holder acknowledges before it starts": guard(
        NO_LOST_STATE, holder._run, "if (taken :=", "if (process or not runs) and (taken :="),
    "the leader waits for replace_after": guard(
        ONE_WRITER, replacing._why_wait, "absent_s < policy.replace_after:", "False:"),
    "a join restarts the leader's wait": guard(
        DATA_PATH, standings.Standings._update, "doc.revision_of(member.key)", "0",
        standings.Standings._update, "self._absent.pop(name, None)", "pass"),
    "a replacement is conditional on no new join": guard(
        ONE_WRITER, replacing._replace, ", *member_keys(holder))", ")"),
    "recover waits for a holder that is up to confirm the exit": guard(
        ONE_WRITER, recovery.recover, "if instance and is_held and instance.missing and instance.active:", "if False:"),
    "an instance goes back to an earlier copy only when it has exited": guard(
        ONE_WRITER, recalls.serve_recalls, "instance.active or ", ""),
    "missing state does not start empty": guard(
        NO_LOST_STATE, holder._obtain_state, "instance.has_state or ", ""),
    # Standby copies.
    "a snapshot is taken while the programs are still": guard(
        NO_LOST_STATE, HolderSide._take_held_still, "for id in writers:", "for id in ():"),
    "a sync never writes to the whole copy": guard(
        NO_LOST_STATE, StandbyCopies.open, "await self.free_first(id)", "pass"),
    "the second tree is the copy only once it is equal": guard(
        NO_LOST_STATE, StandbyCopies.free_first, "root = ", "await self.commit([copy], 'second'); root = "),
    "the newest of the standby copies is chosen": guard(
        NO_LOST_STATE, survivors.newest_survivor, "pair[1].rank", "pair[1].epoch"),
    "a replacement waits for each standby's last word": guard(
        NO_LOST_STATE, replacing._unheard, "if is_due else", "if False else"),
    "a last sync counts only for a program that has stopped": guard(
        NO_LOST_STATE, syncing.at_rest, "not (each.active or each.booked) and ", ""),
    # The leader's writes, and a takeover.
    "the leader's writes are conditional on its key": guard(
        TAKEOVER, LeaderLoop._commit, ", created=self._while_elected", ""),
    "a later write of the leader shuts out an earlier one": guard(
        TAKEOVER, batches.Chain.link, ".expects[self._clock.key] = PENDING", ""),
    "a successor carries on mesh time": guard(
        TAKEOVER, Term.decide, " - max(self.doc.mesh_time.now, *self.doc.budget.starts, 0.0)", ""),
    "a successor knows the dwell": forgetting("l/track"),
    "a successor knows the budget": guard(
        TAKEOVER, timers.budget_is_spent, "len(recent_starts(doc, now))", "0"),
    "a successor knows the pause": guard(
        TAKEOVER, tracker._mesh_wide_cause, "tick.doc.control.paused", "False"),
    "a successor knows who is busy": forgetting(
        "l/standing", standings.Standings._update, "and report.sensed:", "and False:"),
    # Groups and jobs.
    "a round waits until no rank is active": guard(
        TOGETHER, rounds.wind_down, "not any(each.active for each in _replicas(tick, gang.name))", "True",
        rounds.begin_round, "if each.active]", "if False]"),
    "a holder does not start a rank again after a reboot": guard(
        TOGETHER, ranks.ended, "part.agent != has.agent", "False"),
    "a rank never moves singly": guard(
        TOGETHER, forced._pushes, "elif not spec.lockstep:", "else:"),
    "a group's epoch rises when a rank changes member": guard(
        ONE_WRITER, rounds.begin_round, "_rank_epochs(gang) != group.rank_epochs", "len(group.members) != gang.size"),
    "a lost lease halts no gang": guard(
        DATA_PATH, rounds._is_broken_up, "or each.missing", "or each.missing or not tick.doc.is_up(each.holder)"),
    "pause holds autoreform back": guard(
        TAKEOVER, proposals._why_not_by_itself, "doc.control.paused", "False"),
    "a gang that finishes as it is halted is done": guard(
        NO_LOST_STATE, rounds._is_done, "not is_past and", 'group.phase == "running" and'),
    "a job's result is recorded": guard(
        NO_LOST_STATE, endings.end_step, "or result == instance.result", "or True"),
    # The data path, and reasons.
    "only a program that asks for it is fenced": guard(
        DATA_PATH, acknowledge.wanted_fence, "program.spec.fenced", "program.spec.exclusive"),
    "a program waits for its setup": guard(AS_DECLARED, holder._run, "= awaits_supplies(has, program)", "= False"),
    "a job is tried on one other member only": guard(
        AS_DECLARED, endings._may_be_retried, "instance.failure_of(program) or ", ""),
    "an array keeps to at_once": guard(AS_DECLARED, arrays.with_those_next_in_line, ">= at_once", "> at_once"),
    "a lost lease stops no program": guard(
        DATA_PATH, holder._run, "runs = should_run(program, instance)",
        "runs = should_run(program, instance) and doc.is_up(has.member)"),
    "a replacement is noted": guard(
        REASONS, replacing._replace, 'edit.note("lost", ', "(lambda *_: None)("),
    # Memory.
    "the stop in a handoff takes a checkpoint": guard(
        NO_LOST_STATE, holder._hand_off, "_stop(process)", "_stop(process, for_good=True)"),
    "a copy without its checkpoint is not synced": guard(
        NO_LOST_STATE, HolderSide._take_held_still, "if await self._machine", "if False and self._machine"),
    # A restored store.
    "a member says that the store is behind": guard(
        ONE_WRITER, behind.opened, "open=True, noticed_by=member, floor=floor", "open=False"),
    "an instance goes to its newest copy": guard(
        NO_LOST_STATE, catching_up._follow_disks, "copy.epoch > old.epoch", "False"),
    "no epoch from before a restore is given again": guard(
        ONE_WRITER, Document.next_epoch, "max(instance.epoch, self.catch_up.floor)", "instance.epoch"),
}
# fmt: on


@contextmanager
def without(name):
    with pytest.MonkeyPatch.context() as patch:
        for function, code in _changed_code(name).items():
            patch.setattr(function, "__code__", code)
        yield


@cache
def _changed_code(name):
    texts, codes = {}, {}
    for function, old, new in GUARDS[name].changes:
        text = texts.get(function) or textwrap.dedent(inspect.getsource(function))
        assert text.count(old) == 1, f"{function.__qualname__} should say {old!r} once: bring this guard up to date"
        texts[function], scope = text.replace(old, new), dict(function.__globals__)
        exec(f"from __future__ import annotations\n{texts[function]}", scope)
        codes[function] = scope[function.__name__].__code__
    return codes


def find_seed(name, recorded):
    """One that passes with the guard, and breaks its promise without. A change to the decisions can give the
    recorded seed another story, and then the search goes on."""
    theme = AMBUSHES.get(name)
    for seed in (recorded, *range(MOST_TRIES)):
        with without(name):
            violation = run_seed(seed, theme, PATIENCE_S).violation
        if violation and violation.promise == GUARDS[name].promise and not run_seed(seed, theme).violation:
            return seed
    raise AssertionError(f"none of {MOST_TRIES} seeds shows that {name}")


def recorded_seeds():
    return json.loads(SEEDS.read_text())


def record(names):
    for name in names:
        seeds = recorded_seeds()
        seeds[name] = find_seed(name, seeds.get(name, 0))
        print(f"{name}: {seeds[name]}", flush=True)
        SEEDS.write_text(json.dumps({each: seeds[each] for each in GUARDS if each in seeds}, indent=2) + "\n")


if __name__ == "__main__":
    record(sys.argv[1:] or GUARDS)
