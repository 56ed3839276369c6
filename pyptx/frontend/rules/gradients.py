"""Rules for `px.grad` and its kin, inside a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pyptx.errors import CompileError, counted
from pyptx.frontend.core import array_values
from pyptx.frontend.core.aggregates import leaves, reachable, rebuild, require_data
from pyptx.frontend.core.context import Context, Unreachable
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.state import State
from pyptx.frontend.core.values import (
    Box,
    Const,
    Number,
    Tuple,
    Value,
    View,
    constant_choice,
    constant_int,
    describe,
    is_none,
    stamp,
)
from pyptx.frontend.rules import derived
from pyptx.frontend.rules.numpy import elementwise, operands
from pyptx.frontend.semantics import structs
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.analysis.effects import changing_arrays, origins_of
from pyptx.ir.builder import constant
from pyptx.ir.gradients import marks
from pyptx.ir.types import F32, PTR, U32
from pyptx.lang import gradients, internal

Leaves = list[ir.Value]


def _read(cx: Context, value: Value) -> Value:
    """A copy, in which arrays are small arrays and all numbers are run-time ones."""
    if isinstance(value, View) and not value.shape:
        return structs.as_number(cx, value)
    if array_values.is_any_array(value):
        return operands.copy(cx, value)
    if isinstance(value, Tuple):
        return replace(value, items=tuple(_read(cx, x) for x in value.items))
    return rebuild(cx.state, value, lambda x: x, lambda x: structs.as_run_time_data(cx, x))


def _data(cx: Context, value: Value, what: str) -> Value:
    require_data(cx, value := _read(cx, value), what)
    return value


def _floats(cx: Context, value: Value) -> Leaves:
    return [x for x in leaves(cx.state, value) if x.type.is_float]


def _with_floats(cx: Context, model: Value, floats: Sequence[ir.Value]) -> Value:
    """A derivative of `model`. Its integers are zeros."""
    given = iter(floats)
    return rebuild(
        cx.state,
        model,
        lambda x: cx.b.convert(next(given), x.type) if x.type.is_float else constant(0, x.type),
    )


def _outline(cx: Context, value: Value) -> object:
    """All of its structure, but for the types of its numbers."""
    if array_values.is_small(value):
        return array_values.shape_of(value)
    items = cx.items(value) if isinstance(value, Box) else getattr(value, "items", None)
    return [_outline(cx, x) for x in items] if items is not None else len(leaves(cx.state, value))


def _derivative_of(cx: Context, model: Value, given: Value, what: str) -> Leaves:
    """One that the user gave. It has a float for each of the model's."""
    given = _data(cx, given, what)
    if _outline(cx, given) != _outline(cx, model):
        problem = f"{what} is {describe(given)}, which does not match {describe(model)}"
        raise CompileError(problem, "give it the same structure and shapes")
    pairs = zip(leaves(cx.state, model), leaves(cx.state, given), strict=True)
    types = {x: F32 if x.type.is_narrow_float else x.type for x in leaves(cx.state, model)}
    return [cx.b.convert(y, types[x]) for x, y in pairs if x.type.is_float]


class _Call(NamedTuple):
    """Of a function, compiled into a region of its own."""

    region: ir.Region
    level: int
    inputs: Leaves
    result: Value  # a model, whose leaves the region returns


def _compile_call(
    cx: Context, primals: Sequence[Value], call: Callable[[list[Value]], Value]
) -> _Call:
    def own(x: ir.Value) -> ir.Value:
        """The function may also capture the same number, and that is not differentiated."""
        return cx.b.emit(ops.CONVERT, [x], [x.type]).result if x.type.is_float else x

    args = [rebuild(cx.state, x, own) for x in primals]
    inputs = [x for arg in args for x in _floats(cx, arg)]
    outer, state, born = cx.b.region, cx.state.copy(), stamp()
    halts, region = len(cx.function.halts), ir.Region()
    cx.b.region = region
    try:
        with cx.differentiating(cx.nesting.derivatives + 1, (*cx.nesting.levels, born)):
            result = _data(cx, call(args), "the result of a function that is differentiated")
    except Unreachable:
        _insert(cx, outer, region)
        raise
    cx.b.emit(ops.RETURN, leaves(cx.state, result))
    for box, contents in cx.state.heap.items():
        if (
            box.born < born
            and state.heap.get(box) is not contents
            and box not in _boxes(state, args)
        ):
            problem = "a function that is differentiated cannot change an object from outside it"
            raise CompileError(problem, "return the new value, or make the object inside")
    del cx.function.halts[halts:]
    cx.b.region, cx.state = outer, state
    return _Call(region, born, inputs, result)


