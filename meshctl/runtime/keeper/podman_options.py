"""A launch as the arguments of `podman create`."""

import os
import resource

from meshctl.runtime.keeper import procs
from meshctl.runtime.keeper.users import Account, groups_of
from meshctl.runtime.keeper.wire import Message, Refused

_ALWAYS = (
    "--replace",  # one that a reboot or a killed warden has left
    "--rm",
    "--pull=never",
    "--network=host",
    "--http-proxy=false",
    "--log-driver=passthrough",
    "--image-volume=ignore",
    # Limits, health and restarts are the keeper's.
    "--cgroups=no-conmon",
    "--pids-limit=-1",
    "--no-healthcheck",
    "--systemd=false",
    "--security-opt=label=disable",  # or SELinux would keep it from its state
    "--cap-drop=mknod",
)


def create_arguments(launch: Message, account: Account | None, env: dict[str, str], env_file: str) -> list[str]:
    """`env_file` is where podman finds `env_lines(env)`."""
    volume = f"{launch['state_dir']}:{launch['state_path']}" + ":U" * _goes_to_images_user(launch)
    return [
        f"--name={launch['container']}",
        *_ALWAYS,
        *(["--cgroup-parent=/"] if os.geteuid() == 0 else []),  # podman's usual one would be left behind
        *_user_options(launch, account),
        *resource_limits(),
        *(f"--device=nvidia.com/gpu={uuid}" for uuid in launch["gpus"]),
        f"--volume={volume}",
        f"--workdir={launch['cwd']}",
        f"--env-file={env_file}",
        *(f"--env={name}={value}" for name, value in env.items() if not _fits_a_line(name, value)),
        launch["image"]["id"],
        *launch["command"],
    ]


def resource_limits() -> list[str]:
    """Podman's own may be more than this member can give. It first lowers its limit on processes to `pid_max`."""
    files, processes = (resource.getrlimit(kind)[1] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
    most = int(procs.read("/proc/sys/kernel/pid_max"))
    return [f"--ulimit=nofile={files}", f"--ulimit=nproc={processes if 0 <= processes < most else most}"]


def env_lines(env: dict[str, str]) -> bytes:
    """Anyone can read podman's arguments, and podman must not run under a program's variables."""
    return b"".join(os.fsencode(f"{name}={value}\n") for name, value in env.items() if _fits_a_line(name, value))


def check_secrets(secrets: dict[str, str]) -> None:
    for name, value in secrets.items():
        if not _fits_a_line(name, value):
            raise Refused(f"{name} in env_file spans lines, and podman cannot pass such a value on in secret")


def _fits_a_line(name: str, value: str) -> bool:
    return not name.startswith("#") and "\n" not in value and "\r" not in value


def _user_options(launch: Message, account: Account | None) -> list[str]:
    if account:  # nothing in the image may give it more than that account has
        groups = [f"--group-add={gid}" for gid in groups_of(account) if gid != account.pw_gid]
        unprivileged = ["--cap-drop=all", "--security-opt=no-new-privileges"]
        return [f"--user={account.pw_uid}:{account.pw_gid}", *groups, *unprivileged]
    own = f"--user={os.geteuid()}:{os.getegid()}"
    if os.geteuid():  # the agent could not copy the files of any other id
        return ["--userns=keep-id", own]
    return [own] if launch["user"] else []


def _goes_to_images_user(launch: Message) -> bool:
    """State that is new, or was put there, is root's."""
    has_own_user = launch["image"]["user"].partition(":")[0] not in ("", "0", "root")
    return has_own_user and not launch["user"] and os.stat(launch["state_dir"]).st_uid == os.geteuid() == 0
