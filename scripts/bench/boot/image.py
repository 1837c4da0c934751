"""The disks of a Debian machine that has this tree's wheel. All but that wheel is cached."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path

TREE = Path(__file__).parents[3]
CACHE = Path(os.environ.get("BOOT_CACHE") or TREE / ".tools" / "boot").absolute()
ROOT, WHEELS = CACHE / "root", CACHE / "wheels"
KERNEL = CACHE / "vmlinuz"
# Each member has a disk of its own, or one's sync would save the other's data too.
DISKS = {"root": "2G", "a": "256M", "b": "256M"}

_SUITE, _PYTHON = "bookworm", "3.11"
_MIRROR = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
_PACKAGES = "systemd,systemd-sysv,dbus,libpam-systemd,python3-venv,etcd-server,criu,kmod"
_PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
_INSTALL = "/opt/meshctl/bin/pip --quiet --disable-pip-version-check install --no-index --find-links /mnt"
_STEP_S = 1800

# The cloud kernel needs no modules and no initrd to start from an NVMe disk. CRIU needs some for sockets.
_FETCH_KERNEL = """
cd /mnt
apt-get -q update
apt-get -q download $(apt-cache depends linux-image-cloud-amd64 | sed -n 's/ *Depends: //p')
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' > vmlinuz
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x -C /usr --wildcards './lib/modules/*'
depmod "$(ls /usr/lib/modules)"
rm linux-image-*.deb
"""
# Without udev, which is slow to emulate, /etc/fstab would wait for its devices for ever.
_DISKS_UNIT = """\
[Unit]
DefaultDependencies=no
Before=local-fs.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=mount --mkdir LABEL=a /srv/a
ExecStart=mount --mkdir LABEL=b /srv/b
ExecStart=chmod 666 /dev/ttyS2

[Install]
WantedBy=local-fs.target
"""
_DRIVER_UNIT = """\
[Service]
ExecStart=/opt/meshctl/bin/python /opt/inside/driver.py /dev/ttyS1

[Install]
WantedBy=multi-user.target
"""
_SET_UP = """
systemctl --quiet enable disks driver etcd
systemctl --quiet mask serial-getty@ttyS0 getty.target getty-static timers.target e2scrub_reap
id guest >/dev/null 2>&1 || useradd --system guest
ln -sf /opt/meshctl/bin/meshctl /usr/local/bin/
"""


@cache
def prepare() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    _cached("debian", f"{_SUITE} {_PACKAGES}", _bootstrap)
    wanted = tomllib.loads((TREE / "pyproject.toml").read_text())["project"]["dependencies"]
    _cached("dependencies", " ".join(wanted), _install_dependencies)
    with tempfile.TemporaryDirectory() as folder:
        _run(*_PIP, "wheel", "--no-deps", "--wheel-dir", folder, TREE)
        _in_root(f"{_INSTALL} --force-reinstall --no-deps /mnt/*.whl", Path(folder))
    shutil.copytree(Path(__file__).with_name("inside"), ROOT / "opt/inside", dirs_exist_ok=True)
    for path, text in {
        "etc/systemd/system/disks.service": _DISKS_UNIT,
        "etc/systemd/system/driver.service": _DRIVER_UNIT,
        "etc/meshctl/config.toml": 'store = "etcd://127.0.0.1:2379"\n',
        "etc/hostname": "debian\n",
        "etc/hosts": "127.0.0.1 localhost debian\n",
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
    }.items():
        (ROOT / path).parent.mkdir(exist_ok=True)
        (ROOT / path).write_text(text)
    _in_root(_SET_UP, WHEELS)


def make_disks(directory: Path) -> None:
    for label, size in DISKS.items():
        content = ["-d", ROOT] if label == "root" else []
        (disk := directory / f"{label}.img").touch()
        _run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-L", label, *content, disk, size)


def _cached(name: str, inputs: str, build: Callable[[], None]) -> None:
    stamp = CACHE / f"{name}.built"
    if not stamp.exists() or stamp.read_text() != inputs:
        print(f"Building the image's {name} in {CACHE} ...", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        build()
        stamp.write_text(inputs)


def _bootstrap() -> None:
    (CACHE / "dependencies.built").unlink(missing_ok=True)
    shutil.rmtree(ROOT, ignore_errors=True)
    (debs := CACHE / "debs").mkdir(exist_ok=True)
    options = ["--arch=amd64", "--variant=minbase", f"--include={_PACKAGES}", f"--cache-dir={debs}"]
    _run("unshare", "--mount", "debootstrap", *options, _SUITE, ROOT, _MIRROR)  # its mounts end with it
    _in_root(f"{_FETCH_KERNEL}\napt-get clean\npython3 -m venv /opt/meshctl", CACHE)


def _install_dependencies() -> None:
    """They are fetched out here, where pip knows its index. `wheel` builds those that come only as source."""
    shutil.rmtree(WHEELS, ignore_errors=True)
    _run(*_PIP, "wheel", "--wheel-dir", WHEELS, TREE)
    for_debian = ["--python-version", _PYTHON, "--only-binary", ":all:", "--find-links", WHEELS]
    _run(*_PIP, "download", *for_debian, "--dest", WHEELS, *WHEELS.glob("meshctl-*.whl"))
    _in_root(f"{_INSTALL} --upgrade meshctl", WHEELS)


def _in_root(script: str, mnt: Path) -> None:
    enter = 'mount --bind "$1" "$0/mnt" && exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin sh -ec "$2"'
    _run("unshare", "--mount", "sh", "-c", enter, ROOT, mnt, script)


def _run(*command: object) -> None:
    words = list(map(str, command))
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=_STEP_S)
    if done.returncode:
        sys.exit(f"{done.stdout[-4000:]}\nerror: this failed: {' '.join(words)}")
