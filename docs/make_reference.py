"""Writes reference.md from the docstrings: `./dev python docs/make_reference.py [PAGE]`."""

import importlib
import inspect
import sys
from functools import cached_property
from numbers import Integral
from pathlib import Path

import pyptx as px

MODULES = {"px": px} | {
    f"px.{name}": getattr(px, name)
    for name in "atomic warp block cuda tile random nn spatial rt".split()
}
for name in "kernels driver interop.torch interop.jax".split():
    MODULES[f"pyptx.{name}"] = importlib.import_module(f"pyptx.{name}")

# These serve the runtime, and are no part of the public API.
INTERNAL = {"attempt", "capture", "keep", "known_streams", "use_on"}
MADE_FOR_THE_USER = """Accumulator Compiled Context Function Kernel Mbarrier Memory Operand Pipeline
Pool SharedTile Hit ClosestPoint RayGen""".split()


def parameters(function, skip=0):
    shown = [
        x.replace(annotation=x.empty) for x in inspect.signature(function).parameters.values()
    ][skip:]
    for i, x in enumerate(shown):
        if inspect.isroutine(x.default):
            shown[i] = x.replace(default=Literal(x.default.__name__))
        elif " at 0x" in repr(x.default):
            shown[i] = x.replace(default=Literal("..."))
    return str(inspect.Signature(shown))


class Literal(str):
    __repr__ = str.__str__


def item(title, thing, indent=""):
    if not (text := inspect.getdoc(thing)):
        raise ValueError(f"{title} has no docstring")
    return f"{indent}- **`{title}`** " + "\n".join(
        f"{indent}  {line}" if i and line else line for i, line in enumerate(text.splitlines())
    )


def members(cls):
    own = {}
    for base in reversed(cls.__mro__):
        own |= vars(base) if base.__module__.startswith("pyptx") else {}
    for name, member in sorted(own.items()):
        if name[0] == "_" or name in INTERNAL or not inspect.getdoc(found := getattr(cls, name)):
            continue
        if isinstance(member, (property, cached_property)):
            yield item(f".{name}", found, "  ")
        elif inspect.isfunction(member) or inspect.ismethod(found):
            yield item(f".{name}{parameters(found, inspect.isfunction(member))}", found, "  ")


def entries(module):
    alike = {}
    for name in module.__all__:
        thing = getattr(module, name)
        thing = thing.__wrapped__ if isinstance(thing, px.Op) else thing
        if inspect.isfunction(thing):
            yield item(name + parameters(thing), thing)
        elif inspect.isclass(thing):
            is_made = inspect.isfunction(thing.__init__) and not issubclass(thing, Exception)
            is_made = is_made and "Made by" not in inspect.getdoc(thing)
            is_made = is_made and name not in MADE_FOR_THE_USER
            yield item(name + (parameters(thing.__init__, 1) if is_made else ""), thing)
            yield from () if issubclass(thing.__base__, px.Error) else members(thing)
        elif not (
            inspect.ismodule(thing) or isinstance(thing, Integral)
        ):  # what returns one explains it
            alike.setdefault(type(thing), []).append(name)
    for cls, names in alike.items():
        yield item(", ".join(names), cls)
        yield from members(cls)


def page():
    parts = ["# API reference", "`make_reference.py` builds this page from the docstrings."]
    for name, module in MODULES.items():
        parts += [f"## `{name}`", inspect.getdoc(module), "\n".join(entries(module))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("reference.md")
    path.write_text(page(), "utf-8")
