"""Measuring the round trips to the other members of each survey that names this one."""

import math

import trio

from meshctl.agent.member.sensors import Sensors
from meshctl.agent.member.view import View
from meshctl.agent.retry import Retry
from meshctl.model.edit import Edit
from meshctl.model.groups import UNREACHABLE_RTT_S, RoundTrips
from meshctl.sched.worker.surveyed import is_news, peers_to_measure

REMEASURE_AFTER_S = 60.0
AT_A_TIME = 16


async def report_round_trips(view: View, sensors: Sensors) -> None:
    retry = Retry("report round-trip times")
    measured: dict[str, tuple[float, float]] = {}  # by peer: when, and the seconds
    sent: dict[str, float] = {}
    while True:
        peers, now = peers_to_measure(view.doc, view.member), trio.current_time()
        measured = {p: each for p, each in measured.items() if p in peers and now - each[0] < REMEASURE_AFTER_S}
        if unmeasured := {peer: address for peer, address in peers.items() if peer not in measured}:
            await _measure(sensors, unmeasured, measured)
        seconds = {peer: rtt_s for peer, (_, rtt_s) in sorted(measured.items())}
        async with retry:
            if is_news(sent, seconds):
                await view.mesh.commit(Edit(view.doc).overwrite(RoundTrips(view.member, seconds)))
                sent = seconds
            with trio.move_on_after(REMEASURE_AFTER_S if peers else math.inf):
                await view.bell.until(lambda known=peers: peers_to_measure(view.doc, view.member) != known)  # type: ignore[misc]


async def _measure(sensors: Sensors, addresses: dict[str, str], measured: dict[str, tuple[float, float]]) -> None:
    limiter = trio.CapacityLimiter(AT_A_TIME)

    async def measure(peer: str) -> None:
        async with limiter:
            rtt_s = await sensors.round_trip_s(addresses[peer], UNREACHABLE_RTT_S)
        measured[peer] = trio.current_time(), UNREACHABLE_RTT_S if rtt_s is None else rtt_s

    async with trio.open_nursery() as nursery:
        for peer in addresses:
            nursery.start_soon(measure, peer)
