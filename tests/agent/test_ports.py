from types import SimpleNamespace

from meshctl.agent.worker.ports import SparePorts
from meshctl.model.members import Alive
from meshctl.model.programs import Instance
from tests.support.seeding import document


def lowest_free(taken):
    return next(port for port in range(20000, 21000) if port not in taken)


def ports_on(member, *records):
    return SparePorts(SimpleNamespace(member=member, doc=document(*records)), "one machine", lowest_free)


def placed(count, member):
    return [Instance(f"{member}{number}", 0, "l", member, 1) for number in range(count)]


def test_instances_that_are_acknowledged_at_once_get_ports_of_their_own_and_keep_them():
    ports = ports_on("a", *(instances := placed(50, "a")))
    first, again = ([ports.for_instance(each, name) for each in instances for name in "xy"] for _ in range(2))
    assert first == again and len(set(first)) == 100


def test_members_on_one_machine_pick_neither_the_same_ports_nor_those_that_are_held():
    held = Instance("old", 0, "l", "b", 1, ports={"x": 20000}, master_port=20002)
    records = [Alive("a", network="one machine"), Alive("b", network="one machine"), held]
    picked = []
    for member in "ab":
        ports = ports_on(member, *records, *(instances := placed(20, member)))
        picked += [ports.for_instance(each, "x") for each in instances]
    assert len(set(picked) - {20000, 20002}) == 40
