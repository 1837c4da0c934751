"""What no session covers: each command line parses, each file is accepted, and each link leads somewhere."""

import re
import shlex
import tomllib

import click
import pytest

from meshctl.cli.main import meshctl
from meshctl.model.change import KINDS
from meshctl.model.meshfile import parse_mesh_file
from meshctl.model.policy import Policy
from meshctl.model.spec import Spec
from meshctl.sim.reading import read_scenario
from tests.support.manual import PAGES, ROOT, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def command_lines(page):
    lines = [line for text in blocks(page, "sh") for line in text.replace("\\\n", "").splitlines()]
    lines += re.findall(r"`(meshctl [a-z][^`…]*)`", page.read_text())
    return [found[1] for line in lines if (found := re.search(r"(?:^|\$\()meshctl ([^)>|&]*)", line))]


def parse(command, words):
    """With no callback run. In running text a command may stand without its arguments."""
    try:
        parser_result = command.make_parser(click.Context(command)).parse_args(list(words))
    except click.UsageError as error:
        pytest.fail(f"{' '.join(words)}: {error}")
    if isinstance(command, click.Group) and (rest := parser_result[1]):
        below = command.get_command(None, rest[0])
        assert below, f"no command {rest[0]}"
        parse(below, rest[1:])


def test_command_lines():
    lines = [line for page in PAGES for line in command_lines(page)]
    assert len(lines) > 50
    for line in lines:
        parse(meshctl, shlex.split(line, comments=True))


@each_page
def test_mesh_and_scenario_files(page):
    for text in blocks(page, "toml"):
        if "members" in (tables := tomllib.loads(text)):
            assert read_scenario(text.encode(), page.name).members
        elif "programs" in tables:
            assert parse_mesh_file(text.encode(), page.name).programs


@pytest.mark.parametrize("file", sorted(ROOT.glob("docs/examples/*.toml")), ids=lambda file: file.stem)
def test_example_files(file):
    assert parse_mesh_file(file.read_bytes(), file.name).programs


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert [page.name for page in PAGES[1:] if page != index and f"]({page.name})" not in index.read_text()] == []


def test_the_readme_begins_with_the_demo_and_the_tests():
    first = blocks(ROOT / "README.md", "sh", "console")[0]
    assert shlex.split(first, comments=True) == ["scripts/demo", "scripts/test"]


@each_page
def test_nothing_is_installed_from_pypi_by_the_name_meshctl(page):
    assert not re.search(r"pip install ['\"]?meshctl", page.read_text())


@pytest.mark.parametrize("keys", [Spec, Policy])
def test_every_key_is_described(keys):
    page = (ROOT / "docs" / "mesh-file.md").read_text()
    assert [key for key in keys.__struct_fields__ if f"`{key}`" not in page] == []


def test_the_architecture_names_every_record_and_only_files_that_are_there():
    page = (ROOT / "docs" / "architecture.md").read_text()
    writers = page.partition("### Who writes each record")[2].partition("\n#")[0]
    assert [table for table, kind in KINDS.items() if not re.search(f"`{table}`.*`{kind.__name__}`", writers)] == []
    files = re.findall(r"`([\w/]+\.py)`", page)
    assert len(files) > 30
    assert [name for name in files if not (ROOT / name).exists() and not (ROOT / "meshctl" / name).exists()] == []
