"""Expands a call of a Python function in place."""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import FunctionType
from typing import Any

from pyptx.errors import CompileError, locate
from pyptx.frontend import binding, expressions, flow, generators, names, outlining, statements
from pyptx.frontend.aggregates import reachable
from pyptx.frontend.context import MAX_CALL_DEPTH, Code, Consumer, Context, Frame, Label, State
from pyptx.frontend.origins import is_builtin_to_pyptx
from pyptx.frontend.scope import scope_of
from pyptx.frontend.source import find_definition
from pyptx.frontend.values import UNSET, Box, Cell, Closure, Contents, Tuple, Value, stamp
from pyptx.lang.compile_time import NO_INLINE


def code_of(function: FunctionType) -> Code:
    definition = find_definition(function)
    return Code(definition, scope_of(definition.node), function, is_builtin_to_pyptx(function))


def new_cell(value: Value = UNSET) -> Box:
    return Box(Cell, (), Contents((value,)))


def call_function(
    cx: Context, function: FunctionType, args: list[Value], keywords: dict[str, Value]
) -> Value:
    bound = binding.bind_function(cx, function, args, keywords, function.__name__)
    code = code_of(function)
    is_annotated = not code.is_library and function.__annotations__
    wanted = [
        name for name in (*bound, "return") if is_annotated and name in function.__annotations__
    ]
    annotations = {name: cx.dependencies.read("annotation", function, name) for name in wanted}
    return _call(cx, Closure(code, {}, {}, annotations, hasattr(function, NO_INLINE)), bound)


def call_closure(
    cx: Context, closure: Closure, args: list[Value], keywords: dict[str, Value]
) -> Value:
    parameters = binding.parameters_in(closure.code.definition.node)
    return _call(
        cx,
        closure,
        binding.bind(parameters, args, keywords, closure.defaults.get, closure.code.name),
    )


def _call(cx: Context, callee: Closure, bound: dict[str, Value]) -> Value:
    for name in (
        binding.parameters_in(callee.code.definition.node).names if callee.annotations else ()
    ):
        what = f"parameter `{name}` of {callee.code.name}()"
        bound[name] = binding.annotated(cx, bound[name], callee.annotations.get(name), what)
    if callee.code.scope.is_generator:
        return generators.make(callee, bound)
    if outlining.wants_call(cx, callee, bound):
        return outlining.call(cx, callee, bound)
    return expand(cx, callee, bound)


def make_closure(cx: Context, node: ast.FunctionDef | ast.Lambda) -> Closure:
    frame, scope, args = cx.frame, scope_of(node), node.args
    code = frame.code._replace(definition=frame.code.definition._replace(node=node), scope=scope)
    visible = frame.cells | frame.overlay
    cells = {name: visible[name] for name in sorted(scope.free) if name in visible}
    positional = [*args.posonlyargs, *args.args]
    pairs = [
        *zip(positional[len(positional) - len(args.defaults) :], args.defaults, strict=True),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    defaults = {arg.arg: expressions.evaluate(cx, value) for arg, value in pairs if value}
    written = {arg.arg: arg.annotation for arg in (*positional, *args.kwonlyargs)}
    written["return"] = getattr(node, "returns", None)
    annotations = {name: expressions.annotation(cx, x) for name, x in written.items() if x}
    return Closure(code, cells, defaults, annotations)


def expand(
    cx: Context,
    callee: Closure,
    bound: dict[str, Value],
    check_result: Callable[[Value], Value] | None = None,
    consumer: Consumer | None = None,
) -> Value:
    code, call_span = callee.code, cx.b.span
    _refuse_unusual(cx, code, consumer)
    cx.count_expansion()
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
    )
    variables, heap = cx.state.variables, cx.state.heap.copy()
    cx.state = State({}, cx.state.heap)
    cx.frames.append(frame)
    try:
        for name, value in bound.items():
            names.assign(cx, name, value)
        result = flow.block(cx, frame.returns, lambda: _body(cx), live=())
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


def _body(cx: Context) -> Value | None:
    body = cx.frame.code.definition.node.body
    if isinstance(body, list):
        statements.run(cx, body)
        return None
    return cx.frame.check_result(expressions.evaluate(cx, body))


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
