"""This machine's accounts: their numbers, and how a note names whoever gave a command."""

import os
import pwd
import socket

Ids = tuple[int, int]  # a uid and a gid


def ids_of(user: str | None) -> Ids | None:
    """With no `user`, this process's own. None if there is no such account."""
    if user is None:
        return os.geteuid(), os.getegid()
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        return None
    return account.pw_uid, account.pw_gid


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