def _boxes(state: State, values: list[Value]) -> list[Value]:
    return [x for x in reachable(state, values) if isinstance(x, Box)]


def _insert(cx: Context, outer: ir.Region, region: ir.Region) -> None:
    if not cx.nesting.derivatives:
        derived.finish(cx, region)
    outer.ops += region.ops


def _results_of(cx: Context, call: _Call, made: ir.Region) -> tuple[Value, Leaves]:
    """The function's result, and the derivatives that follow it."""
    returned = iter(made.ops.pop().args)
    cx.function.halts += [op for op in made.walk() if op.spec is ops.RETURN]
    _insert(cx, cx.b.region, made)
    return rebuild(cx.state, call.result, lambda _: next(returned)), list(returned)


def _go_back(
    cx: Context, call: _Call, primals: Sequence[Value], seeds: Leaves
) -> tuple[Value, Tuple, ir.Region]:
    """`seeds` are for the first of the result's floats."""
    from pyptx.ir.gradients import reverse

    given = iter(seeds)
    every = [next(given, None) if x.type.is_float else None for x in leaves(cx.state, call.result)]
    made = reverse.pull_back(derived.task_for(cx, call.region, call.level, call.inputs), every)
    result, floats = _results_of(cx, call, made)
    found = _with_floats(cx, Tuple(tuple(primals)), floats)
    assert isinstance(found, Tuple)
    return result, found, made


@rule(gradients.differentiate)
def _differentiate(
    cx: Context,
    function: Value,
    argnums: Value,
    has_aux: Value,
    with_value: Const,
    /,
    *args: Value,
    **named: Value,
) -> Value:
    items = structs.sequence_items(cx, argnums)
    places = [constant_int(x, "`argnums`") for x in ((argnums,) if items is None else items)]
    if not all(-len(args) <= x < len(args) for x in places) or len(
        {x % len(args) for x in places}
    ) < len(places):
        problem = f"`argnums` cannot be {places}, for {counted(len(args), 'positional argument')}"
        raise CompileError(problem, "name each argument once, counting from 0")
    primals = [_data(cx, args[place], "a gradient") for place in places]
    if lacking := next((x for x in primals if not _floats(cx, x)), None):
        raise CompileError(f"there is no gradient by {describe(lacking)}", "pass a float")

    def call(own: list[Value]) -> Value:
        given = list(args)
        for place, arg in zip(places, own, strict=True):
            given[place] = arg
        return cx.call(function, given, named)

    compiled = _compile_call(cx, primals, call)
    loss = compiled.result
    if is_pair := constant_choice(has_aux, "`has_aux`", (False, True)):
        if not (isinstance(loss, Tuple) and len(loss.items) == 2):
            raise CompileError(
                f"with `has_aux`, the result cannot be {describe(loss)}", "return a pair"
            )
        loss = loss.items[0]
    if not (isinstance(loss, Number) and loss.type.is_float):
        hint = "return one float, or use px.vjp or px.jvp"
        raise CompileError(f"there is no gradient of {describe(loss)}", hint)
    one = constant(1, F32 if loss.type.is_narrow_float else loss.type)
    result, found, _ = _go_back(cx, compiled, primals, [one])
    gradient = found.items[0] if items is None else found
    if with_value.value:
        return Tuple((result, gradient))
    return Tuple((gradient, result.items[1])) if is_pair and isinstance(result, Tuple) else gradient


@rule(gradients.call_and_keep)
def _call_and_keep(cx: Context, function: Value, primals: Tuple) -> Value:
    kept, args = (_data(cx, primals, "px.vjp") for _ in range(2))
    assert isinstance(args, Tuple)
    as_now = rebuild(cx.state, function, lambda x: x, stand_ins={})
    return Tuple((cx.call(function, list(args.items), {}), as_now, kept))


@rule(gradients.pull_back)
def _pull_back(cx: Context, function: Value, primals: Tuple, gradient: Value, /) -> Value:
    compiled = _compile_call(cx, primals.items, lambda args: cx.call(function, args, {}))
    seeds = _derivative_of(cx, compiled.result, gradient, "this gradient")
    _, found, made = _go_back(cx, compiled, primals.items, seeds)
    cx.kernel.pullbacks.append(made)
    return found


