"""How a note names whoever gave a command."""

import os
import pwd
import socket


def account_name(uid: int) -> str:
    """As "ana@desk"."""
    try:
        return _here(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return _here(str(uid))


def operator_name() -> str:
    """Whoever runs this process; under sudo, the person who called it."""
    caller = os.environ.get("SUDO_USER", "").strip()
    return _here(caller) if caller and os.getuid() == 0 else account_name(os.getuid())


def _here(login: str) -> str:
    return f"{login}@{socket.gethostname().partition('.')[0]}"
