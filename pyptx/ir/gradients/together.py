"""Barriers and warp operations in reverse mode.

A thread that returns early leaves the others to their barriers. Under a gradient it has still to go
back through what it did, and would meet them at the wrong one. So where that could happen, the
threads must agree, and a check says so if they do not.
"""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import marks
from pyptx.ir.gradients.memory import LOG
from pyptx.ir.gradients.shapes import While, apart, condition_of, flows, is_check, zero
from pyptx.ir.gradients.task import Prepared
from pyptx.ir.nodes import Constant, Op, Region, Value, is_constant
from pyptx.ir.types import BOOL, I32, U32

BARRIERS = frozenset({ops.BARRIER, ops.BARRIER_COUNT, marks.BLOCK_SUM})
WARP_OPS = frozenset({ops.SHUFFLE, ops.BALLOT, ops.MATCH, ops.WARP_SYNC, marks.WARP_SUM})
LANES = 32
EVERYONE = constant(U32.max, U32)  # the mask of a whole warp
_OPPOSITES = {"up": "down", "down": "up", "bfly": "bfly"}
_STEPS = {"up": ops.SUB, "down": ops.ADD, "bfly": ops.XOR}
_PARTED = (
    "there is no gradient if some threads of a {} skip this, or leave it early, between barriers "
    "or warp operations; let all take part, with zeros where they have no data"
)


def _has_whole_warp(op: Op) -> bool:
    return op.spec in WARP_OPS and is_constant(op.args[0], U32.max)


def is_meeting(op: Op) -> bool:
    return op.spec in BARRIERS or _has_whole_warp(op)


def varying_values(prepared: Prepared, in_warp: bool) -> set[Value]:
    """Those that may differ among the threads of a block, or of a warp."""
    survey = prepared.survey
    found: set[Value] = set()
    if not prepared.task.launch:
        used = (x for op in survey.root.walk() for x in op.args if not isinstance(x, Constant))
        found.update(x for x in used if x not in survey.homes)

    def is_own(op: Op) -> bool:
        if op.spec is ops.REGISTER:
            return bool(op.attrs["name"].startswith(("thread_idx", "lane")))
        if op.spec is ops.LOAD:
            return prepared.memories.at(op).space == "local"
        return op.spec is ops.PURE_ASM or op.spec.effect is not ops.Effect.PURE

    size = -1
    while size < (size := len(found)):
        for op in survey.ops:
            if op.regions:
                found.update(to for x, to in flows(op) if x in found)
                found.update(op.results if condition_of(op) in found else ())
            elif op.spec in BARRIERS or (
                in_warp and op.spec in (ops.BALLOT, marks.WARP_SUM) and _has_whole_warp(op)
            ):
                continue
            elif is_own(op) or not found.isdisjoint(op.args):
                found.update(op.results)
    return found


def require_agreement(prepared: Prepared) -> set[Op]:
    """Gives the *partings*: branches that need no check, as nothing is shared before them."""
    survey = prepared.survey
    meetings = list(survey.all_of(*BARRIERS, *WARP_OPS))
    if not meetings:
        return set()
    told = [x for x in prepared.memories if x.loads and x.space not in ("local", LOG)]
    first = min(survey.earliest(op) for op in (*meetings, *(op for x in told for op in x.writes)))
    in_block, in_warp = varying_values(prepared, False), varying_values(prepared, True)
    partings = set()
    for op in survey.ops:
        if not op.regions or is_check(op):
            continue
        inside, condition = survey.inside(op), condition_of(op)
        if condition in in_block and any(x.spec in BARRIERS for x in inside):
            group = "block"
        elif condition in in_warp and any(map(_has_whole_warp, inside)):
            group = "warp"
        else:
            continue
        if survey.places[op] < first:
            partings.add(op)
        else:
            _add_check(prepared, op, group)
    return partings


def _add_check(prepared: Prepared, construct: Op, group: str) -> None:
    b, condition = Builder(Region()), condition_of(construct)
    b.span = construct.span
    if group == "block":
        votes = [b.value(ops.BARRIER_COUNT, [x], I32) for x in (condition, b.negate(condition))]
    else:
        votes = [b.value(ops.BALLOT, [EVERYONE, x], U32) for x in (condition, b.negate(condition))]
    agree = b.apply(ops.OR, *(b.apply(ops.EQ, x, 0) for x in votes))
    b.emit(marks.REQUIRE, [agree], text=_PARTED.format(group))
    if construct.spec is ops.LOOP:
        place = len(While.of(construct).test)
        construct.regions[0].ops[place:place] = b.region.ops
    else:
        prepared.survey.insert_before(construct, b.region.ops)


def own_lane(b: Builder) -> Value:
    return b.value(ops.REGISTER, [], I32, name="lane", low=0, high=LANES - 1)


def shuffled_back(
    b: Builder, mode: str, mask: Value, n: Value, is_common: bool, value: Value
) -> Value:
    """The sum of `value` over the lanes that read this one. `n` may be common to all lanes."""
    lane = b.convert(own_lane(b), U32)
    present = b.value(ops.BALLOT, [mask, constant(True, BOOL)], U32)
    n = b.apply(ops.AND, n, LANES - 1)
    source = n if mode == "idx" else b.apply(_STEPS[mode], lane, n)
    falls_off = b.apply(ops.LE, LANES, source)

    def is_present(b: Builder, other: Value) -> Value:
        return b.apply(ops.NE, b.apply(ops.AND, b.apply(ops.SHR, present, other), 1), 0)

    if is_common and mode != "idx":
        back = _OPPOSITES[mode]
        theirs = b.value(ops.SHUFFLE, [mask, value, n], value.type, mode=back)
        theirs = b.select(is_present(b, b.apply(_STEPS[back], lane, n)), theirs, 0)
        return theirs if mode == "bfly" else b.apply(ops.ADD, theirs, b.select(falls_off, value, 0))

    source = b.select(falls_off, lane, source)
    other, total, test, body = Value(U32), Value(value.type), apart(b), apart(b)
    read, theirs = (
        body.value(ops.SHUFFLE, [mask, x, other], x.type, mode="idx") for x in (source, value)
    )
    counts = body.apply(ops.AND, is_present(body, other), body.apply(ops.EQ, read, lane))
    following = [
        body.apply(ops.ADD, other, 1),
        body.apply(ops.ADD, total, body.select(counts, theirs, 0)),
    ]
    goes = test.apply(ops.LT, other, LANES)
    initial = [zero(U32), zero(value.type)]
    loop = While(initial, [other, total], test.region.ops, goes, body.region.ops, following)
    return loop.emit(b, unroll=1, turns=LANES).results[1]
