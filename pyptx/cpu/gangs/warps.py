"""Warp operations, where a gang is a warp and all its live lanes are running."""

from __future__ import annotations

from collections.abc import Callable

from pyptx.cpu.gangs.values import LaneEmitter
from pyptx.ir import ops
from pyptx.ir.nodes import Op
from pyptx.ir.types import BOOL, I32

_SOURCE_LANES: dict[str, Callable[[int, int], int]] = {
    "idx": lambda lane, n: n,
    "up": lambda lane, n: lane - n,
    "down": lambda lane, n: lane + n,
    "bfly": lambda lane, n: lane ^ n,
}
_STEPS = {"up": "sub", "down": "add", "bfly": "xor"}


def _shuffle(e: LaneEmitter, op: Op) -> str:
    """A lane that asks for one which is not there gets its own value."""
    _, value, distance = op.args
    if e.flow[value].is_uniform:
        return e.held(value)
    wide, words, shape = e.wide(I32), e.vector(value), e.flow[distance]
    if e.flow[op.result].is_uniform:
        running, source = e.bits(e.mask), e.let(f"and i32 {e.held(distance)}, 31")
        is_there = e.let(f"trunc i32 {e.let(f'lshr i32 {running}, {source}')} to i1")
        source = e.let(f"select i1 {is_there}, i32 {source}, i32 {e.first_lane(running)}")
        return e.let(f"extractelement {wide} {words}, i32 {source}")
    if shape.is_fixed:
        step = _SOURCE_LANES[op.attrs["mode"]]
        offsets = enumerate(shape.offsets or [0] * e.size)
        wanted = [step(lane, (shape.low + offset) % e.size) for lane, offset in offsets]
        sources = e.numbers(I32, [x if 0 <= x < e.size else i for i, x in enumerate(wanted)])
        theirs = e.let(f"shufflevector {wide} {words}, {wide} poison, {sources}")
        flags = e.wide(BOOL)
        are_there = e.let(f"shufflevector {flags} {e.mask}, {flags} poison, {sources}")
    else:
        theirs, are_there = _from_any_lanes(e, op, words)
    return e.let(f"select {e.wide(BOOL)} {are_there}, {wide} {theirs}, {wide} {words}")


def _from_any_lanes(e: LaneEmitter, op: Op, words: str) -> tuple[str, str]:
    wide, flags = e.wide(I32), e.wide(BOOL)
    sources = e.let(f"and {wide} {e.vector(op.args[2])}, splat (i32 31)")
    if step := _STEPS.get(op.attrs["mode"]):
        sources = e.let(f"{step} {e.numbers(I32, range(e.size))}, {sources}")
    are_inside = e.let(f"icmp ult {wide} {sources}, splat (i32 32)")
    sources = e.let(f"and {wide} {sources}, splat (i32 31)")
    shifted = e.let(f"lshr {wide} {e.splat(I32, e.bits(e.mask))}, {sources}")
    are_there = e.let(f"and {flags} {are_inside}, {e.let(f'trunc {wide} {shifted} to {flags}')}")
    e.globals["permute"] = _PERMUTE
    return e.let(f"call {wide} @permute({wide} {words}, {wide} {sources})"), are_there


def _match(e: LaneEmitter, op: Op) -> list[str]:
    value = op.args[1]
    everyones = e.vector(value)

    def same_as(lane: str) -> str:
        own = e.splat(value.type, e.name(value))
        return e.bits(e.among_running(e.let(f"icmp eq {e.wide(value.type)} {everyones}, {own}")))

    return e.lane_by_lane(op, same_as)


RULES: dict[ops.OpSpec, Callable[[LaneEmitter, Op], str | list[str] | None]] = {
    ops.SHUFFLE: _shuffle,
    ops.MATCH: _match,
    ops.BALLOT: lambda e, op: e.bits(e.among_running(e.vector(op.args[1]))),
    ops.ACTIVE_MASK: lambda e, op: e.bits(e.mask),
    ops.WARP_SYNC: lambda e, op: None,
}

_PERMUTE = """
define internal <32 x i32> @permute(<32 x i32> %words, <32 x i32> %sources) noinline nounwind {
entry:
  %from = alloca <32 x i32>
  %to = alloca <32 x i32>
  store <32 x i32> %words, ptr %from
  store <32 x i32> %sources, ptr %to
  br label %each
each:
  %lane = phi i32 [0, %entry], [%next, %each]
  %cell = getelementptr i32, ptr %to, i32 %lane
  %source = load i32, ptr %cell
  %at = getelementptr i32, ptr %from, i32 %source
  %word = load i32, ptr %at
  store i32 %word, ptr %cell
  %next = add i32 %lane, 1
  %more = icmp ult i32 %next, 32
  br i1 %more, label %each, label %done
done:
  %result = load <32 x i32>, ptr %to
  ret <32 x i32> %result
}"""
