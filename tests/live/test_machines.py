"""Members that differ as machines do: in their mounts, their uids and their boot."""

import subprocess
from pathlib import Path

from tests.support.mesh import wait_for

# It signs in its state, which only its own user can reach, at each start.
SIGNER = 'umask 077; mkdir -p own && echo "$MESH_EPOCH $(id -u)" >> own/book && exec sleep 600'


def test_a_machine_has_its_own_disk_accounts_and_ids(mesh):
    a, b = mesh.add_machine("a", accounts={"guest": 2001}), mesh.add_machine("b")
    for machine in a, b:
        machine.data_dir.mkdir()

    def on_a(*command):
        return subprocess.run([*a.prefix, *command], capture_output=True, text=True).stdout.split()

    assert on_a("ls", "-d", a.own_data_dir, b.own_data_dir, a.data_dir, b.data_dir) == [str(a.own_data_dir)]
    assert on_a("id", "-u", "guest") == ["2001"]
    assert on_a("cat", "/proc/sys/kernel/random/boot_id") == [a.boot_id] != [b.boot_id]
    assert on_a("cat", "/etc/machine-id") == [a.machine_id] * Path("/etc/machine-id").exists()


def test_a_counter_counts_on_through_moves_between_machines_and_a_reboot(mesh, ledger, counter):
    a, _ = mesh.add_machine("a"), mesh.add_machine("b")
    mesh.start("a", "b")
    mesh.apply(on="a", policy={"lease": "2s"}, count=counter)
    mesh.running("count", on="a")
    for target in "ba":
        mesh.cli("move", "count", target, "--wait")
    ledger.assert_counts_by_one()
    (instance,) = mesh.status()["programs"]["count"]["instances"]
    assert Path(instance["state_dir"]).is_relative_to(a.own_data_dir)

    mesh.reboot("a")
    last = ledger.last()
    mesh.start("a")
    wait_for(lambda: ledger.last().pid != last.pid)
    assert mesh.doc().alive["a"].boot == a.boot_id
    assert ledger.route() == list("aba") and ledger.last().count > last.count
    ledger.assert_one_writer()


def test_state_belongs_to_the_programs_user_whatever_the_numbers_and_when_that_user_changes(mesh):
    def signs_as(user, member, uid):
        mesh.apply(signer={"command": ["sh", "-c", SIGNER]} | ({"user": user} if user else {}))
        book = mesh.state_dir(member, "signer") / "own/book"
        wait_for(lambda: book.exists() and book.read_text().endswith(f" {uid}\n"))
        assert {(path.stat().st_uid, path.stat().st_gid) for path in book.parents[:2]} == {(uid, uid)}

    mesh.add_machine("a", accounts={"guest": 2001, "other": 2002})
    mesh.add_machine("b", accounts={"guest": 2002, "other": 2003})
    mesh.start("a")
    signs_as(None, "a", 0)
    signs_as("guest", "a", 2001)
    mesh.start("b")
    mesh.cli("move", "signer", "b", "--wait")
    signs_as("guest", "b", 2002)
    signs_as("other", "b", 2003)
    signs_as(None, "b", 0)
    assert not mesh.notes("exited")
