"""Options and value types that commands share."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from meshctl.cli import config
from meshctl.model.errors import BadInput
from meshctl.model.fields import in_source
from meshctl.model.names import check_name
from meshctl.model.quantities import parse_duration
from meshctl.store.settings import StoreSettings, default_url

if TYPE_CHECKING:
    from meshctl.client import Client

F = TypeVar("F", bound=Callable[..., Any])

_MAX_PASSWORD_CHARACTERS = 4096
_STORE_OPTIONS = {
    "store": ("URL", "etcd://HOST:PORT[,...], etcds://... or sqlite:///PATH. Default: a file of this user's."),
    "mesh": ("NAME", "Which of the store's meshes. Default: default."),
    "ca": ("FILE", "The CA that signed etcd's certificate."),
    "cert": ("FILE", "A client certificate for etcd."),
    "key": ("FILE", "Its key."),
    "user": ("NAME", "An etcd user; the password is in MESHCTL_PASSWORD or --password-file."),
    "password-file": ("FILE", "Holds that user's password."),
    "insecure": (None, "Allow plaintext etcd:// beyond this machine."),
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def parsed_by(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, str | None], object]:
    """An option's callback, whose errors name the option."""

    def callback(_: click.Context, option: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except BadInput as error:
            raise BadInput(f"{option.opts[0]}: {error}") from None

    return callback


as_duration = parsed_by(parse_duration)


def store_options(*, listed: bool = False) -> Callable[[F], F]:
    """Accepted at every level of a command line, and listed in full in the top one's help."""

    def decorate(command: F) -> F:
        for name, (metavar, help) in reversed(_STORE_OPTIONS.items()):
            command = click.option(
                f"--{name}",
                metavar=metavar,
                is_flag=metavar is None,
                help=help,
                envvar=f"MESHCTL_{name.upper().replace('-', '_')}",
                show_envvar=True,
                hidden=not listed and name not in ("store", "mesh"),
                expose_value=False,
                callback=_remember,
            )(command)
        return click.option(
            "--config",
            metavar="FILE",
            multiple=True,
            help=f"Default: meshctl/config.toml in /etc, then in ~/.config.  [env var: {config.VARIABLE}]",
            hidden=not listed,
            expose_value=False,
            callback=_remember,
        )(command)

    return decorate


class WithOwnUser(click.Command):
    """Its `--user` means something else. The store's goes before the command's name."""

    def __init__(self, *arguments: Any, params: list[click.Parameter], **settings: Any) -> None:
        own = [each for each in params if each.expose_value or each.name != "user"]
        super().__init__(*arguments, params=own, **settings)  # type: ignore[misc]


def config_files() -> config.Config:
    """Read when first needed, so that a broken file cannot get in the way of `owner busy` or `agent stop`."""
    context = click.get_current_context()
    if config.__name__ not in (meta := context.meta):
        is_agent = context.find_root().invoked_subcommand == "agent"
        meta[config.__name__] = config.load(_given().get("config", ()), with_admins=not is_agent)
    loaded: config.Config = meta[config.__name__]
    return loaded


def given_store_options() -> dict[str, Any]:
    """Those of the command line and the environment."""
    return {key: value for key, value in _given().items() if key != "config"}


def mesh_name() -> str:
    return check_name("mesh", _store_values().get("mesh", "default"))


def named_mesh_and_store() -> tuple[str | None, str | None]:
    """None for each that neither the command line nor the environment names."""
    given = _given()
    return check_name("mesh", given["mesh"]) if "mesh" in given else None, given.get("store")


def store_settings() -> StoreSettings:
    values = _store_values()
    password = _password(values.get("password_file"))
    filed = [str(file.path) for file in config_files().files if file.store]
    with in_source(f"with {' and '.join(filed)}") if filed else nullcontext():
        return StoreSettings(
            url=values["store"] if "store" in values else default_url(),
            ca=values.get("ca"),
            cert=values.get("cert"),
            key=values.get("key"),
            user=values.get("user"),
            password=password,
            insecure=values.get("insecure", False),
        )


def client() -> "Client":
    from meshctl.client import Client  # not at the top: an agent's process stays small

    return Client(store_settings(), mesh_name())


def _store_values() -> dict[str, Any]:
    """The command line, over the environment, over the files."""
    given, (files, _, forbidden) = given_store_options(), config_files()
    url = next((layer["store"] for layer in (given, *(file.store for file in files[::-1])) if "store" in layer), None)
    if url is None and forbidden:  # or the command would quietly use an empty store of this user's
        raise BadInput(f"this user may not read {forbidden[0]}; use sudo, or name a store with --store or --config")
    values: dict[str, Any] = {}
    for file in files:
        # A file's certificates and login are no use for another kind of store.
        fits = "store" not in file.store or file.store["store"].partition(":")[0] == str(url).partition(":")[0]
        values |= {key: value for key, value in file.store.items() if fits or key == "mesh"}
    if os.environ.get("MESHCTL_PASSWORD"):
        values.pop("password_file", None)
    return values | given


def _given() -> dict[str, Any]:
    given: dict[str, Any] = click.get_current_context().meta.setdefault(__name__, {})
    return given


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    """The last on the command line wins, and any there wins over the environment."""
    name = str(option.name)
    source = context.get_parameter_source(name)
    if source is ParameterSource.COMMANDLINE:
        _given()[name] = value
    elif source is ParameterSource.ENVIRONMENT:
        _given().setdefault(name, value)


def _password(path: str | None) -> str | None:
    if path is None:
        return os.environ.get("MESHCTL_PASSWORD") or None
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.readline(_MAX_PASSWORD_CHARACTERS).rstrip("\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise BadInput(f"--password-file: cannot read {path}: {cause}") from None
