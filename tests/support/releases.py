"""Earlier releases, taken from git and run beside this tree. Also used by the benchmarks."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIRST = "be7e7a4"  # 0.1.0


def has_commit(revision):
    command = ["git", "-C", ROOT, "cat-file", "-e", f"{revision}^{{commit}}"]
    return subprocess.run(command, capture_output=True).returncode == 0


def unpack(revision, directory, *paths):
    archive = subprocess.run(["git", "-C", ROOT, "archive", revision, *paths], check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return Path(directory)


def importing_from(*directories):
    """The start of a command whose Python finds meshctl there, whatever is installed or lies in its own directory."""
    return ["env", "PYTHONSAFEPATH=1", f"PYTHONPATH={':'.join(map(str, directories))}"]
