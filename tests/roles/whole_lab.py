"""Three servers, three workstations and two users, each in a network namespace. It runs as a process of its own."""

import sys
from pathlib import Path

from meshctl.model.roles import Servers
from tests.chaos.rig.network import Network
from tests.support.lab import Lab

SERVERS, DESKS = ("s1", "s2", "s3"), ("d1", "d2", "d3")


def voters(lab, names):
    wanted = tuple(sorted(f"{lab.address(name)}:2379" for name in names))
    lab.until(lambda doc: doc.table(Servers)[""].addresses == wanted, 120)


def play(lab):
    lab.init("s1")
    lab.add_person("boss", "--admin")
    lab.apply()
    for name in DESKS:  # first, so that they are told of one server only
        lab.add_member(name, "--label", "kind=desk", owned=True)
    lab.start("s1", *DESKS)
    ana, bob = lab.add_person("ana"), lab.add_person("bob")
    for user, desk in ((ana, "d1"), (bob, "d2")):
        user.cli(
            "run", "work", "--service", "--require=kind=desk", "--pin", desk, "--on-owner=stay", "--", "sleep", "900"
        )
    pids = {name: lab.pid(name) for name in ("ana.work", "bob.work")}

    for name in SERVERS[1:]:
        lab.invite(name, "--server", lab.address(name))
    for count, name in enumerate(SERVERS[1:], 2):
        lab.join(name)
        lab.start_etcd(name)
        lab.start(name)
        voters(lab, SERVERS[:count])
    lab.act_as_admin("boss")
    for person in (lab, ana):
        person.cli("status")

    lab.lose_with_its_disk("s1")
    lab.until(lambda doc: doc.leader and not doc.is_up("s1") and all(map(doc.is_up, DESKS)), 120)
    lab.add_server("s1")
    lab.start("s1")
    voters(lab, SERVERS)

    lab.until(lambda doc: all(map(doc.is_up, (*SERVERS, *DESKS))), 120)
    assert {name: lab.pid(name) for name in pids} == pids
    ana.cli("run", "who", "--pin=s1", "--wait", "--", "id", "-un")
    assert ana.cli("logs", "who") == "guest\n"
    assert "Traceback" not in lab.logs()


if __name__ == "__main__":
    with Lab(Path(sys.argv[1]), apart=True, network=Network([*SERVERS, *DESKS])) as the_lab:
        try:
            play(the_lab)
        finally:
            print(the_lab.logs())
