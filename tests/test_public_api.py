"""A program that was written against a release keeps working.

`public_api.txt` lists the names, parameters and flags that releases have promised. At a release,
pin the new ones too:

    ./dev test tests/test_public_api.py    # first, since the next command overwrites the promises
    ./dev python tests/test_public_api.py > tests/public_api.txt

That needs PyTorch and JAX. Its diff may only add lines, and parameters that have defaults.
"""

import argparse
import ast
import inspect
import pkgutil
import re
from inspect import Parameter
from pathlib import Path

import pytest

import pyptx as px
from pyptx.cli import main

PINNED = Path(__file__).with_name("public_api.txt")
INNER = "atomic warp block cuda tile random nn spatial rt kernels driver interop.torch interop.jax"
MODULES = ["pyptx", *(f"pyptx.{name}" for name in INNER.split())]
COMMAND = "$"  # starts the lines about the `pyptx` command; the others start with their module
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Source(str):
    """A default value, as the text that stands for it."""

    __repr__ = str.__str__


def spelled(default):
    if inspect.isroutine(default) or inspect.isclass(default):
        return Source(default.__name__)
    if " at 0x" in repr(default):  # a sentinel
        return Source("...")
    return Source(ast.unparse(ast.parse(repr(default), mode="eval")))


def find(module, name):
    """A name or a member. Properties are not read, since some work only inside kernels."""
    first, _, member = name.partition(".")
    thing = getattr(module, first)
    if not member:
        return thing
    return getattr(thing if inspect.isclass(thing) else type(thing), member)


def signature_of(module, name):
    """As a caller sees it: without `self`, and without annotations."""
    thing = find(module, name)
    if inspect.isclass(thing):
        thing, takes_self = thing.__init__, True
    elif "." in name:
        owner, member = name.split(".")
        takes_self = inspect.isfunction(inspect.getattr_static(find(module, owner), member))
    else:
        takes_self = False
    parameters = list(inspect.signature(thing).parameters.values())
    if takes_self:
        del parameters[0]
    return inspect.Signature(
        Parameter(x.name, x.kind, default=x.empty if x.default is x.empty else spelled(x.default))
        for x in parameters
    )


def parse_signature(text):
    definition = ast.parse(f"def f{text}: ...")
    arguments = definition.body[0].args
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [x and ast.Constant(ast.unparse(x)) for x in defaults]
    namespace = {}
    exec(ast.unparse(definition), namespace)
    return inspect.signature(namespace["f"])


def incompatibilities(old, new):
    """Why a call that suits the signature `old` may fail, or mean something else, with `new`."""
    old_order, new_order = (
        [x.name for x in signature.parameters.values() if x.kind in POSITIONAL]
        for signature in (old, new)
    )
    takes_any_count = any(x.kind is x.VAR_POSITIONAL for x in old.parameters.values())
    if new_order[: len(old_order)] != old_order or (takes_any_count and new_order != old_order):
        yield f"the positional parameters are now {new_order}"
    for name, before in old.parameters.items():
        now = new.parameters.get(name)
        if now is None:
            yield f"`{name}` is gone"
            continue
        is_freer = now.kind is now.POSITIONAL_OR_KEYWORD and before.kind not in VARIADIC
        if now.kind is not before.kind and not is_freer:
            yield f"`{name}` is now {now.kind.description}"
        if before.default is not before.empty and now.default != before.default:
            yield f"the default of `{name}` has changed"
    for name, now in new.parameters.items():
        if name not in old.parameters and now.default is now.empty and now.kind not in VARIADIC:
            yield f"the new `{name}` has no default"


def broken_promises(module, entry):
    """`entry` is a name or a member, with its parameters if it may be called."""
    name, parameters = re.fullmatch(r"([\w.]+)(.*)", entry).groups()
    if name.partition(".")[0] not in module.__all__:
        return ["it is not in `__all__`"]
    try:
        thing = find(module, name)
    except AttributeError:
        return ["it is gone"]
    if not parameters:
        return ["it is now a method"] if "." in name and inspect.isfunction(thing) else []
    if not callable(thing):
        return ["it cannot be called"]
    return list(incompatibilities(parse_signature(parameters), signature_of(module, name)))


