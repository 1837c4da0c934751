"""What programs inherit of the agent's environment: an allow list, so that no credential leaks."""

import os
import pwd

_INHERITED = frozenset({"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TMPDIR"})
_FOR_PODMAN = ("XDG_", "CONTAINERS_", "REGISTRY_AUTH_FILE", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def base_environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name in _INHERITED or name.startswith("LC_")}
    return {"PATH": "/usr/local/bin:/usr/bin:/bin"} | _account_variables() | inherited


def podman_environment() -> dict[str, str]:
    """Podman's own. A container gets none of it."""
    return base_environment() | {
        name: value for name, value in os.environ.items() if name.upper().startswith(_FOR_PODMAN)
    }


def _account_variables() -> dict[str, str]:
    """A system unit without `User=` has none of them."""
    try:
        account = pwd.getpwuid(os.geteuid())
    except KeyError:
        return {}
    return {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
