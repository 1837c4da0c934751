"""The log on disk: its bounds, reading it by place and by lines, and its deletion."""

import shutil
from types import SimpleNamespace

import pytest
import trio

from meshctl.agent.disk.old_output import sweep_logs
from meshctl.agent.server.log_calls import give_log
from meshctl.peer.calls import LogEnd, LogPiece, ReadLog
from meshctl.runtime.keeper import output
from meshctl.runtime.keeper.output import Output, segments_of
from meshctl.runtime.logs import log_path, logged_ids, read_from, stretches_of
from tests.support.processes import until


@pytest.fixture
def log(tmp_path, monkeypatch):
    for name, value in {"SEGMENT_BYTES": 20, "LOG_BYTES": 100, "MAX_SEGMENTS": 8}.items():
        monkeypatch.setattr(output, name, value)
    return log_path(tmp_path, "p:0")


def read(log, epoch, offset):
    """Where it begins, and all from there."""
    start, data = read_from(log, epoch, offset, 7)
    return start, data and data + read(log, epoch, start + len(data))[1]


def test_a_place_outlasts_rotations_and_restarts_and_a_slow_reader_sees_its_gap(log):
    written, followed = b"", b""
    for number in range(100):
        Output(str(log), 3).write(line := b"%d\n" % number)
        written += line
        followed += read(log, 3, len(followed))[1]
        assert sum(each.end - each.start for each in segments_of(str(log))) <= 100
    start, kept = read(log, 3, 0)
    assert followed == written and len(kept) > 60 and start > 0 and kept == written[start:]
    assert written.endswith(log.read_bytes())


def test_many_short_epochs_leave_few_files(log):
    for epoch in range(1, 30):
        Output(str(log), epoch).write(b"x")
    assert [each.epoch for each in stretches_of(log)] == list(range(22, 30))


@pytest.mark.parametrize("ending", [b"", b"\n", b"\n\n"])
def test_the_last_lines_span_files_and_epochs(log, ending):
    texts = {1: b"one\n\ntwo\n", 4: b"three\nfour is a long line\nfive\n\nsix" + ending}
    for epoch, text in texts.items():
        writer = Output(str(log), epoch)
        for byte in text:
            writer.write(bytes([byte]))
    lines = b"".join(texts.values()).splitlines(keepends=True)
    for wanted in range(len(lines) + 2):
        stretches = stretches_of(log, wanted)
        assert b"".join(read(log, each.epoch, each.start)[1] for each in stretches) == b"".join(
            lines[::-1][:wanted][::-1]
        )
        assert sum(each.lines for each in stretches) == min(wanted, len(lines))


def test_a_log_that_someone_deletes_comes_back(log):
    writer = Output(str(log), 1)
    writer.write(b"before\n")
    shutil.rmtree(log.parent)
    writer.write(b"after\n")
    assert read(log, 1, 7) == (7, b"after\n")
    shutil.rmtree(log.parent)
    Output(str(log), 1).write(b"anew\n")
    assert read(log, 1, 13) == (0, b"anew\n")


async def test_a_surplus_follower_ends_though_the_program_writes_as_fast_as_it_is_read(log, tmp_path, monkeypatch):
    monkeypatch.setattr("meshctl.agent.server.log_calls.MAX_FOLLOWERS", 0)
    writer, sent = Output(str(log), 1), []

    async def send(message):
        assert len(sent) < 2
        sent.append(message)
        writer.write(b"more\n")

    writer.write(b"first\n")
    await give_log("a", tmp_path, SimpleNamespace(send=send), ReadLog(b"", "p:0", 1, 0, None))
    assert sent == [LogPiece(0, b"first\n"), LogEnd()]


async def test_output_goes_once_the_member_has_nothing_else_of_its_instance(tmp_path):
    for id in ("copied:0", "running:0", "held:0", "gone:0", "gone.log:1"):
        Output(str(log_path(tmp_path, id)), 1).write(b"x")
    view = SimpleNamespace(held={"held:0": None})
    has = SimpleNamespace(copies={"copied:0": {}}, processes={"running:0": None})
    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sweep_logs, tmp_path, view, lambda: has, 0.01)
            await until(lambda: len(logged_ids(tmp_path)) <= 3)
            nursery.cancel_scope.cancel()
    assert logged_ids(tmp_path) == {"copied:0", "running:0", "held:0"}
    assert len(list((tmp_path / "logs").iterdir())) == 6


def test_a_link_in_output_that_came_from_another_member_is_neither_read_nor_written_through(tmp_path):
    log, victim = tmp_path / "logs" / "p:0.log", tmp_path / "victim"
    victim.write_text("secret")
    (folder := tmp_path / "logs" / "p:0").mkdir(parents=True)
    (folder / f"{1:06d}-{0:012d}").symlink_to(victim)
    assert read_from(log, 1, 0, 100) == (0, b"")
    Output(str(log), 1).write(b"words")
    assert victim.read_text() == "secret" and read_from(log, 1, 0, 100) == (0, b"words")
