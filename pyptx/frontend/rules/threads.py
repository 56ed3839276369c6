"""Rules for where a thread is, and for what threads do together."""

from __future__ import annotations

from typing import Any

from pyptx.errors import CompileError
from pyptx.frontend.core import promotion
from pyptx.frontend.core.aggregates import leaves, rebuild, require_data, zero_like
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import Number, Value, constant_choice, is_none
from pyptx.frontend.semantics import operators, structs
from pyptx.frontend.semantics.coordinates import register
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL, I32, I64, PTR, U8, U32, U64, UNSIGNED
from pyptx.lang import internal, threads, warp

SCOPES = ("block", "cluster", "device", "system")


def _mask(cx: Context, mask: Value) -> ir.Value:
    return constant(U32.max, U32) if is_none(mask) else _word(cx, mask, "`mask`")


def _is_explicit(cx: Context, mask: Value) -> bool:
    return cx.options.check and not is_none(mask)


def _word(cx: Context, value: Value, what: str) -> ir.Value:
    return cx.b.convert(promotion.to_int(cx, value, what), U32)


rule(threads.lane_id)(lambda cx: Number(register(cx, "lane"), weak=True))
rule(threads.clock)(lambda cx: Number(cx.b.value(ops.CLOCK, [], I64), weak=True))
rule(warp.active_mask)(lambda cx: Number(cx.b.value(ops.ACTIVE_MASK, [], U32)))


@rule(threads.sync_threads)
def _sync_threads(cx: Context) -> None:
    cx.b.emit(ops.BARRIER)


@rule(threads.sync_count)
def _sync_count(cx: Context, predicate: Value) -> Value:
    return Number(cx.b.value(ops.BARRIER_COUNT, [operators.truth(cx, predicate)], I32))


@rule(threads.sync_warp)
def _sync_warp(cx: Context, mask: Value) -> None:
    cx.b.emit(ops.WARP_SYNC, [_mask(cx, mask)], explicit=_is_explicit(cx, mask))


@rule(threads.fence)
def _fence(cx: Context, scope: Value) -> None:
    cx.b.emit(ops.FENCE, scope=constant_choice(scope, "`scope`", SCOPES))


@rule(threads.nanosleep)
def _nanosleep(cx: Context, nanoseconds: Value) -> None:
    cx.b.emit(ops.SLEEP, [_word(cx, nanoseconds, "the time")])


@rule(warp.ballot)
def _ballot(cx: Context, predicate: Value, mask: Value) -> Value:
    args = [_mask(cx, mask), operators.truth(cx, predicate)]
    return Number(cx.b.value(ops.BALLOT, args, U32, explicit=_is_explicit(cx, mask)))


def _data(cx: Context, value: Value, what: str) -> Value:
    """A copy of `value` in which every number is a run-time one."""
    value = rebuild(cx.state, value, lambda x: x, lambda c: structs.as_run_time_data(cx, c))
    require_data(cx, value, what)
    return value


def _bits(cx: Context, value: ir.Value) -> ir.Value:
    """`value` as a u32 or a u64."""
    word = value if value.type is BOOL else cx.b.bitcast(value, UNSIGNED[value.type.bits])
    return cx.b.convert(word, U64 if value.type.bits == 64 else U32)


@rule(warp.match)
def _match(cx: Context, value: Value, mask: Value) -> Value:
    lanes, result = _mask(cx, mask), None
    for leaf in leaves(cx.state, _data(cx, value, "px.warp.match")):
        same = cx.b.value(ops.MATCH, [lanes, _bits(cx, leaf)], U32, explicit=_is_explicit(cx, mask))
        result = cx.b.apply(ops.AND, result, same) if result else same
    if result is None:
        raise CompileError("px.warp.match needs at least one number", "pass a number")
    return Number(result)


@rule(internal.shuffle_words)
def _shuffle(cx: Context, mode: Any, value: Value, lane: Value, mask: Value) -> Value:
    lanes, source = _mask(cx, mask), _word(cx, lane, "a lane")
    # The library reads absent lanes where it drops the result.
    is_strict = cx.options.check and len(cx.frames) > 1 and not cx.frames[-2].code.is_library
    attrs = {"mode": mode.value, "explicit": _is_explicit(cx, mask), "strict": is_strict}
    data = _data(cx, value, "a warp operation")
    return rebuild(cx.state, data, lambda leaf: shuffled(cx, lanes, leaf, source, attrs))


def shuffled(
    cx: Context, lanes: ir.Value, value: ir.Value, source: ir.Value, attrs: dict[str, Any]
) -> ir.Value:
    b, type = cx.b, value.type
    if cx.nesting.derivatives and type.is_float:  # its bits would have no derivative
        return b.value(ops.SHUFFLE, [lanes, value, source], type, **attrs)

    def move(word: ir.Value) -> ir.Value:
        return b.value(ops.SHUFFLE, [lanes, b.convert(word, U32), source], U32, **attrs)

    bits = _bits(cx, value)
    moved = move(bits)
    if type.bits == 64:
        high = b.convert(move(b.apply(ops.SHR, bits, 32)), U64)
        moved = b.apply(ops.OR, b.convert(moved, U64), b.apply(ops.SHL, high, 32))
    if type is BOOL:
        return b.convert(moved, BOOL)
    return b.bitcast(b.convert(moved, UNSIGNED[type.bits]), type)


rule(internal.zero_like)(lambda cx, value: zero_like(cx.state, value))


def _slots(cx: Context, slot: Value, values: list[ir.Value]) -> list[ir.Value]:
    """Where each of `values` is stashed. All values with the same sizes use one buffer."""
    sizes, index = [value.type.size for value in values], promotion.to_int(cx, slot, "a slot")
    buffer = cx.kernel.buffers.setdefault(
        tuple(sizes), ir.Buffer(cx.target.warp_size * sum(sizes), 16)
    )
    base = cx.b.value(ops.SHARED, [], PTR, buffer=buffer)
    starts = [cx.b.offset(base, sum(sizes[:i]), cx.target.warp_size) for i in range(len(sizes))]
    return [
        cx.b.offset(start, index, size, small=True)
        for start, size in zip(starts, sizes, strict=True)
    ]


@rule(internal.stash)
def _stash(cx: Context, slot: Value, value: Value) -> None:
    values = leaves(cx.state, _data(cx, value, "a block operation"))
    for pointer, leaf in zip(_slots(cx, slot, values), values, strict=True):
        cx.b.emit(
            ops.STORE,
            [pointer, cx.b.convert(leaf, U8) if leaf.type is BOOL else leaf],
            align=leaf.type.size,
        )


@rule(internal.unstash)
def _unstash(cx: Context, slot: Value, model: Value) -> Value:
    model = _data(cx, model, "a block operation")
    pointers = iter(_slots(cx, slot, leaves(cx.state, model)))

    def load(leaf: ir.Value) -> ir.Value:
        type = U8 if leaf.type is BOOL else leaf.type
        return cx.b.convert(
            cx.b.value(ops.LOAD, [next(pointers)], type, align=type.size), leaf.type
        )

    return rebuild(cx.state, model, load)