def command_lines(parser, words=f"{COMMAND} pyptx"):
    """A command with all that it requires; then each flag, and each choice, on its own line."""
    actions = parser._actions
    yield " ".join([words, *(x.dest.upper() for x in actions if x.required)])
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from command_lines(inner, f"{words} {name}")
            continue
        for flag in action.option_strings:
            yield f"{words} {flag}{usage_of(action)}"
        for choice in action.choices or ():
            yield " ".join([words, *action.option_strings[-1:], choice])


def usage_of(action):
    if action.nargs == 0:
        return ""
    if isinstance(action, argparse._AppendAction):
        return " VALUE (repeatable)"
    return " VALUE" if action.default is None else f" VALUE (default {action.default})"


PINNED_LINES = [line.split(" ", 1) for line in PINNED.read_text("utf-8").splitlines()]
RELEASED = sorted({first for first, _ in PINNED_LINES} - {COMMAND})


def pinned(first_word):
    found = [rest for first, rest in PINNED_LINES if first == first_word]
    assert found
    return found


@pytest.mark.parametrize("name", RELEASED)
def test_a_module_keeps_its_promises(name):
    if name.startswith("pyptx.interop."):
        pytest.importorskip(name.rpartition(".")[2])
    module = pkgutil.resolve_name(name)
    assert not [f"{x}: {why}" for x in pinned(name) for why in broken_promises(module, x)]


def test_the_command_keeps_its_promises():
    today = set(command_lines(main._parser()))
    assert not [line for line in pinned(COMMAND) if f"{COMMAND} {line}" not in today]


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *rest, d=3, **more)", True),
        ("(a, /, b, *, c=1, d=2)", "(a, b=0, d=2, *, c=1)", True),
        ("(a, b)", "(b, a)", False),
        ("(a, b)", "(a, c)", False),
        ("(a, b=1)", "(a)", False),
        ("(a, b=1)", "(a, b)", False),
        ("(a, b=1)", "(a, b=2)", False),
        ("(a, b=1)", "(a, c=0, b=1)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(a, *, b)", False),
        ("(*rest)", "(a=1, *rest)", False),
        ("(**more)", "()", False),
    ],
)
def test_what_counts_as_a_break(old, new, is_compatible):
    problems = list(incompatibilities(parse_signature(old), parse_signature(new)))
    assert (not problems) == is_compatible


@pytest.mark.parametrize(
    "entry",
    ["gone", "lang", "Array.gone", "Array.numpy", "Array.shape()", "Array.numpy(copy=False)"],
)
def test_a_broken_promise_is_noticed(entry):
    assert broken_promises(px, entry)


def shown_in_reference(name):
    """The module's names and members, each with whether the page gives it parameters."""
    page = (Path(px.__file__).parent.parent / "docs" / "reference.md").read_text("utf-8")
    titles = "|".join([name, name.replace("pyptx", "px")])
    section = re.search(rf"^## `(?:{titles})`$(.*?)(?=^## |\Z)", page, re.M | re.S)[1]
    owners = []
    for names, opening in re.findall(r"^ *- \*\*`([\w., ]+)(\(?)", section, re.M):
        if names.startswith("."):
            yield from ((owner + names, bool(opening)) for owner in owners)
        else:
            owners = names.split(", ")
            yield from ((owner, bool(opening)) for owner in owners)


def todays_lines():
    for name in MODULES:
        module = pkgutil.resolve_name(name)
        entries = dict.fromkeys(module.__all__, False) | dict(shown_in_reference(name))
        for entry, is_called in sorted(entries.items()):
            yield f"{name} {entry}{signature_of(module, entry) if is_called else ''}"
    yield from command_lines(main._parser())


if __name__ == "__main__":
    print(*todays_lines(), sep="\n")
