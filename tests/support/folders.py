"""Small folders to submit."""


def write(root, **files):
    """Two underscores in a name stand for a slash."""
    for name, text in files.items():
        (path := root / name.replace("__", "/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


def names_in(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))
