"""Command lines in processes of their own."""

import os
import subprocess
from contextlib import contextmanager

from tests.support.mesh import MESHCTL

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@contextmanager
def started(*arguments, **env):
    with subprocess.Popen([*MESHCTL, *map(str, arguments)], env=os.environ | env, **PIPES) as it:
        try:
            yield it
        finally:
            it.terminate()


def finished(process):
    out, err = process.communicate(timeout=120)
    return process.returncode, out, err
