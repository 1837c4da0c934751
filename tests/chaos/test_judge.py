"""The judge passes what the promises allow, and nothing else."""

import pytest

from meshctl.model.change import Change
from meshctl.model.copies import STANDBY, Copy
from meshctl.model.document import Document
from meshctl.model.members import Alive
from meshctl.model.notes import Note
from meshctl.model.programs import Instance, Origin
from meshctl.model.standbys import Standby
from tests.chaos.rig.judge import BestCopies, Loss, check_ledger, check_verdicts, losses
from tests.support.ledger import Step

A, A_AGAIN, B, C = ("a", 1, 10), ("a", 1, 11), ("b", 2, 20), ("c", 3, 30)


def ledger(*turns):
    """One step a second, from second 1."""
    steps = [(*writer, count) for writer, *counts in turns for count in counts]
    return [Step(at, *step) for at, step in enumerate(steps, 1)]


def breaches(steps, *allowed):
    return [breach.partition(":")[0] for breach in check_ledger(steps, allowed)]


@pytest.mark.parametrize(
    ("turns", "found"),
    [
        ([(A, 1, 2), (B, 3, 4), (C, 5)], []),
        ([(A, 1, 2), (A_AGAIN, 4)], []),
        ([(A, 1, 2), (B, 3), (A, 4)], ["overlap"]),
        ([(A, 1), (A_AGAIN, 2), (A, 3)], ["overlap"]),
        ([(A, 1), (B, 2), (A_AGAIN, 3)], ["overlap"]),
        ([(A, 1), (("b", 1, 20), 2)], ["overlap"]),
        ([(A, 1, 2), (B, 2)], ["count lost"]),
        ([(A, 1, 2), (B, 1)], ["count lost"]),
        ([(A, 1, 2), (B, 5)], ["count lost"]),
        ([(A, 1, 3)], ["one process skipped"]),
        ([(A, 7)], ["the ledger does not begin at 1"]),
        ([], ["the ledger does not begin at 1"]),
    ],
)
def test_ledger(turns, found):
    assert breaches(ledger(*turns)) == found


def test_going_back_needs_a_note_at_that_time_that_names_that_copy():
    back_to_epoch_1 = ledger((A, 1, 2), (B, 3, 4, 5), (C, 3))
    assert breaches(back_to_epoch_1, Loss(at=5.5, epoch=1)) == []
    assert breaches(ledger((A, 1, 2), (B, 3, 4, 5), (C, 1)), Loss(at=5.5, epoch=0)) == []
    for wrong in (Loss(at=5.5, epoch=0), Loss(at=5.5, epoch=2), Loss(at=1.5, epoch=1), Loss(at=9, epoch=1)):
        assert breaches(back_to_epoch_1, wrong) == ["count lost"]


def test_a_standbys_copy_is_no_older_than_its_note_says():
    def resumed_at(count):
        return breaches(ledger((A, 1, 2, 3, 4, 5, 6), (B, count)), Loss(at=6.5, epoch=1, age_s=2))

    assert [resumed_at(count) for count in (3, 4, 6, 9)] == [["count lost"], [], [], ["count lost"]]


def test_passing_over_a_newer_standby_copy_is_a_breach():
    doc, old = Document(), Instance("p", 0, "l", holder="a", epoch=1, standbys=("b", "c"))
    copies = {name: Copy("p:0", STANDBY, "l", 1, instant=(0, 0, at)) for name, at in (("b", 1.0), ("c", 2.0))}
    for record in (old, Alive("b"), Alive("c"), *(Standby(name, "p:0", copy) for name, copy in copies.items())):
        doc.apply(Change(record.key, record, 1))
    found = [BestCopies(lambda: 9).check(doc, old.restarted_on(name, 2, Origin.of(copies[name]))) for name in "bc"]
    assert [len(list(each)) for each in found] == [1, 0]


def test_a_note_excuses_no_overlap():
    assert breaches(ledger((A, 1, 2), (B, 1), (A, 3)), Loss(at=2.5, epoch=0)) == ["overlap"]


def test_only_a_replacement_of_that_program_is_a_loss():
    notes = [
        Note("lost", "p is lost, as a is down; it is replaced if a stays away for 2s", "p", time=101),
        Note("lost", "p is replaced on b, as a is down: it starts on the copy from epoch 12; ...", "p", time=103),
        Note("lost", "q is replaced on b, as a is down: it starts on empty state", "q", time=104),
    ]
    assert losses(notes, "p", wall_offset=100) == [Loss(3, 12)]
    assert losses(notes, "q", wall_offset=100) == [Loss(4, 0)]


@pytest.mark.parametrize(
    ("kinds", "found"),
    [
        (["move_started", "move_resumed", "move_failed"], []),
        (["move_started", "move_resumed"], ["move m has 1 starts and 0 verdicts"]),
        (["move_started", "move_done", "move_failed"], ["move m has 1 starts and 2 verdicts"]),
    ],
)
def test_each_move_has_one_verdict(kinds, found):
    assert list(check_verdicts([Note(kind, "", move="m", seq=seq) for seq, kind in enumerate(kinds, 1)])) == found


def test_a_missing_note_is_found():
    assert list(check_verdicts([Note("leader", "", seq=1), Note("leader", "", seq=3)]))