def refuse_stale_loads(cx: Context, module: ir.Module) -> None:
    """A pullback runs its function again, maybe much later."""
    for region in cx.kernel.pullbacks:
        origins, changing = origins_of(module), changing_arrays(module)
        inside = set(region.walk())
        for load in (op for op in inside if op.spec is ops.LOAD):
            for origin in origins(load.args[0]):
                is_buffer = isinstance(origin, ir.Op) and origin.spec is not ops.CONSTANT
                if origin in changing or (is_buffer and origin not in inside):
                    problem = "a function in px.vjp cannot read an array that the kernel writes"
                    raise CompileError(problem, "read the numbers first, or use px.grad", load.span)


@rule(gradients.jvp)
def _jvp(cx: Context, function: Value, primals: Value, tangents: Value) -> Value:
    from pyptx.ir.gradients import forward

    given = [structs.sequence_items(cx, x) for x in (primals, tangents)]
    if given[0] is None or given[1] is None or len(given[0]) != len(given[1]):
        problem = "px.jvp needs two tuples of one length"
        raise CompileError(problem, "write px.jvp(f, (x, y), (dx, dy))")
    args = [_data(cx, x, "px.jvp") for x in given[0]]
    pairs = zip(args, given[1], strict=True)
    seeds = [x for pair in pairs for x in _derivative_of(cx, *pair, "a tangent")]
    call = _compile_call(cx, args, lambda own: cx.call(function, own, {}))
    made = forward.push_forward(derived.task_for(cx, call.region, call.level, call.inputs), seeds)
    result, floats = _results_of(cx, call, made)
    return Tuple((result, _with_floats(cx, result, floats)))


def _carry(cx: Context, level: int | None, value: ir.Value, *carriers: ir.Value) -> ir.Value:
    if not value.type.is_float:
        return value
    return cx.b.emit(marks.CARRY, [value, *carriers], [value.type], level=level).result


@rule(gradients.stop_gradient)
def _stop_gradient(cx: Context, value: Value) -> Value:
    def stopped(leaf: ir.Value) -> ir.Value:
        if not cx.nesting.derivatives:
            return leaf
        if leaf.type is PTR:
            return cx.b.emit(ops.CONVERT, [leaf], [PTR], stopped=True).result
        return _carry(cx, None, leaf)

    if array_values.is_tile(value):
        return elementwise.call(cx, gradients.stop_gradient, value)
    if isinstance(value, Tuple):
        return replace(value, items=tuple(_stop_gradient(cx, x) for x in value.items))
    return rebuild(cx.state, value, stopped)


@rule(gradients.call_checkpointed)
def _call_checkpointed(cx: Context, function: Value, /, *args: Value, **named: Value) -> Value:
    return cx.call(function, list(args), named)


@rule(gradients.call_with_rule)
def _call_with_rule(cx: Context, function: Const, rule: Value, primals: Tuple) -> Value:
    """The rule's tangents are zeros that carry the arguments' derivatives.

    It is linear in them, so differentiating it gives the rule itself, or in reverse its transpose.
    """
    name, (*outer, level) = function.value.__name__, cx.nesting.levels
    if is_none(rule):
        raise CompileError(f"`{name}` has no rule yet", f"give it one with @{name}.defjvp")
    args = [x if _is_setting(x) else _read(cx, x) for x in primals.items]
    values = [rebuild(cx.state, x, lambda y: _carry(cx, level, y)) for x in args]
    tangents = [
        _with_floats(cx, x, [_carry(cx, level, constant(0, y.type), y) for y in _floats(cx, x)])
        for x in args
    ]
    with cx.differentiating(cx.nesting.derivatives, tuple(outer)):
        pair = cx.call(rule, [Tuple(tuple(values)), Tuple(tuple(tangents))], {})
    if not (isinstance(pair, Tuple) and len(pair.items) == 2):
        problem = f"the rule of `{name}` gives {describe(pair)}"
        raise CompileError(problem, "return the result and its tangent")
    result = _data(cx, pair.items[0], "a function with a rule")
    slopes = iter(_derivative_of(cx, result, pair.items[1], f"the tangent of `{name}`"))
    return rebuild(
        cx.state, result, lambda x: _carry(cx, level, x, x, next(slopes)) if x.type.is_float else x
    )


def _is_setting(value: Value) -> bool:
    """Such as a count or a function, which may have to stay a constant."""
    return isinstance(value, Const) and not isinstance(value.value, (float, complex))


@rule(internal.linear_sum)
def _linear_sum(cx: Context, group: Const, value: Value) -> Value:
    (term,) = leaves(cx.state, _read(cx, value))
    if group.value == "block":
        return Number(cx.b.value(marks.BLOCK_SUM, [term], term.type))
    return Number(cx.b.value(marks.WARP_SUM, [constant(U32.max, U32), term], term.type))


rule(internal.is_differentiated)(lambda cx: Const(cx.nesting.derivatives > 0))
