import socket

from meshctl.probe.network import round_trip_s


async def test_a_listener_has_a_round_trip_and_a_closed_port_has_none():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert 0 < await round_trip_s(address, 30) < 30
    assert await round_trip_s(address, 30) is None
    assert await round_trip_s("", 30) is None
