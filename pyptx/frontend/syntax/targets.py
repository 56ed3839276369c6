"""What can stand on the left of an assignment."""

from __future__ import annotations

import ast
from collections.abc import Callable

from pyptx.errors import CompileError, locate
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Value
from pyptx.frontend.semantics import attributes, names, repetition, structs, subscripts
from pyptx.frontend.syntax import dispatch

Bind = Callable[[Context, str, Value], None]


def assign(cx: Context, target: ast.expr, value: Value, bind: Bind | None = None) -> None:
    try:
        if isinstance(target, ast.Name):
            (bind or names.assign)(cx, target.id, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, item in _unpack(cx, target.elts, repetition.all_items(cx, value)):
                assign(cx, part, item, bind)
        else:
            accessors(cx, target)[1](value)
    except CompileError as error:
        locate(error, cx.span(target))
        raise


def _unpack(
    cx: Context, targets: list[ast.expr], items: list[Value]
) -> list[tuple[ast.expr, Value]]:
    star = next((i for i, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    spare = len(items) - len(targets)
    if spare < -1 or (star is None and spare):
        raise CompileError(
            f"cannot unpack {len(items)} values into {len(targets)} names",
            "give one name for each value",
        )
    if star is not None:
        end = star + spare + 1
        items = [*items[:star], structs.new_list(items[star:end]), *items[end:]]
    return [
        (t.value if isinstance(t, ast.Starred) else t, x)
        for t, x in zip(targets, items, strict=True)
    ]


def accessors(cx: Context, target: ast.expr) -> tuple[Callable[[], Value], Callable[[Value], None]]:
    """Evaluate a target's operands once. Returns how to read it and how to write it."""
    if isinstance(target, ast.Name):
        return lambda: dispatch.evaluate(cx, target), lambda x: names.assign(cx, target.id, x)
    assert isinstance(target, (ast.Attribute, ast.Subscript))
    owner = dispatch.reference(cx, target.value)
    if isinstance(target, ast.Attribute):
        name = names.mangled(cx, target.attr)
        return lambda: attributes.get(cx, owner, name), lambda x: attributes.put(cx, owner, name, x)
    index = dispatch.evaluate(cx, target.slice)
    return lambda: subscripts.get(cx, owner, index), lambda x: subscripts.put(cx, owner, index, x)
