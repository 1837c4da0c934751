"""The checks that only the keys of a program use."""

import posixpath
import re
import shlex
import signal
from urllib.parse import urlsplit

from meshctl.model.bundles import is_bundle
from meshctl.model.errors import BadInput
from meshctl.model.fields import (
    integer,
    keyword_or,
    list_of,
    number,
    refuse_repeats,
    table_of,
    text,
    word,
)
from meshctl.model.names import shown, suggestion
from meshctl.model.quantities import parse_size
from meshctl.model.variables import VARIABLE, port_variable

MAX_REPLICAS = 10_000
# Splitting takes time by the square of a word's length. This is four times what a program's settings may take.
MAX_COMMAND_CHARACTERS = 65_536
LABEL_KEY = re.compile(r"[\w./-]+")

_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_PAUSING_SIGNALS = {"SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGCONT"}
_KERNEL_FOLDERS = ("/dev/", "/proc/", "/sys/")
_SYSTEM_FOLDERS = ("/", "/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr", "/usr/bin", "/usr/lib")
_MAX_IMAGE_CHARACTERS = 512
_IMAGE = re.compile(
    r"(?:(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/)?"
    r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*(?::\w[\w.-]*)?(?:@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
# With one of these and a colon in front, podman would read the member's own files, as root.
_TRANSPORT = re.compile(
    r"(?:atomic|containers-storage|dir|docker-(?:archive|daemon)|oci(?:-archive)?|ostree|sif|tarball):"
)
_port_number = integer(1, 65535)


def command(value: object) -> tuple[str, ...]:
    """A list of arguments, or one string that is split as a shell would split it."""
    arguments = _split_command(text(value)) if isinstance(value, str) else list_of(_argument)(value)
    if not arguments or not arguments[0].strip():
        raise BadInput("names nothing to run")
    return arguments


def label(value: object) -> str:
    """The text "label=value", without spaces around either part."""
    key, _, wanted = (part.strip() for part in word(value).partition("="))
    if not LABEL_KEY.fullmatch(key) or not wanted or wanted.startswith("="):
        raise BadInput(f'expected "label=value", not {shown(value)}')
    return f"{key}={wanted}"


def split_words(line: str) -> list[str]:
    if len(line) > MAX_COMMAND_CHARACTERS:
        raise BadInput(f"is longer than the limit of {MAX_COMMAND_CHARACTERS:,} characters; move it into a script")
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BadInput(f"cannot be split into arguments: {str(error).lower()}") from None


def _split_command(line: str) -> tuple[str, ...]:
    joined = _QUOTED.sub(lambda part: "" if part[0] == "\\\n" else part[0], line)
    arguments = split_words(joined)
    if operator := re.search(r"[|&;<>`]|\$\(", _QUOTED.sub("", joined)):
        raise BadInput(f'no shell runs this, so {operator[0]!r} would not work; quote it, or use ["sh", "-c", "..."]')
    return tuple(arguments)


def _argument(value: object) -> str:
    # Not a float or a boolean: 1.10 and true have no one spelling.
    return str(value) if type(value) is int and abs(value) < 2**64 else text(value)


def hook(value: object) -> tuple[str, ...]:
    return () if value in ([], ()) else command(value)


def _env_name(value: object) -> str:
    if not re.fullmatch(r"[^\s=]+", name := text(value)):
        raise BadInput("a variable's name cannot be empty, or contain '=' or spaces")
    return name


def env(value: object) -> dict[str, str]:
    return table_of(_env_name, _argument)(value)


def user(value: object) -> str:
    return word(_argument(value))


def path(value: object) -> str:
    if not (given := word(value)).startswith(("/", "${MESH_STATE_DIR}")):
        raise BadInput(f"{shown(given)} must start with '/' or '${{MESH_STATE_DIR}}'")
    return given


def folder(value: object) -> str:
    if (given := word(value)).startswith("sha256:") and not is_bundle(given):
        raise BadInput('the name of a bundle is "sha256:" and 64 hexadecimal digits, as `export` gives it')
    return given


def state_path(value: object) -> str:
    given = word(value)
    if not given.startswith("/") or ".." in given.split("/"):
        raise BadInput(f"{shown(given)} must start with '/', and have no '..'")
    if odd := re.search(r"\$\{|:", given):
        raise BadInput(f"cannot contain {odd[0]!r}: it is one plain path, the same on every member")
    folder = "/" + posixpath.normpath(given).lstrip("/")
    if folder in _SYSTEM_FOLDERS or f"{folder}/".startswith(_KERNEL_FOLDERS):
        raise BadInput(f"{shown(folder)} is the system's; name a folder of the program's own, such as \"/srv/app\"")
    return folder


def image(value: object) -> str:
    name = word(value).removeprefix("docker://")
    if _TRANSPORT.match(name):
        raise BadInput("an image comes from a registry; load one from a file with `podman load`, and give its name")
    if len(name) > _MAX_IMAGE_CHARACTERS or not _IMAGE.fullmatch(name):
        raise BadInput(f'expected a name such as "registry.example/team/app:1.2", not {shown(name)}')
    return name


def _port_name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name := text(value)):
        raise BadInput("a port's name starts with a letter, and has only letters, digits, '_' and '-'")
    return name


def ports(value: object) -> dict[str, object]:
    named = table_of(_port_name, keyword_or("auto", "auto", _port_number))(value)
    refuse_repeats(port for port in named.values() if port != "auto")
    refuse_repeats(map(port_variable, named))
    return named


def publish(value: object) -> dict[str, int]:
    named = table_of(_port_name, _port_number)(value)
    refuse_repeats(named.values())
    return named


def port_or_name(value: object) -> int | str:
    return word(value) if isinstance(value, str) and not value.strip().isdigit() else _port_number(value)


def url(value: object) -> str:
    given = word(value)
    try:
        parts = urlsplit(VARIABLE.sub("1", given))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in given
    except ValueError:
        usable = False
    if not usable:
        raise BadInput(f'expected a URL such as "http://127.0.0.1:8080/health", not {shown(given)}')
    return given


def stop_signal(value: object) -> str:
    names = {known.name: known.name for known in signal.Signals} | {str(+known): known.name for known in signal.Signals}
    written = _argument(value).strip().upper()
    name = names.get(written) or names.get(f"SIG{written}")
    if name is None:
        raise BadInput(f"{shown(value)} is not a signal{suggestion(written, signal.Signals.__members__)}")
    if name in _PAUSING_SIGNALS:
        raise BadInput(f"{name} pauses or resumes a program, and does not end it")
    return name


def replicas(value: object) -> object:
    return keyword_or("all", "all", integer(1, MAX_REPLICAS))(value)


def watts(value: object) -> float | dict[str, float]:
    return table_of(word, number())(value) if isinstance(value, dict) else number()(value)


def mem_limit(value: object) -> int:
    if (size := parse_size(value)) == 0:
        raise BadInput("a limit of 0 lets nothing run; leave the key out for no limit")
    return size
