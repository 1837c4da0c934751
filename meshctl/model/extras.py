"""How to get a part that is not installed by default."""


def how_to_install(extra: str) -> str:
    """By its path, as the project is on no package index."""
    return f"run `pip install '.[{extra}]'` in a clone of meshctl, with the pip that installed it"
