"""The terms on which a member takes guests. They come from its command line, so the store cannot change them."""

import functools
import os
import pwd
from typing import NamedTuple


@functools.cache
def own_user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


class Terms(NamedTuple):
    yields: bool = False  # guests run behind everything else
    users: tuple[str, ...] = ()  # none: any

    def why_not_as(self, user: str | None) -> str | None:
        if not self.users or (name := user or own_user()) in self.users:
            return None
        return f"it would run as {name!r}, and --allow-user names only {', '.join(self.users)}"


ANY_GUEST = Terms()
