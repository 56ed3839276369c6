"""Iterators, which one loop uses up."""

from __future__ import annotations

from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    Box,
    Const,
    Contents,
    Iterator,
    Progress,
    Value,
    is_a,
    known_number,
)


def new_iterator(kind: str, *parts: Value, detail: object = None) -> Iterator:
    return Iterator(kind, (Box(Progress, (), Contents((Const(False),))), *parts), detail)


def note_named(cx: Context, iterator: Iterator) -> None:
    iterator.is_named |= not cx.frame.code.is_library


def use_up(cx: Context, iterator: Iterator) -> tuple[Value, ...]:
    """What `iterator` was made from. Only one loop may ask, as no place in it is kept."""
    progress, *parts = iterator.items
    assert isinstance(progress, Box)
    if known_number(cx.items(progress)[0]) is not False:
        raise CompileError(
            f"this {iterator.kind} may be used up already",
            "make a new one for each loop, or keep its items with tuple(...)",
        )
    if iterator.is_named:
        cx.write(progress, (Const(True),))
    return tuple(parts)


def as_generator(value: Value) -> Iterator | None:
    while is_a(value, "unroll"):
        value = value.items[0]
    return value if isinstance(value, Iterator) and value.kind == "generator" else None
