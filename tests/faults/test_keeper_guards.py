"""The keeper's guards. Each is taken out of a copy of the real keeper, which must then fail its check."""

import shutil
from pathlib import Path

import pytest

import meshctl
from meshctl.runtime import link
from tests.conformance import fence_checks as checks
from tests.conformance.keepers import real_bench

# By check: the failure that is looked for, and (file, its text with the guard, the text without). Some have two parts,
# as the warden stands in for a keeper that is stopped or dead.
GUARDS = {
    checks.freezes_at_the_deadline: (
        "goes on writing",
        ("entry.py", "self._expiry.at(deadline)", "pass"),
        ("warden.py", 'self._expiry.at(order["deadline"])', "pass"),
    ),
    checks.starts_nothing_without_a_deadline: (
        "goes on writing|without a fence",
        ("entry.py", "return self._confirmed_at and self._confirmed_at +", "return self._confirmed_at +"),
    ),
    checks.fenced_programs_die_with_it: (
        "still waiting, with .*pid=[0-9]",
        ("entry.py", 'if self._tree and self.status["fence_s"] is not None and', "if False and"),
        ("warden.py", " or is_forsaken:", ":"),
    ),
    checks.does_not_start_a_rank_again: (
        "not left stopped",
        ("entry.py", '"stopped" if self.launch.get("round") else ', ""),
    ),
}


@pytest.mark.parametrize("check", checks.ALL, ids=lambda check: check.__name__)
async def test_taking_a_guard_out_of_the_keeper_fails_its_check(check, tmp_path, monkeypatch):
    failure, *changes = GUARDS[check]
    package = shutil.copytree(Path(meshctl.__file__).parent, tmp_path / "meshctl")
    for name, old, new in changes:
        text = (file := package / "runtime" / "keeper" / name).read_text()
        assert text.count(old) == 1, f"{name} should say {old!r} once: bring this guard up to date"
        file.write_text(text.replace(old, new))
    monkeypatch.setattr(link, "__file__", str(package / "runtime" / "link.py"))
    async with real_bench(tmp_path, patience_s=8) as bench:
        with pytest.raises(AssertionError, match=failure):
            await check(bench)
