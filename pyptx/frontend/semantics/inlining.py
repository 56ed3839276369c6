"""Expands a call of a Python function in place."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from pyptx.errors import CompileError, locate
from pyptx.frontend.core import flow
from pyptx.frontend.core.aggregates import reachable
from pyptx.frontend.core.code import Code
from pyptx.frontend.core.context import MAX_CALL_DEPTH, Context
from pyptx.frontend.core.state import Consumer, Frame, Label, State
from pyptx.frontend.core.values import (
    Box,
    Closure,
    Contents,
    Tuple,
    Value,
    new_cell,
    stamp,
)
from pyptx.frontend.semantics import binding, names


def expand(
    cx: Context,
    callee: Closure,
    bound: dict[str, Value],
    check_result: Callable[[Value], Value] | None = None,
    consumer: Consumer | None = None,
) -> Value:
    code, call_span = callee.code, cx.b.span
    _refuse_unusual(cx, code, consumer)
    cx.budget.spend()
    born = stamp()
    cells = callee.cells | {name: new_cell() for name in sorted(code.scope.captured)}
    annotation: Any = None if consumer else callee.annotations.get("return")
    frame = Frame(
        code,
        cells,
        call_span,
        Tuple((callee, *bound.values())),
        check_result
        or (lambda x: binding.annotated(cx, x, annotation, f"the result of {code.name}()")),
        Label(),
        born,
        consumer,
        cx.nesting.levels,
    )
    variables, heap = cx.state.variables, cx.state.heap.copy()
    cx.state = State({}, cx.state.heap)
    cx.frames.append(frame)
    try:
        for name, value in bound.items():
            names.assign(cx, name, value)
        result = flow.block(cx, frame.returns, lambda: cx.language.run_body(cx), live=())
    except CompileError as error:
        locate(error, cx.span(code.definition.node))
        raise
    finally:
        cx.frames.pop()
        cx.b.span = call_span
    cx.state = State(variables, cx.state.heap)
    if len(cx.state.heap) > len(heap):
        _forget_unreachable(cx.state, heap, result, born)
    return result


def _refuse_unusual(cx: Context, code: Code, consumer: Consumer | None) -> None:
    node = code.definition.node
    if len(cx.frames) >= MAX_CALL_DEPTH:
        raise CompileError(
            f"calls nest more than {MAX_CALL_DEPTH} deep while compiling",
            "give the recursion a base case, or make its depth a run-time value",
        )
    if isinstance(node, ast.AsyncFunctionDef) or (code.scope.is_generator and not consumer):
        problem = "a kernel cannot be a generator, and cannot use coroutines"
        raise CompileError(problem, "write a plain function", code.definition.span(node, cx.b.span))


def _forget_unreachable(
    state: State, before: dict[Box, Contents], result: Value, born: int
) -> None:
    """Drop the call's own objects, which every later join would otherwise have to merge."""
    heap = state.heap
    changed = [box for box in heap if box.born < born and heap[box] is not before.get(box)]
    kept = {value for value in reachable(state, [result, *changed]) if isinstance(value, Box)}
    state.heap = {box: heap[box] for box in heap if box.born < born or box in kept}
