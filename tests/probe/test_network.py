import socket

from meshctl.probe.network import round_trip_s


async def test_a_listener_has_a_round_trip_and_a_closed_port_has_none(port):
    address = f"127.0.0.1:{port}"
    with socket.create_server(("127.0.0.1", port)):
        assert 0 < await round_trip_s(address, 30) < 30
    assert await round_trip_s(address, 30) is None
    assert await round_trip_s("", 30) is None
