"""What a gang does for each op that is not control flow."""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.cpu.gangs import accesses, warps
from pyptx.cpu.gangs.values import LaneEmitter
from pyptx.cpu.lowering import BLOCK_PARAMS, CpuEmitter
from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Op, Value
from pyptx.ir.types import BOOL, F32, F64, I32
from pyptx.llvm import arithmetic

Results = str | Sequence[str] | None

_PROOFS = ("nsw", "nuw", "safe", "nonnegative")
_DIVISIONS = (ops.FLOORDIV, ops.MOD)
_ONCE = frozenset({ops.FENCE, ops.SLEEP, ops.CLOCK, ops.STACK_POINTER})


def emit(e: LaneEmitter, op: Op) -> Results:
    if op.spec is ops.CONVERT and op.args[0].type is op.result.type:
        return e.held(op.args[0])
    if op.spec in (ops.LOAD, ops.STORE):
        return accesses.access(e, op)
    if op.spec is ops.LOCAL:
        return accesses.local(e, op)
    if op.spec in warps.RULES:
        return warps.RULES[op.spec](e, op)
    if op.spec in (ops.ASSUME, ops.PREFETCH):
        return None
    if op.spec is ops.ATOMIC and _is_common_sum(e, op):
        return _add_total(e, op)
    rule = CpuEmitter.rules[op.spec]
    if op.spec in _ONCE:
        return rule(e, op)
    if op.spec.effect is not ops.Effect.PURE:
        return e.lane_by_lane(op, lambda lane: _in_lane(e, op, lane))
    if all(e.flow[arg].is_uniform for arg in op.args):
        return rule(e, op)
    if e.flow[op.result].is_sure:
        return rule(e, _for_any_lane(e, op))
    if op.spec in (ops.OFFSET, ops.SHARED_POINTER):
        return _addresses(e, op)
    if not _has_vector_form(op):
        return e.lane_by_lane(op, lambda lane: rule(e, op))[0]
    with e.on_vectors():
        return rule(e, _for_any_lane(e, op))


def _is_common_sum(e: LaneEmitter, atomic: Op) -> bool:
    is_sum = atomic.attrs["name"] == "add" and atomic.result.type in (F32, F64)
    return is_sum and atomic.result not in e.used and e.flow[atomic.args[0]].is_uniform


def _add_total(e: LaneEmitter, atomic: Op) -> str:
    """One atomic for all the running lanes."""
    pointer, amount = atomic.args
    wide, item, total = e.wide(amount.type), e.type(amount.type), Value(amount.type)
    running = f"{e.wide(BOOL)} {e.mask}, {wide} {e.vector(amount)}, {wide} splat ({item} -0.0)"
    terms = f"{item} -0.0, {wide} {e.let(f'select {running}')}"
    e.names[total] = e.let(f"call reassoc {item} @llvm.vector.reduce.fadd({terms})")
    CpuEmitter.rules[ops.ATOMIC](e, Op(ops.ATOMIC, [pointer, total], atomic.results, atomic.attrs))
    return "poison"


def emit_source(e: LaneEmitter, op: Op) -> Results:
    """For an op that gives the same throughout a gang's life."""
    if op.spec is ops.MODEL_STATE:
        return e.exchange
    if op.spec is not ops.REGISTER or op.attrs["name"] != "lane":
        return CpuEmitter.rules[op.spec](e, op)
    if e.flow.is_warp:
        return "0"
    numbers = e.let(f"add {e.numbers(I32, range(e.size))}, {e.splat(I32, '%linear')}")
    return e.let(f"and {e.wide(I32)} {numbers}, splat (i32 31)")


def _for_any_lane(e: LaneEmitter, op: Op) -> Op:
    """`op` without what was proved only of the lanes that reach it."""
    attrs = {name: value for name, value in op.attrs.items() if name not in _PROOFS}
    if op.spec is ops.OFFSET:
        attrs["scale"] = e.flow.scale(op)
    elif op.attrs.get("safe") and e.flow[op.args[-1]].is_uniform:
        attrs["safe"] = True
    if op.spec in _DIVISIONS and not e.flow[op.result].is_sure:
        attrs["nonnegative"] = op.attrs.get("nonnegative")
    return Op(op.spec, op.args, op.results, attrs, op.span)


def _has_vector_form(op: Op) -> bool:
    if op.spec is ops.MATH:
        return op.attrs["name"] in (*arithmetic.MATH_INTRINSICS, "rsqrt")
    if op.spec in _DIVISIONS:  # processors divide one number at a time, but may multiply instead
        divisor = op.args[1]
        if not isinstance(divisor, Constant) or divisor.value <= 0:
            return False
        return divisor.type.bits < 64 or int(divisor.value).bit_count() == 1
    return op.spec not in (ops.MUL_HI, ops.SHARED_ADDRESS) or op.args[0].type.bits < 64


def _addresses(e: LaneEmitter, op: Op) -> str:
    """A scalar base lets the processor gather by 32-bit indices."""
    operands = [
        e.typed(arg) if e.flow[arg].is_uniform else f"{e.wide(arg.type)} {e.vector(arg)}"
        for arg in op.args
    ]
    base = operands[0] if op.spec is ops.OFFSET else "ptr %scratch"
    return e.let(f"getelementptr [{e.flow.scale(op)} x i8], {base}, {operands[-1]}")


def _in_lane(e: LaneEmitter, op: Op, lane: str) -> Results:
    if op.spec is not ops.CALL:
        return CpuEmitter.rules[op.spec](e, op)
    x, linear = (e.let(f"add i32 {name}, {lane}") for name in ("%thread_idx.x", "%linear"))
    place = [f"i32 {name}" for name in (x, "%thread_idx.y", "%thread_idx.z", linear)]
    function, args = op.attrs["function"], [*BLOCK_PARAMS, *place, *map(e.typed, op.args)]
    results = e.call(function.results, e.symbol(function), ", ".join(args))
    e.stop_if_asked()
    return results
