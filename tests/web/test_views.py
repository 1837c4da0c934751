"""What is sent for a document, and for a program's output."""

from msgspec.structs import replace

from meshctl.client.logs import Output
from meshctl.client.overview import Composer
from meshctl.model.copies import CURRENT, Copy
from meshctl.model.members import Load, Report, Use
from meshctl.model.notes import Note
from meshctl.model.programs import ProgramHistory, Reason
from meshctl.web.history import History
from meshctl.web.logs import MOST_WAITING_BYTES, Backlog
from meshctl.web.views.frame import Frame, Query
from meshctl.web.views.members import samples_of
from meshctl.web.views.page import page_view
from meshctl.wording.remarks import lines_of
from tests.support.seeding import GIB, document, member, placed

NOW = 1_800_000_000


def page(*records, notes=(), **query):
    view, history = Composer(document(*records), "store", "mesh").overview(NOW, None, ()), History()
    history.record(NOW, samples_of(view))
    return page_view(Frame(1, view, lines_of(view.status), history, notes), Query(**query))


def test_load_is_split_into_the_owners_and_the_meshs():
    records = [*member("a"), *placed("db", "a"), Load("a", 1.0, smooth_mem=4 * GIB, use={"db:0": Use(9.0, GIB)})]
    for load, shares in (("cpu", (25, 100)), ("mem", (50, 12))):
        (card,) = page(*records, load=load)["members"]["cards"]
        assert card["load"] == (card["chart"]["owner"][-1], card["chart"]["mesh"][-1]) == shares


def test_only_moves_within_the_chart_are_drawn():
    notes = [Note("move_done", "", member="b", source="a", seq=age, time=NOW - age) for age in (500, 58)]
    a, b, c = page(*member("a"), *member("b"), *member("c"), notes=notes)["members"]["cards"]
    marks = [[(move["at"], move["arrived"]) for move in card["moves"]] for card in (a, b, c)]
    assert marks == [[(0.5, False)], [(0.5, True)], []]


def test_standbys_and_warnings_are_in_the_words_of_status():
    program, instance = placed("db", "a", standbys=1)
    stray = Report("a", copies=(Copy("old:0", CURRENT, "gone", 1),))
    shown = page(*member("a"), *member("b", up=False), program, replace(instance, standbys=("b",)), stray)
    assert "standby: b (no copy yet, behind)" in shown["programs"]["rows"][0]["remark"]
    behind, unknown = shown["warnings"]
    assert behind == "the standby of db:0 on b has no copy: b is down" and "recover old:0 --from a" in unknown


def test_a_reason_stands_beside_the_replica_that_it_is_about():
    program, first = placed("web", "a", replicas=2)
    waits = ProgramHistory("web", reason=Reason("holding", "", "web:0 would gain"))
    rows = page(*member("a"), *member("b"), program, first, replace(first, index=1, holder="b"), waits)["programs"][
        "rows"
    ]
    assert ["would gain" in row["remark"] for row in rows] == [True, False]


def test_an_array_is_one_row_and_its_own_view_has_its_tasks():
    records = [*member("a"), *placed("fit.0", "a", kind="job", task=0), *placed("fit.1", "a", kind="job", task=1)]
    notes = [Note("placed", name, name, seq=seq) for seq, name in enumerate(("fit.1", "other"))]
    assert [row["label"] for row in page(*records)["programs"]["rows"]] == ["fit"]
    own = page(*records, notes=notes, program="fit", programs_page=7)
    assert own["programs"]["is_array"] and [row["label"] for row in own["programs"]["rows"]] == ["fit.0", "fit.1"]
    assert [row["text"] for row in own["notes"]["rows"]] == ["fit.1"]
    assert "no program" in page(*records, program="fat")["programs"]["missing"]


def test_a_character_may_span_pieces_and_a_flood_is_cut():
    backlog = Backlog()
    for data in (b"caf\xc3", b"\xa9 \xff\r"):
        backlog.add(Output("db", 0, "a", 1, data, False))
    assert "".join(piece["text"] for piece in backlog.take()) == "café \\xff\n"
    for data in (b"old", b"x" * 2 * MOST_WAITING_BYTES + b"new"):
        backlog.add(Output("db", 1, "a", 1, data, True))
    remark, piece = backlog.take()
    assert "left out" in remark["remark"] and piece["source"] == "db:1 a"
    assert len(piece["text"]) == MOST_WAITING_BYTES and piece["text"].endswith("new") and not backlog.take()
