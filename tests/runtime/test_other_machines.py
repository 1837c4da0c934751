"""Programs under a Python or a service manager that gives less than usual."""

import os
import pwd
import re
import signal
from pathlib import Path

import meshctl
from meshctl.agent.disk.data_dir import occupy
from meshctl.runtime.client import open_keeper, stop_keeper
from tests.support.processes import alive


async def test_a_keeper_is_stopped_from_a_python_without_pidfd(bare, monkeypatch):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        pid = (await bare.start(["sleep", "300"])).pid
    with monkeypatch.context() as lacking:
        lacking.delattr(os, "pidfd_open", raising=False)
        lacking.delattr(signal, "pidfd_send_signal", raising=False)
        assert await stop_keeper(bare.data_dir)
    assert not alive(pid)


def test_nothing_is_called_that_a_python_built_on_an_old_libc_lacks():
    """Conda's is one."""
    lacking = r"os\.(memfd_create|pidfd_open|copy_file_range|unshare|setns|eventfd)\(|signal\.pidfd_send_signal\("
    sources = Path(meshctl.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(lacking, path.read_text())] == []


async def test_a_program_has_a_home_even_if_the_agent_has_none(bare, monkeypatch):
    for name in ("HOME", "USER", "LOGNAME"):
        monkeypatch.delenv(name, raising=False)
    account = pwd.getpwuid(os.geteuid())
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        await bare.start('echo "$HOME $USER $LOGNAME"; echo end; sleep 300')
        await bare.says("end")
    assert f"{account.pw_dir} {account.pw_name} {account.pw_name}\n" in bare.log


def test_other_users_can_pass_through_a_new_data_directory_whatever_the_umask(tmp_path):
    usual = os.umask(0o027)
    try:
        with occupy(tmp_path / "new" / "data", "mesh", "a"):
            assert [(tmp_path / path).stat().st_mode & 0o777 for path in ("new", "new/data")] == [0o711] * 2
    finally:
        os.umask(usual)
