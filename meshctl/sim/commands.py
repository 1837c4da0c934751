"""An event's `do`: a command line becomes the edits that the live command would write."""

from collections.abc import Callable, Collection, Mapping

from meshctl.model.arrays import array_of
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput
from meshctl.model.meshfile import parse_settings
from meshctl.model.names import shown, split_instance, suggestion
from meshctl.model.program_fields import split_words
from meshctl.model.quantities import parse_duration
from meshctl.model.spec import Spec
from meshctl.sched import pause
from meshctl.sched.commands import operators, recovery
from meshctl.sched.groups.commands import reform
from meshctl.sim.script import Command, Takeover

_Edits = Callable[[Document, str], list[Edit]]

# Each command's arguments. A last one that ends in "..." may be repeated.
_USAGE = {
    "takeover": "",
    "sched pause": "",
    "sched resume": "",
    "sched set": "KEY=VALUE...",
    "sched autoreform": "on|off",
    "group reform": "PROGRAM",
    "move": "INSTANCE MEMBER",
    "pin": "PROGRAM MEMBER...",
    "unpin": "PROGRAM",
    "cordon": "MEMBER",
    "uncordon": "MEMBER",
    "drain": "MEMBER",
    "owner busy": "",
    "owner auto": "",
    "stop": "NAME...",
    "start": "NAME...",
    "restart": "PROGRAM",
    "rm": "NAME...",
    "recover": "INSTANCE",
}
_OPTIONS = {
    "sched pause": ("--for", "--reason"),
    "owner busy": ("--member", "--for"),
    "owner auto": ("--member",),
    "recover": ("--from",),
}
# These change only how a live command talks to its operator.
_IGNORED_FLAGS = {"move": "--wait", "drain": "--wait", "recover": "--yes"}
_ON_ONE_NAME: dict[str, Callable[[Document, str], Edit]] = {
    "unpin": lambda doc, name: operators.pin(doc, name, ()),
    "group reform": reform,
    "cordon": operators.cordon,
    "uncordon": operators.uncordon,
    "drain": operators.drain,
    "restart": operators.restart,
}


def parse_command(at: float, line: str, members: Collection[str], programs: Mapping[str, Spec]) -> Command | Takeover:
    verb, words = _split(line)
    arguments, options = _take_options(verb, words)
    for kind, word in _paired(verb, arguments):
        if kind == "MEMBER":
            check_known("member", word, members)
        elif kind in ("PROGRAM", "INSTANCE"):
            check_known("program", split_instance(word)[0] if kind == "INSTANCE" else word, programs)
        elif kind == "NAME":
            check_known("program", word, {*programs, *(array_of(n) for n, s in programs.items() if s.task is not None)})
        elif "|" in kind and word not in kind.split("|"):
            raise BadInput(f"expected `{verb} {kind}`")
    for option in sorted(options.keys() & {"--member", "--from"}):
        check_known("member", options[option], members)
    if verb == "takeover":
        return Takeover(at)
    if verb == "sched set":
        settings = parse_settings(arguments)
        return Command(at, line, lambda doc, _: [operators.set_policy(doc, settings)], settings)
    return Command(at, line, _owner_edits(verb, options) if "owner" in verb else _edits(verb, arguments, options))


def check_known(kind: str, name: str, known: Collection[str]) -> str:
    if name not in known:
        raise BadInput(f"the scenario has no {kind} {shown(name)}{suggestion(name, known)}")
    return name


def _split(line: str) -> tuple[str, list[str]]:
    words = split_words(line.removeprefix("meshctl "))
    for length in (2, 1):
        if (verb := " ".join(words[:length])) in _USAGE:
            return verb, words[length:]
    raise BadInput(f"{shown(line)} is not a command that a scenario can run; those are: {', '.join(_USAGE)}")


def _take_options(verb: str, words: list[str]) -> tuple[list[str], dict[str, str]]:
    arguments, options, rest = [], {}, iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        if option in _OPTIONS.get(verb, ()):
            options[option] = value if equals else next(rest, "")
        elif not word.startswith("-"):
            arguments.append(word)
        elif word != _IGNORED_FLAGS.get(verb):
            raise BadInput(f"{verb} has no option {shown(option)} in a scenario")
    return arguments, options


def _paired(verb: str, arguments: list[str]) -> list[tuple[str, str]]:
    kinds = _USAGE[verb].removesuffix("...").split()
    if _USAGE[verb].endswith("..."):
        kinds += kinds[-1:] * (len(arguments) - len(kinds))
    if len(kinds) != len(arguments):
        raise BadInput(f"expected `{' '.join([verb, *_USAGE[verb].split(), *_OPTIONS.get(verb, ())])}`")
    return list(zip(kinds, arguments, strict=True))


def _owner_edits(verb: str, options: dict[str, str]) -> _Edits:
    if "--member" not in options:
        raise BadInput(f"name the member, as in `{verb} --member a`")
    member, for_s = options["--member"], parse_duration(options["--for"]) if "--for" in options else None
    if verb == "owner auto":
        return lambda doc, _: [operators.owner_auto(doc, member)]
    return lambda doc, id: [operators.owner_busy(doc, member, id, for_s)]


def _edits(verb: str, arguments: list[str], options: dict[str, str]) -> _Edits:
    match verb:
        case "sched pause":
            for_s, reason = pause.checked(options.get("--for"), options.get("--reason"))
            return lambda doc, id: [pause.begin(doc, id, for_s=for_s, reason=reason)]
        case "sched resume":
            return lambda doc, id: [pause.resume(doc, id)]
        case "sched autoreform":
            return lambda doc, _: [operators.set_autoreform(doc, arguments[0] == "on")]
        case "move":
            return lambda doc, id: [operators.move(doc, arguments[0], arguments[1], id)]
        case "stop" | "rm":
            command = operators.stop if verb == "stop" else operators.remove
            return lambda doc, _: operators.for_each(command, doc, arguments)
        case "start":
            return lambda doc, _: operators.start_all(doc, arguments)
        case "pin":
            return lambda doc, _: [operators.pin(doc, arguments[0], arguments[1:])]
        case "recover":
            return lambda doc, id: recovery.recover(doc, arguments[0], id, options.get("--from")).edits
    return lambda doc, _: [_ON_ONE_NAME[verb](doc, arguments[0])]
