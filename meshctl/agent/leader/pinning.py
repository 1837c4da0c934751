"""Keeping the code that an agent began with.

Only a leader needs the scheduler, and NumPy with it, so a follower does not pay for their memory. But by the time of
an election, `pip install` may have replaced the files. So their code is read at the start, and run when it is needed.
"""

import marshal
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

import meshctl

_PACKAGES = ("model", "sched")


class _PinnedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._code = marshal.dumps(super().get_code(name))

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = marshal.loads(self._code)
        return code


class _PinnedFinder:
    def __init__(self, loaders: dict[str, _PinnedLoader]) -> None:
        self._loaders = loaders

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (loader := self._loaders.get(name)) is None:
            return None
        return spec_from_file_location(name, loader.path, loader=loader)


def pin_scheduler() -> None:
    root = Path(meshctl.__file__).parent
    files = [path for package in _PACKAGES for path in (root / package).rglob("*.py")]
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path for path in files
    }
    loaders = {name: _PinnedLoader(name, str(path)) for name, path in paths.items() if name not in sys.modules}
    sys.meta_path.insert(0, _PinnedFinder(loaders))
