"""Raygen functions on any device: what their programs may do, and tracing without OptiX."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from pyptx.abi.signature import Rays
from pyptx.errors import CompileError
from pyptx.frontend.core import failures, flow, promotion
from pyptx.frontend.core.aggregates import leaves, rebuild, shape_of
from pyptx.frontend.core.context import Context, Restart, Unreachable
from pyptx.frontend.core.records import Outline
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import Const, Number, Tuple, Value, is_none, stamp
from pyptx.frontend.rules.rays import functions, optix, payloads
from pyptx.frontend.semantics import coordinates, outlining
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, I64, U32
from pyptx.lang import rays

_OF_A_BLOCK = {
    **dict.fromkeys((ops.SHARED, ops.DYNAMIC_SHARED), "shared memory or block operations"),
    **dict.fromkeys((ops.BARRIER, ops.BARRIER_COUNT, ops.CLUSTER_BARRIER), "barriers"),
    **dict.fromkeys(
        (ops.SHUFFLE, ops.BALLOT, ops.MATCH, ops.WARP_SYNC, ops.ACTIVE_MASK), "warp operations"
    ),
    ops.LAUNCH: "launches",
    ops.EXTERN: "px.extern code or px.malloc",
}


def _launch(cx: Context, what: str) -> Rays:
    if cx.signature.rays is None:
        hint = "mark the kernel @rt.raygen; other kernels have scene.closest and scene.occluded"
        raise CompileError(f"{what} works only in a raygen function and its programs", hint)
    return cx.signature.rays


def begin(cx: Context) -> None:
    """OptiX runs just the threads that were asked for. Elsewhere, the others end here."""
    coordinates.refuse_in_batch(cx, "a raygen function")
    cx.nesting.role, cx.kernel.uses_log = rays.RAYGEN, True
    if _launch(cx, "this").uses_optix:
        return

    def end() -> None:
        cx.b.emit(ops.RETURN)
        raise Unreachable

    for axis in "xyz":
        index, extent = (coordinates.register(cx, f"{x}.{axis}") for x in ("block_idx", "grid_dim"))
        flow.when(cx, cx.b.apply(ops.LE, extent, index), end)


def end(cx: Context, module: ir.Module) -> None:
    if _launch(cx, "this").uses_optix:
        optix.link(cx, module)
    # This is refused on every device, so that what runs on a laptop also runs through OptiX.
    for op in module.walk():
        what = "tiles" if op.spec in tiles.ALL else _OF_A_BLOCK.get(op.spec)
        if what:
            hint = "each ray has a thread to itself; do this in an ordinary kernel"
            raise CompileError(
                f"a raygen function and its programs cannot use {what}", hint, op.span
            )


rule(rays.is_raygen)(lambda cx: Const(cx.signature.rays is not None))
rule(rays.uses_optix)(lambda cx: Const(bool(cx.signature.rays and cx.signature.rays.uses_optix)))


@rule(rays.arguments)
def _arguments(cx: Context) -> Value:
    _launch(cx, "rt.arguments()")
    return cx.function.arguments.items[0]


@contextmanager
def _as_role(cx: Context, role: str) -> Iterator[None]:
    nesting, before = cx.nesting, cx.nesting.role
    nesting.role = role
    try:
        yield
    finally:
        nesting.role = before


@rule(rays.running_as, takes_optionals=True)
def _running_as(cx: Context, role: Const, function: Value, args: Tuple) -> Value:
    with _as_role(cx, role.value):
        return cx.call(function, list(args.items), {})


def _require_right_to_trace(cx: Context, what: str = "trace rays") -> None:
    if cx.signature.rays and cx.nesting.role not in rays.MAY_TRACE:
        hint = "do it in a raygen, closest-hit or miss function"
        if cx.nesting.role == rays.DIRECT:
            hint = "make its table with rt.callables(..., continuation=True)"
        raise CompileError(f"{cx.nesting.role} cannot {what}", hint)


@rule(rays.optix_trace)
def _optix_trace(cx: Context, ray: Tuple, has_instances: Const, **rest: Tuple) -> Value:
    _require_right_to_trace(cx)
    return optix.trace(cx, ray, has_instances.value, **rest)


@rule(rays.descend)
def _descend(cx: Context, function: Const, query: Value, numbers: Tuple) -> Value:
    _require_right_to_trace(cx)
    most, nesting = _launch(cx, "scene.trace").max_depth, cx.nesting
    above = nesting.trace_depth or constant(0, I32)
    failures.check(cx, cx.b.apply(ops.LT, above, most), [optix.too_deep(most)])
    depth = cx.b.apply(ops.ADD, above, 1)
    key = function.value, shape_of(cx.state, Tuple((query, numbers)))
    if function.value in cx.decisions.recursive_traces:
        return _call(cx, function, query, numbers, depth, result=numbers)
    # WebGPU has no recursion, so there a trace is inlined unless it comes back to itself.
    if key in nesting.traces or (nesting.traces and cx.target.kind != "webgpu"):
        cx.decisions.recursive_traces.add(function.value)
        raise Restart
    before = nesting.traces, nesting.trace_depth
    nesting.traces, nesting.trace_depth = (*nesting.traces, key), depth
    try:
        with functions.fresh_frames(cx):
            return cx.call(function, [payloads.sealed(cx, query), numbers], {})
    finally:
        nesting.traces, nesting.trace_depth = before


@rule(rays.share)
def _share(cx: Context, function: Const, query: Value, numbers: Tuple) -> Value:
    if cx.decisions.recursive_traces:
        return _call(cx, function, query, numbers, constant(0, I32))
    return cx.call(function, [query, numbers], {})


def _call(
    cx: Context,
    function: Const,
    query: Value,
    numbers: Tuple,
    depth: ir.Value,
    result: Value | None = None,
) -> Value:
    """A function that may call itself needs a model of its `result`."""
    parcel = functions.Parcel(cx, query)
    key: Hashable = function.value, parcel.key, shape_of(cx.state, numbers)
    if key not in cx.kernel.outlines:
        outline = cx.kernel.outlines[key] = Outline(ir.Function("trace"), result)
        with functions.inside(cx, outline.function, rays.RAYGEN):
            received = functions.add_parameters(cx, parcel.types)
            given = rebuild(cx.state, numbers, lambda x: functions.add_parameters(cx, [x.type])[0])
            (cx.nesting.trace_depth,) = functions.add_parameters(cx, [I32])
            functions.add_log(cx)
            (cx.function.hidden["stack"],) = functions.add_parameters(cx, [I64])
            found = cx.call(function, [parcel.opened(cx, received), given], {})
            outline.result = outlining.finish(cx, outline, found, stamp())
        outline.is_open = False
    values = [*cx.function.own_parameters, *parcel.sent, *leaves(cx.state, numbers), depth]
    return outlining.emit_call(cx, cx.kernel.outlines[key], Tuple(tuple(map(Number, values))))


@rule(rays.call_table)
def _call_table(
    cx: Context, function: Value, index: Value, count: Const, role: Const, args: Value
) -> Value:
    b, place = cx.b, promotion.to_int(cx, index, "the index of a callable")
    is_inside = b.apply(ops.AND, b.apply(ops.LE, 0, place), b.apply(ops.LT, place, count.value))
    failures.check(cx, is_inside, [f"a table of {count.value} callables has no number ", index])
    if role.value == rays.CONTINUATION:
        _require_right_to_trace(cx, "call a continuation callable")
    launch, is_ending = cx.signature.rays, cx.nesting.role == rays.EXCEPTION
    if launch and launch.uses_optix and not is_ending:
        return optix.call(cx, function, b.convert(place, U32), count.value, role.value, args)
    with _as_role(cx, rays.EXCEPTION if is_ending else role.value):
        given = [Number(b.convert(place, U32)), payloads.sealed(cx, args)]
        return cx.call(function, given, {})


@rule(rays.throw)
def _throw(cx: Context, value: Value) -> None:
    launch, what = _launch(cx, "rt.throw"), "what rt.throw is given"
    layout, numbers = payloads.split(cx, value, what)
    payloads.require_only_numbers(cx, layout, what)
    words, handler = payloads.detail_words(cx, numbers, what), cx.function.arguments.items[-1]
    if cx.nesting.role == rays.EXCEPTION:
        raise CompileError(f"{rays.EXCEPTION} cannot throw", "use `assert`")
    if is_none(handler):
        parts: list[Value | str] = ["rt.throw(", value, ") has no `exception=` function to go to"]
        cx.language.fail(cx, failures.text(parts))
    if launch.uses_optix:
        optix.throw(cx, layout, words)
    with _as_role(cx, rays.EXCEPTION), functions.fresh_frames(cx):
        cx.call(handler, [payloads.join(cx, layout, numbers.items)], {})
    failures.halt(cx)
