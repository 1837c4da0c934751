"""What programs inherit of the agent's environment: an allow list, so that no credential leaks."""

import os

_INHERITED = frozenset({"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR"})


def base_environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name in _INHERITED or name.startswith("LC_")}
    return {"PATH": "/usr/local/bin:/usr/bin:/bin"} | inherited
