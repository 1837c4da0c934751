"""What is kept up change by change is what would be worked out afresh, through the fault simulator's histories."""

from random import Random

import pytest

from meshctl.client.overview import Composer
from meshctl.client.status import status_of
from meshctl.client.status_cache import StatusCache
from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.members import Load, Marks
from meshctl.wording.remarks import Lines, lines_of
from tests.simulator.run import run_seed
from tests.support.seeding import document, member, placed


def history_of(seed, monkeypatch):
    changes = []

    class Recording(Document):
        def apply(self, change):
            changes.append(change)
            return super().apply(change)

    monkeypatch.setattr("tests.simulator.records.Document", Recording)
    run_seed(seed)
    return changes


def with_damage(changes, rng):
    """Now and then a record is deleted, or cannot be read, and is back a moment later."""
    for at, change in enumerate(changes):
        if rng.random() < 0.05:
            key = rng.choice(changes[: at + 1]).key
            yield rng.choice([Change(key, None, 0), Change(key, None, 1, error="damaged")])
            yield next(each for each in changes[at::-1] if each.key == key)
        yield change


@pytest.mark.parametrize("seed", range(8))
def test_overviews_are_as_if_made_afresh(seed, monkeypatch):
    doc, rng, lines, compared = Document(), Random(seed), Lines(), 0
    composer = Composer(doc, "store", "mesh")
    for wall, change in enumerate(with_damage(history_of(seed, monkeypatch), rng), 1):
        composer.changed(change, doc.apply(change))
        if rng.random() < 0.7:
            kept, fresh = composer.overview(wall, None, ()), status_of(doc, "store", "mesh", wall)
            assert kept.status == fresh, change
            assert (list(kept.status.members), list(kept.status.programs)) == ([*fresh.members], [*fresh.programs])
            assert kept == Composer(doc, "store", "mesh").overview(wall, None, ()), change
            assert lines.of(kept.status) == lines_of(fresh), change
            compared += bool(fresh.programs)
    assert compared > 20


def test_only_what_a_change_concerns_is_made_again():
    doc = document(*member("a"), *member("b"), *placed("on-a", "a"), *placed("on-b", "b"))
    cache = StatusCache(doc, "store", "mesh")
    before = cache.status(1)
    for record in (Load("b", 1.0), Marks("b", cordoned=True)):
        change = Change(record.key, record, 2)
        cache.changed(change, doc.apply(change))
    after = cache.status(2)
    assert after.members["b"].cordoned and not before.members["b"].cordoned
    assert after.members["a"] is before.members["a"] and after.programs["on-a"] is before.programs["on-a"]
