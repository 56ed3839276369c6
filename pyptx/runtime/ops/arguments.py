"""What a trace keeps of a launch's arguments."""

from __future__ import annotations

import copy
import gc
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from pyptx.abi.signature import ConstArg, GroupArg
from pyptx.capture.dependencies import ATTRIBUTE_GUARD, Guard
from pyptx.capture.origins import is_in_runtime
from pyptx.errors import LaunchError
from pyptx.runtime.jit.reflection import DeviceResource, Leaf
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.traced import Traced
from pyptx.runtime.symbolic.symbols import Symbol, is_symbol, pinned

_MAX_SEARCHED = 10_000  # objects, for symbols that a kernel has captured


class NeedsPlainNumbers(Exception):  # noqa: N818 (it is no error)
    """The body has put a symbol where it cannot be followed."""


def settled(value: Any, leaves: Iterator[Leaf], guards: list[Guard]) -> Any:
    """An argument as the trace keeps it: its constants are fixed, and the rest is copied."""
    leaf = next(leaves)
    if isinstance(leaf.argument, ConstArg):
        trees.mapped(value, pinned)
        return trees.Fixed(leaf.value)
    if not isinstance(group := leaf.argument, GroupArg):
        return value
    if isinstance(value, tuple):
        items = [settled(item, leaves, guards) for item in value]
        return trees.with_children(value, items) if trees.children(value) is not None else value
    is_taken_apart = trees.children(value) is not None
    names = group.names if is_taken_apart else ()
    kept = value if isinstance(value, DeviceResource) else copy.copy(value)
    if kept is not value and not is_taken_apart:  # a method's `self`, as it is at this moment
        guards += [Guard(ATTRIBUTE_GUARD, value, x, getattr(value, x)) for x in group.names]
    for name in names:
        object.__setattr__(kept, name, settled(getattr(value, name), leaves, guards))
    for item in group.items[len(names) :]:
        _skip(item, leaves)
    return kept


def _skip(argument: Any, leaves: Iterator[Leaf]) -> None:
    next(leaves)
    for item in argument.items if isinstance(argument, GroupArg) else ():
        _skip(item, leaves)


def refuse_hidden_stand_ins(root: object) -> None:
    """A kernel is compiled from what it captures, and that must be real."""
    seen, pending = set[int](), [] if type(root) is Symbol else [root]
    while pending and len(seen) < _MAX_SEARCHED:
        thing = pending.pop()
        if is_symbol(thing):
            raise NeedsPlainNumbers
        if isinstance(thing, Traced):
            problem = "a kernel cannot capture an op's array, or get it inside a plain object"
            raise LaunchError(problem, "pass it as an argument, or in a tuple or a dataclass")
        if id(thing) in seen or isinstance(thing, (type, ModuleType)):
            continue
        seen.add(id(thing))
        if isinstance(thing, FunctionType):
            pending += [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
        elif not is_in_runtime(type(thing)):
            pending += gc.get_referents(thing)
