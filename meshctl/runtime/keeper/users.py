"""The account that a program runs as."""

import contextlib
import os
import pwd
from collections.abc import Iterator

from meshctl.runtime.keeper.wire import Refused

Account = pwd.struct_passwd


def account_of(user: str | None) -> Account | None:
    """The account to change to, if any."""
    if user is None:
        return None
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise Refused(f"there is no user {user!r}") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise Refused(f"the agent is not root, so it cannot run programs as {user!r}")
    return None if account.pw_uid == os.geteuid() else account


def groups_of(account: Account | None) -> list[int]:
    return os.getgrouplist(account.pw_name, account.pw_gid) if account else []


@contextlib.contextmanager
def rights_of(account: Account | None) -> Iterator[None]:
    """For the whole process, which has one thread."""
    with contextlib.ExitStack() as undo:
        if account:
            undo.callback(os.setgroups, os.getgroups())
            os.setgroups(groups_of(account))
            undo.callback(os.setegid, os.getegid())
            os.setegid(account.pw_gid)
            undo.callback(os.seteuid, os.geteuid())
            os.seteuid(account.pw_uid)
        yield
