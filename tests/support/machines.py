"""A cheap stand-in for another machine: a mount namespace with its own disk, accounts, machine id and boot id.

Members that share all of these hide faults. Machines need etcd, as SQLite ends the leases of another boot.
"""

import os
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from meshctl.runtime.keeper import cgroups

# It begins in the machine's own folder, and lasts until its input is closed.
_MOUNT = """
set -e
mount --bind passwd /etc/passwd
mount --bind group /etc/group
mount --bind boot_id /proc/sys/kernel/random/boot_id
[ ! -e /etc/machine-id ] || mount --bind machine-id /etc/machine-id
mount -t tmpfs -o mode=755 tmpfs "$1"
mkdir "$2"
mount --rbind disk "$2"
mount -t tmpfs tmpfs "$3"
cd /
echo up
exec cat
"""
# Put before a command. It may still read this Python, wherever that lies, which gives it no power over anything.
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
AS_NOBODY += ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")


def require_mounts():
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("MEMBERS THAT DIFFER NOT TESTED: this needs the right to mount")


class Machine:
    def __init__(self, directory, mount_point, member, accounts):
        """Its disk is `directory`/disk for the test, and `mount_point` for itself. It sees nothing else of the
        folders that hold these two. `accounts` gives the uid of each user that it has beside the usual ones."""
        require_mounts()
        self.member, self._directory = member, directory
        self.data_dir, self.own_data_dir = directory / "disk" / "data", mount_point / "data"
        self.data_dir.parent.mkdir(parents=True)
        self._add_lines("passwd", [f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in accounts.items()])
        self._add_lines("group", [f"{name}:x:{uid}:\n" for name, uid in accounts.items()])
        self.set_machine_id()
        self._set_boot_id()
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", _MOUNT, "sh", mount_point.parent, mount_point, directory.parent],
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        # Put before a command, it runs that on this machine.
        self.prefix = ("nsenter", "--mount", f"--target={self._holder.pid}", f"--wd={Path.cwd()}")

    @property
    def boot_id(self):
        return (self._directory / "boot_id").read_text().strip()

    @property
    def machine_id(self):
        return (self._directory / "machine-id").read_text().strip()

    def set_machine_id(self, id=None):
        """A cloned machine often has that of its original."""
        (self._directory / "machine-id").write_text(f"{id or uuid.uuid4().hex}\n")

    def reboot(self):
        """Its processes end without warning, though what they wrote stays. Nothing is started again."""
        while pids := self._processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another end
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
        self._remove_cgroups()
        self._set_boot_id()

    def close(self):
        self.reboot()
        self._holder.communicate()

    def _add_lines(self, name, lines):
        (self._directory / name).write_text("".join(lines) + Path("/etc", name).read_text())

    def _set_boot_id(self):
        (self._directory / "boot_id").write_text(f"{uuid.uuid4()}\n")

    def _processes(self):
        own = os.readlink(f"/proc/{self._holder.pid}/ns/mnt")
        parents = {each.pid: each.info["ppid"] for each in psutil.process_iter(["ppid"])}
        found = {pid for pid in parents if pid != self._holder.pid and _mount_namespace(pid) == own}
        while children := {pid for pid, parent in parents.items() if parent in found} - found:
            found |= children  # a program may have a namespace of its own
        return found

    def _remove_cgroups(self):
        with suppress(FileNotFoundError):
            home = (self.data_dir / "keeper").stat()
            stem = f"meshctl-{home.st_dev:x}-{home.st_ino:x}-"
            folders = cgroups.with_subgroups("/sys/fs/cgroup")
            cgroups.remove({folder: folder for folder in folders if Path(folder).name.startswith(stem)})


def _mount_namespace(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt")
    return None
