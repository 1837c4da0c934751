"""Where programs' output is kept."""

from pathlib import Path
from urllib.parse import quote


def log_path(data_dir: Path, id: str) -> Path:
    """The instance's newest output. When it is full it is renamed to this path plus ".1", and begun afresh."""
    return data_dir / "logs" / f"{quote(id, safe=':')}.log"
