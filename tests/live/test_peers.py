"""A member serves state only to the target of a live move."""

import tempfile
from pathlib import Path

import pytest
import trio

from meshctl.peer.calls import Fetch, SendPass
from meshctl.peer.channel import PeerError, dial
from meshctl.peer.identity import load_identity
from meshctl.transfer.receiver import TreeReceiver


def test_state_is_refused_to_all_but_the_target_and_to_it_until_sealed(mesh, ledger, counter, tmp_path):
    mesh.start("a", "b", "c")
    mesh.apply(on="b", count=counter, other={"command": ["sleep", "600"]})
    mesh.running("count")
    ledger.hold_stops()
    mesh.cli("move", "count", "c")
    doc = mesh.until_process("count:0", lambda process: process.state == "stopping")
    (move,), source = doc.moves, doc.members["b"]
    bystander, target = (load_identity(mesh.data_dir(name)).secret for name in "ac")

    async def refused(secret, move, step, why):
        with pytest.raises(PeerError, match=why):
            async with dial(source.address, source.fingerprint) as channel:
                await channel.send(Fetch(secret, move))
                await channel.send(step)
                await TreeReceiver(Path(tempfile.mkdtemp(prefix="loot", dir=tmp_path))).receive_pass(
                    channel, step.final
                )

    async def all_are_refused():
        async with trio.open_nursery() as nursery:
            for secret, named in ((b"", move), (bystander, move), (target, "another")):
                nursery.start_soon(refused, secret, named, SendPass("count:0", False), "only to the target")
            nursery.start_soon(refused, target, move, SendPass("other:0", False), "not part of the move")
            nursery.start_soon(refused, target, move, SendPass("count:0", True), "not sealed")

    trio.run(all_are_refused)
    assert not list(tmp_path.glob("loot*/*"))
    ledger.hold_stops(False)
    mesh.running("count", on="c")
    ledger.assert_counts_by_one()
