"""Finds the loops whose loads can start some turns early."""

from __future__ import annotations

from dataclasses import dataclass, field

from pyptx.frontend.core.context import Context
from pyptx.frontend.tiles.survey import Survey
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.types import PTR


@dataclass(eq=False)
class CountedLoop:
    """A `for` over a range, which ends only at its top."""

    op: ir.Op
    counter: ir.Value
    start: ir.Value
    stop: ir.Value
    step: ir.Value
    is_rising: bool
    way_out: ir.Region
    # The loads that can be made early, each with the ops that compute its operands.
    loads: dict[ir.Op, list[ir.Op]] = field(default_factory=dict)
    number_loads: dict[ir.Op, list[ir.Op]] = field(default_factory=dict)  # likewise, of no tiles


def counted(cx: Context, survey: Survey, op: ir.Op) -> CountedLoop | None:
    body, inside = op.regions[0], survey.inside(op)
    place = next((i for i, x in enumerate(body.params) if x in cx.loops.ranges), None)
    within = {op, *inside}
    leaving = [x for x in inside if x.spec is ops.EXIT and x.target not in within]
    repeats = [x for x in inside if x.spec is ops.REPEAT and x.target is op]
    if place is None or len(leaving) != 1 or leaving[0].args or repeats != body.ops[-1:]:
        return None
    # A block must not end while copies to its memory are under way.
    may_fail = any(x.spec is ops.RETURN or _may_fail_inside(x) for x in inside)
    stop, step = cx.loops.ranges[body.params[place]]
    low, high, _ = survey.fact(step)
    if (may_fail and cx.target.has_ptx) or low <= 0 <= high or (op.attrs.get("turns") or 2) < 2:
        return None
    way_out = survey.region[leaving[0]]
    loop = CountedLoop(op, body.params[place], op.args[place], stop, step, low > 0, way_out)
    for load in (x for x in body.ops if x.spec is tiles.LOAD and survey.is_steady(x.args[0])):
        if (steps := _steps_to(survey, loop, load, may_load=not may_fail)) is not None:
            loop.loads[load] = steps
    for load in (x for x in body.ops if x.spec is ops.LOAD and survey.is_steady(x.args[0])):
        steps = None if may_fail else _steps_to(survey, loop, load, may_load=True)
        are_numbers = all(x.type is not PTR for x in load.results)
        if steps and are_numbers and any(loop.counter in x.args for x in steps):
            loop.number_loads[load] = steps
    return loop


def _may_fail_inside(op: ir.Op) -> bool:
    return op.spec is tiles.VISIT and any(
        x.spec is ops.RETURN for x in op.attrs["body"].region.walk()
    )


def _steps_to(survey: Survey, loop: CountedLoop, load: ir.Op, may_load: bool) -> list[ir.Op] | None:
    body, steps, pending = loop.op.regions[0], set[ir.Op](), list(load.args)
    while pending:
        value = pending.pop()
        maker = survey.maker.get(value)
        if maker is loop.op and value is not loop.counter:
            return None
        if maker is None or maker in steps or loop.op not in survey.loops[maker]:
            continue
        parts = [maker, *survey.inside(maker)]
        if survey.region[maker] is not body or not all(
            _can_repeat(survey, x, parts, may_load) for x in parts
        ):
            return None
        steps.update(parts)
        pending += [arg for part in parts for arg in part.args]
    return [op for op in body.ops if op in steps]


def _can_repeat(survey: Survey, op: ir.Op, together: list[ir.Op], may_load: bool) -> bool:
    if op.spec is ops.LOAD:
        return may_load and survey.is_steady(op.args[0])
    if op.spec.effect is ops.Effect.CONTROL:
        return op.spec in (ops.IF, ops.BLOCK) or (op.spec is ops.EXIT and op.target in together)
    return op.spec.effect is ops.Effect.PURE and op not in survey.concerned
