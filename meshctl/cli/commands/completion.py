"""`completion`, and what the shell is offered for a program, a member or a path."""

from contextlib import suppress

import click
from click.shell_completion import CompletionItem, get_completion_class

from meshctl.cli.options import mesh_name, store_options, store_settings
from meshctl.model.names import check_name

_STORE_S = 0.7
# By a parameter's name, or by its command and name.
_NAMES = {"program": "program", "programs": "program", "member": "member", "members": "member", "pin": "member"}
_NAMES |= {"member forget name": "member", "recover source": "member"}
_PATHS = {"FILE": "file", "FILE...": "file", "OUT": "file", "DIR": "dir"}


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@store_options()
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    It completes commands, options, programs and members.
    """
    script = get_completion_class(shell)
    assert script is not None
    print(script(context.find_root().command, {}, "meshctl", "_MESHCTL_COMPLETE").source(), flush=True)


def attach_completions(command: click.Command, words: str) -> None:
    for parameter in command.params:
        name = parameter.name or ""
        if kind := _NAMES.get(f"{words} {name}") or _NAMES.get(name):
            parameter.type = _StoredName(kind)
        elif path := _PATHS.get(parameter.metavar or name.upper()):
            parameter.type = click.Path(file_okay=path == "file", readable=False)
    if isinstance(command, click.Group):
        for name, each in command.commands.items():
            attach_completions(each, f"{words} {name}")


class _StoredName(click.types.StringParamType):
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        import trio

        with ctx.scope(cleanup=False), suppress(Exception):  # any message would land in the middle of a prompt
            names = trio.run(_names, self._kind)
            return [CompletionItem(check_name(self._kind, name)) for name in names if name.startswith(incomplete)]
        return []


async def _names(kind: str) -> list[str]:
    import trio

    from meshctl.model.members import Member
    from meshctl.model.programs import Program
    from meshctl.store.connect import open_store
    from meshctl.store.mesh import MeshStore

    settings = store_settings()
    if settings.scheme == "sqlite" and not settings.path.exists():  # opening would make it
        return []
    async with open_store(settings) as store:
        with trio.fail_after(_STORE_S):
            doc = await MeshStore(store, mesh_name(), settings).read(Member if kind == "member" else Program)
    return sorted([*doc.members, *(name for name, program in doc.programs.items() if not program.removed)])
