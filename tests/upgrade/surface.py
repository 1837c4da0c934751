"""What a script can rely on in `meshctl.client`. Run by itself, it prints that of the installed version as JSON."""

import ast
import dataclasses
import importlib
import inspect
import json
import re
import sys
import typing

import msgspec


def reachable():
    """The import path of all that the client exports, takes or returns, at any depth."""
    client = importlib.import_module("meshctl.client")
    seen, todo = {}, [getattr(client, name) for name in client.__all__]
    while todo:
        if id(thing := todo.pop()) not in seen:
            seen[id(thing)] = thing
            todo += _parts(thing)
    paths = {path for thing in seen.values() for path in _paths(thing)}
    return sorted(paths | {f"meshctl.client:{name}" for name in client.__all__})


def describe(path):
    """Lists of [name, whether it may be left out], by what they are of. A later version may only add to their ends."""
    module, name = path.split(":")
    thing = getattr(importlib.import_module(module), name)
    if inspect.isfunction(thing):
        return _parameters("call", thing)
    if not inspect.isclass(thing):
        return {f"value {each}": [] for each in typing.get_args(thing) if isinstance(each, str)}
    found = {f"base {base.__name__}": [] for base in thing.__mro__ if issubclass(base, Exception)} | _fields(thing)
    for name, member in _public(thing).items():
        found |= _parameters(name, member) if inspect.isfunction(member) else {name: []}
    return found


def _fields(kind):
    if issubclass(kind, msgspec.Struct):
        return {"fields": [[f"{f.name} as {f.encode_name}", not f.required] for f in msgspec.structs.fields(kind)]}
    return _parameters("fields", kind) if dataclasses.is_dataclass(kind) or issubclass(kind, tuple) else {}


def _parameters(name, function):
    found = {name: []}
    for each in inspect.signature(function).parameters.values():
        optional = each.default is not each.empty or each.kind is each.VAR_POSITIONAL
        if each.kind is each.KEYWORD_ONLY:
            found[f"{name}({each.name}=)"] = [[each.name, optional]]
        else:
            found[name].append([each.name, optional])
    return found


def _public(kind):
    own = (vars(base) for base in reversed(kind.__mro__) if _is_ours(base))
    members = {name: member for each in own for name, member in each.items() if not name.startswith("_")}
    return {name: member for name, member in members.items() if inspect.isfunction(member) or type(member) is property}


def _is_ours(thing):
    return (inspect.isclass(thing) or inspect.isfunction(thing)) and thing.__module__.startswith("meshctl.")


def _parts(thing):
    if not _is_ours(thing):
        return list(thing if isinstance(thing, list) else typing.get_args(thing))
    thing = inspect.unwrap(thing)
    hints = list(typing.get_type_hints(thing, localns=_imported_for_typing(thing.__module__)).values())
    return (
        hints + [getattr(each, "fget", each) for each in _public(thing).values()] if inspect.isclass(thing) else hints
    )


def _imported_for_typing(module):
    names = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), names)
    return names


def _paths(thing):
    if inspect.isclass(thing) and _is_ours(thing):
        yield f"{thing.__module__}:{thing.__name__}"
    elif typing.get_origin(thing) is typing.Literal:  # an alias does not know its own name
        for module in [each for name, each in sys.modules.items() if name.startswith("meshctl.")]:
            for name in [name for name, value in vars(module).items() if value is thing]:
                if re.search(rf"^{name} = ", inspect.getsource(module), re.MULTILINE):
                    yield f"{module.__name__}:{name}"


if __name__ == "__main__":
    print(json.dumps({path: describe(path) for path in reachable()}))
