"""One virtual machine with no network. Its serial ports are the console, the driver and the witnesses' ledger."""

import json
import shlex
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from bench.boot import image

from tests.support.mesh import wait_for

# In the host's seconds, for any one step.
PATIENCE_S = 600

# With -icount its clock follows its instructions, so that a slow or busy host lapses no lease.
_QEMU = """setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -display none -no-reboot -nic none
    -accel tcg -icount shift=1 -cpu Nehalem,+rdrand -smp 1 -m 2048 -device nvme,serial=disks"""
_KERNEL = """root=/dev/nvme0n1 rootwait rw console=ttyS0 panic=-1 quiet norandmaps nokaslr mitigations=off
    systemd.journald.forward_to_console=1 systemd.show_status=0"""


class Machine:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._qemu: subprocess.Popen[bytes] | None = None
        image.make_disks(directory)

    def boot(self) -> None:
        """Returns when systemd has started all that is enabled."""
        (console := self.directory / "console").touch()
        self._booted_at = console.stat().st_size
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = self._command(theirs.fileno())
            self._qemu = subprocess.Popen(command, cwd=self.directory, pass_fds=[theirs.fileno()])
            ours.settimeout(PATIENCE_S)
            self._driver = ours.makefile("rwb")
        self._reply("boot", 0)
        self.sh("systemctl is-system-running --wait || ! systemctl --failed")

    def cut_power(self) -> None:
        """What the kernel had yet to hand to a disk is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._driver.close()
            self._qemu = None

    def shut_down(self) -> None:
        assert self._qemu
        self._send("systemctl reboot")  # which ends QEMU
        self._qemu.wait(PATIENCE_S)
        self.cut_power()

    def sh(self, script: str, status: int | None = 0) -> str:
        self._send(script)
        return self._reply(script, status)

    def meshctl(self, line: str, status: int | None = 0) -> str:
        self._send(shlex.split(line))
        return self._reply(f"meshctl {line}", status)

    def json(self, line: str) -> Any:
        return json.loads(self.meshctl(f"{line} --json", None))

    def console(self) -> str:
        """Since this boot began. It has the journal too."""
        return (self.directory / "console").read_bytes()[self._booted_at :].decode(errors="replace")

    def ledger(self, program: str | None = None, event: str | None = None) -> list[SimpleNamespace]:
        lines = (self.directory / "ledger").read_text().split("\n")[:-1]
        # A power cut may have torn the line before.
        entries = [SimpleNamespace(**json.loads(line[line.rindex("{") :])) for line in lines]
        return [each for each in entries if program in (None, each.program) and event in (None, each.event)]

    def until_told(self, program: str, event: str, times: int = 1) -> SimpleNamespace:
        return wait_for(lambda: self.ledger(program, event)[times - 1 :], PATIENCE_S)[0]

    def _command(self, driver_fd: int) -> list[str]:
        command = [*_QEMU.split(), "-kernel", str(image.KERNEL), "-append", " ".join(_KERNEL.split())]
        for label in image.DISKS:  # killing QEMU leaves the host's cache, so that need not be synced
            command += ["-drive", f"id={label},file={label}.img,format=raw,if=none,cache=unsafe"]
            command += ["-device", f"nvme-ns,drive={label}"]
        ports = {"console": "file,path=console,append=on", "driver": f"socket,fd={driver_fd}"}
        for id, port in (ports | {"ledger": "file,path=ledger,append=on"}).items():
            command += ["-chardev", f"{port},id={id}", "-serial", f"chardev:{id}"]
        return command

    def _send(self, request: str | list[str]) -> None:
        self._driver.write(json.dumps(request).encode() + b"\n")
        self._driver.flush()

    def _reply(self, to: str, wanted: int | None) -> str:
        line = self._driver.readline()
        assert line, f"the machine went down during `{to}`"
        status, said = json.loads(line)
        assert wanted in (None, status), f"`{to}` exited {status}: {said}"
        return str(said)
