"""Real calls, for recursion and for `@px.func(inline=False)`.

Whether a function needs one, or cannot have one, may only show halfway through it. The
compilation then starts again with that decision made.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NoReturn

from pyptx.errors import CompileError
from pyptx.frontend.core import failures, flow, promotion
from pyptx.frontend.core.aggregates import leaves, reachable, rebuild, shape_of
from pyptx.frontend.core.context import Context, RecordingBuilder, Restart, Unreachable
from pyptx.frontend.core.merging import ALIASED
from pyptx.frontend.core.records import OpenFunction, Outline
from pyptx.frontend.core.state import State
from pyptx.frontend.core.values import Box, Closure, Contents, Tuple, Value, View, stamp
from pyptx.frontend.semantics import inlining
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL, I64, PTR, U64
from pyptx.lang.compile_time import ConstAnnotation

_MAX_INLINE_RECURSION = 48  # levels; deeper recursion on constants is left to run time
_MAX_INLINE_RECURSIVE_CALLS = 2000
_MAX_PASSES = 12
_HIDDEN = {"log": PTR, "kernel": U64, "stack": I64}
_COPIED = (
    "a recursive function gets a copy of this object, so it cannot change it"
    "\nreturn the new value instead, or keep it in an array"
)


def wants_call(cx: Context, callee: Closure, bound: dict[str, Value]) -> bool:
    node = callee.code.definition.node
    asks_for_it = callee.no_inline and not cx.nesting.derivatives and not cx.signature.rays
    if node in cx.decisions.real_calls or callee.code.is_library:
        return cx.decisions.real_calls.get(node, asks_for_it)
    alike = [x for x in cx.frames if x.code.definition.node is node]
    if earlier := [x.call for x in alike if x.levels == cx.nesting.levels]:
        cx.budget.recursive_inlines += 1
        key = _exact_key(cx, Tuple((callee, *bound.values())))
        if (
            len(earlier) > _MAX_INLINE_RECURSION
            or cx.budget.recursive_inlines > _MAX_INLINE_RECURSIVE_CALLS
            or any(_exact_key(cx, call) == key for call in earlier[-2:])
        ):
            if cx.signature.rays:
                raise recursion_in_rays(f"{callee.code.name}()")
            _restart(cx, node, real_call=True)
    return asks_for_it


def recursion_in_rays(what: str) -> CompileError:
    hint = "use a loop, or trace again from a closest-hit or miss function"
    return CompileError(f"in a raygen function and its programs, {what} cannot call itself", hint)


def _restart(cx: Context, node: ast.AST, real_call: bool) -> NoReturn:
    cx.decisions.real_calls[node] = real_call
    raise Restart


def _exact_key(cx: Context, call: Value) -> Hashable:
    known = [getattr(leaf, "value", None) for leaf in leaves(cx.state, call)]
    return shape_of(cx.state, call), tuple(known)


def call(cx: Context, callee: Closure, bound: dict[str, Value]) -> Value:
    node = callee.code.definition.node
    must = node in cx.decisions.real_calls
    values = [
        at_run_time(x)
        if must and not isinstance(callee.annotations.get(name), ConstAnnotation)
        else x
        for name, x in bound.items()
    ]
    package = Tuple((callee, *values))
    key = (id(callee.code.function), shape_of(cx.state, package))
    if key not in cx.kernel.outlines:
        try:
            _build(cx, key, package, list(bound), must)
        except CompileError:
            cx.kernel.outlines.pop(key, None)
            if must:
                raise
            _restart(cx, node, real_call=False)  # inlining may work, or explain why not
    return emit_call(cx, cx.kernel.outlines[key], package)


def at_run_time(value: Value) -> Value:
    if isinstance(value, Tuple):
        return replace(value, items=tuple(map(at_run_time, value.items)))
    return promotion.at_run_time(value)


def emit_call(cx: Context, outline: Outline, package: Value) -> Value:
    b = cx.b
    if cx.function.code.options:
        cx.function.hidden["stack"] = b.value(ops.STACK_POINTER, [], I64)
    if outline.is_open:
        outline.recurses = cx.kernel.needs_stack = True
        used = b.apply(ops.SUB, cx.function.hidden["stack"], b.value(ops.STACK_POINTER, [], I64))
        limit = cx.target.stack_bytes
        failures.check(
            cx, b.apply(ops.LT, used, limit), [f"recursion needs more than {limit} bytes of stack"]
        )
    if outline.result is None:
        flow.dead_end(cx)
    args = [*leaves(cx.state, package), *(cx.function.hidden[name] for name in _HIDDEN)]
    types = [leaf.type for leaf in leaves(cx.state, outline.result)]
    if outline.can_fail:
        types.append(BOOL)
    op = b.emit(ops.CALL, args, types, function=outline.function)
    if outline.can_fail:
        flow.when(cx, op.results[-1], lambda: failures.halt(cx))
    results = iter(op.results)
    is_shared = _has_locked_box(cx.state, outline.result)
    for box in reachable(cx.state, [package]) if is_shared else ():
        if isinstance(box, Box) and box.names:
            cx.state.heap[box] = Contents(cx.items(box), cx.state.read(box).lock or ALIASED)
    return rebuild(
        cx.state, outline.result, lambda _: next(results), lock=ALIASED if is_shared else None
    )


def _has_locked_box(state: State, value: Value) -> bool:
    return any(isinstance(x, Box) and state.read(x).lock for x in reachable(state, [value]))


def _build(cx: Context, key: Hashable, package: Tuple, names: list[str], must: bool) -> None:
    """Compile the callee, again and again until the type of its result stops changing."""
    callee = package.items[0]
    assert isinstance(callee, Closure)
    outline = cx.kernel.outlines[key] = Outline(ir.Function(callee.code.name))
    finished = dict(cx.kernel.outlines)
    for _ in range(_MAX_PASSES):
        cx.kernel.outlines, assumed = dict(finished), outline.result
        outline.result = _compile_once(cx, outline, package, names)
        if outline.result is None:
            hint = "give it a base case that returns without recursing"
            raise CompileError(f"{callee.code.name}() can never return", hint)
        if not outline.recurses or (
            assumed and shape_of(cx.state, assumed) == shape_of(cx.state, outline.result)
        ):
            break
    else:
        hint = "annotate the type of its result"
        raise CompileError(f"the type that {callee.code.name}() returns keeps changing", hint)
    outline.is_open = False
    for op in outline.function.body.walk():
        waits = (
            op.spec.effect in (ops.Effect.ORDER, ops.Effect.COLLECTIVE)
            and "private" not in op.attrs
        )
        if op.spec is ops.SHARED and must and op.attrs["buffer"] not in cx.kernel.buffers.values():
            raise CompileError(
                "a recursive function cannot call px.shared", "pass the array in", op.span
            )
        if not must and (
            waits or op.spec is ops.SHARED or _has_locked_box(cx.state, outline.result)
        ):
            _restart(cx, callee.code.definition.node, real_call=False)


@contextmanager
def inside(
    cx: Context, function: ir.Function, package: Tuple, hidden: Iterable[str], lock: str
) -> Iterator[tuple[Closure, list[Value]]]:
    """Emit into `function`, whose parameters stand for the callee and arguments in `package`."""
    function.body = ir.Region()

    def parameter(model: ir.Value) -> ir.Value:
        function.body.params.append(ir.Value(model.type))
        return function.body.params[-1]

    copy = rebuild(cx.state, package, parameter, lock=lock)
    assert isinstance(copy, Tuple)
    callee, *args = copy.items
    assert isinstance(callee, Closure)
    opened = OpenFunction(function, {name: parameter(ir.Value(_HIDDEN[name])) for name in hidden})
    saved, span = (cx.function, cx.b, cx.state), cx.b.span
    cx.function, cx.b, cx.state = opened, RecordingBuilder(function.body), State({}, {})
    cx.b.span = span
    try:
        with suppress(Unreachable), cx.differentiating(0, ()):
            yield callee, args
    finally:
        cx.function, cx.b, cx.state = saved


def _compile_once(cx: Context, outline: Outline, package: Tuple, names: list[str]) -> Value | None:
    born, model = stamp(), None
    with inside(cx, outline.function, package, _HIDDEN, _COPIED) as (callee, args):
        result = inlining.expand(cx, callee, dict(zip(names, args, strict=True)))
        model = finish(cx, outline, at_run_time(result) if outline.recurses else result, born)
    return model


def finish(cx: Context, outline: Outline, result: Value, born: int) -> Value:
    if any(isinstance(x, View) and x.born > born for x in reachable(cx.state, [result])):
        raise CompileError(
            "a recursive function cannot return its own px.local array", "pass the array in"
        )
    values = leaves(cx.state, result)
    outline.can_fail = bool(cx.function.halts) or outline.recurses
    returned = cx.b.emit(
        ops.RETURN, [*values, constant(False, BOOL)] if outline.can_fail else values
    )
    outline.function.results = [value.type for value in returned.args]
    for halt in cx.function.halts:
        halt.args = [*(constant(0, value.type) for value in values), constant(True, BOOL)]
    return rebuild(
        cx.state,
        result,
        lambda x: ir.Value(x.type),
        lock=ALIASED if _has_locked_box(cx.state, result) else None,
    )
