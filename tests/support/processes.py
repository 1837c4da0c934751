"""Watching processes from outside."""

import psutil
import trio


async def until(condition, timeout_s=40):
    with trio.fail_after(timeout_s):
        while not (result := condition()):  # noqa: ASYNC110
            await trio.sleep(0.005)
    return result


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_naming(path):
    return [each for each in psutil.process_iter(["cmdline"]) if str(path) in " ".join(each.info["cmdline"] or ())]


def forebear(pid, name):
    """For a test to signal, so it is never found by counting generations."""
    assert pid, "it does not run"  # psutil would take None for the test's own process
    return next(parent for parent in psutil.Process(pid).parents() if parent.name() == name)
