"""The public surface is kept for good: lines are added to surface.txt, and never taken away."""

import dataclasses
import inspect
from functools import cached_property
from pathlib import Path

import bayesreg
from bayesreg._cli.options import COMMANDS
from docs._site.signatures import is_built_by_users

LISTED = Path(__file__).with_name("surface.txt")


def public(module=bayesreg, prefix="br"):
    """Yield every public function, class and module with its dotted name."""
    items = [(f"{prefix}.{name}", getattr(module, name)) for name in module.__all__]
    items.sort(key=lambda item: (inspect.ismodule(item[1]), inspect.isclass(item[1]), item[0]))
    for name, item in items:
        yield name, item
        if inspect.ismodule(item):
            yield from public(item, name)


def members(kind):
    """Yield a class's public methods and properties, inherited ones included."""
    for name, member in inspect.getmembers_static(kind):
        member = getattr(member, "__func__", member)
        is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
        if is_code and not name.startswith("_"):
            yield name, member


def parameters(item):
    """Return what a caller passes, or None for a property or a class that users do not build."""
    if not callable(item) or (inspect.isclass(item) and not is_built_by_users(item)):
        return None
    found = inspect.signature(item).parameters.values()
    return [p.replace(annotation=p.empty) for p in found if p.name not in ("self", "cls")]


def arguments(name, item):
    for position, parameter in enumerate(parameters(item) or []):
        place = "" if parameter.kind == parameter.KEYWORD_ONLY else f"{position}: "
        yield f"{name}({place}{parameter})"


def surface():
    for name, item in public():
        yield name
        yield from arguments(name, item)
        if inspect.isclass(item):
            fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else []
            yield from (f"{name}.{field.name}" for field in fields if field.name[0] != "_")
            for attribute, member in members(item):
                yield f"{name}.{attribute}"
                yield from arguments(f"{name}.{attribute}", member)
    for name, command in COMMANDS.items():
        yield " ".join(["bayesreg", name, *map(str.upper, command.arguments)])
        yield from (f"bayesreg {name} --{option.replace('_', '-')}" for option in command.options)


def test_nothing_public_is_removed_or_added_by_accident():
    listed, present = set(LISTED.read_text().splitlines()), set(surface())
    assert sorted(listed - present) == [], "users' programs may depend on these"
    assert sorted(present - listed) == [], "add these to surface.txt, or make them private"


def test_everything_public_is_documented():
    items = dict(public())
    for name, kind in list(items.items()):
        if inspect.isclass(kind):
            items |= {f"{name}.{attribute}": member for attribute, member in members(kind)}
    assert [name for name, item in items.items() if not inspect.getdoc(item)] == []
