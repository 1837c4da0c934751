"""Running CRIU, from a program's init. Each call returns when CRIU has ended, and raises Refused if it failed."""

import os
import re
from collections.abc import Callable

from meshctl.runtime.keeper import linux, procs
from meshctl.runtime.keeper.enclosure import Enclosure
from meshctl.runtime.keeper.memory.checkpoint import SPENT, WHOLE, Checkpoint
from meshctl.runtime.keeper.wire import Message, Refused

LAST_PID = "/proc/sys/kernel/ns_last_pid"

_COMMON = ("--no-default-config", "--manage-cgroups=ignore", "--file-locks", "--skip-in-flight", "-v1")
# CRIU calls this at each stage. If it fails once the processes are whole, they are killed before they have run.
_BEFORE_IT_RUNS = """#!/bin/sh
[ "$CRTOOLS_SCRIPT_ACTION" = post-restore ] || exit 0
mv {folder}/{whole} {folder}/{spent} && sync {folder} && echo {last_pid} >{last_pid_file}
"""
_PLAIN_WORDS = {
    "Connected TCP socket": "it has an open TCP connection",
    "xternal socket is used": "it is connected to a Unix socket of another program",
    "half of stream unix connection": "it is connected to a Unix socket of another program",
    "Can't get rlimit": "the agent lacks CAP_SYS_RESOURCE, which CRIU needs for a program of another user",
    "No space left": "the disk has no room for its memory",
}


def tracks_pages(launch: Message, work: str) -> bool:
    """Whether the kernel can tell which pages a process has written."""
    try:
        _run(launch, ["check", "--feature=mem_dirty_track"], work, work)
    except Refused:
        return False
    return True


def dump(launch: Message, first: int, into: str, freezer: str | None, *, tracks: bool, since_base: bool) -> None:
    """The processes are left as they were, and a frozen cgroup stays so.

    `tracks`: the kernel notes the pages that are written from here on. `since_base`: only those noted are dumped.
    """
    options = ["dump", f"--tree={first}", "--leave-running", "--ghost-limit=1G"]
    options += ["--track-mem"] * (tracks or since_base) + ["--prev-images-dir=../base"] * since_base
    _run(launch, [*options, *([f"--freeze-cgroup={freezer}"] if freezer else [])], into, into)


def restore(launch: Message, checkpoint: Checkpoint, whole: Message, output: int, enclosure: Enclosure) -> None:
    """The processes get the cgroups and the cores of CRIU, and their output goes to `output`."""
    names = {"folder": _for_children(checkpoint.folder), "whole": WHOLE, "spent": SPENT, "last_pid_file": LAST_PID}
    script = linux.file_in_memory(b"before-it-runs")
    os.write(script, _BEFORE_IT_RUNS.format(last_pid=int(whole["last_pid"]), **names).encode())
    options = ["restore", "--restore-detached", f"--action-script=/proc/1/fd/{script}"]
    options.append(f"--inherit-fd=fd[{output}]:pipe:[{whole['output']}]")

    def set_up() -> None:
        enclosure.enter()
        os.sched_setaffinity(0, launch["cpus"])
        os.set_inheritable(output, True)

    _run(launch, options, checkpoint.newest, checkpoint.folder, enclosure.fork, set_up, checkpoint.take_back)


def _run(
    launch: Message,
    options: list[str],
    images: str,
    work: str,
    fork: Callable[[], int] = os.fork,
    set_up: Callable[[], None] = lambda: None,
    on_giving_up: Callable[[], None] = lambda: None,
) -> None:
    places = [f"--images-dir={_for_children(images)}", f"--work-dir={_for_children(work)}"]
    with open(log_path := f"{work}/log", "wb") as log:
        if not (pid := fork()):
            try:
                set_up()
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                os.execve(launch["criu"], ["criu", *options, *_COMMON, *places], {"PATH": os.defpath})
            except OSError as error:
                os.write(log.fileno(), f"Error (exec): {launch['criu']}: {error.strerror}".encode())
            finally:
                os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    said = procs.read(log_path).decode(errors="replace")
    os.unlink(log_path)
    if code > 0:  # one that was killed may have let the program run
        on_giving_up()
    if code:
        raise Refused(_cause(said) or f"CRIU ended with status {code}")


def _cause(log: str) -> str | None:
    """What it tries for itself as it starts is logged as errors too."""
    found = re.findall(r"Error \((\S+)\): (.*)", log)
    errors = [text for source, text in found if "kerndat" not in source and "for self" not in text]
    plain = (words for known, words in _PLAIN_WORDS.items() if known in log)
    return next(plain, f"CRIU says: {'; '.join(errors[:2])[:300]}" if errors else None)


def _for_children(path: str) -> str:
    return path.replace("/proc/self/", "/proc/1/")
