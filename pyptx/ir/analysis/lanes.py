"""How each value differs between a thread and its neighbour in the warp.

This is an estimate, for advice: it describes most pairs of neighbours, so no pass may rely on it.
"""

from __future__ import annotations

from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Function, Op, Value, receivers

_LONG_RUN = 16  # `i % n` and `i // n` treat most neighbours alike, for at least this `n`
_OWN_REGISTERS = ("thread_idx.x", "lane")


class Step(NamedTuple):
    """What the next lane adds to a value: `size`, times a run-time number if `is_scaled`."""

    size: int
    is_scaled: bool = False


SAME = Step(0)
Steps = dict[Value, Step | None]  # None: there is no pattern, as in what a thread has loaded


def lane_steps(function: Function) -> Steps:
    steps: Steps = dict.fromkeys(function.body.params, SAME)
    is_settled = False

    def note(value: Value, step: Step | None) -> None:
        nonlocal is_settled
        if value not in steps or steps[value] not in (step, None):
            steps[value], is_settled = None if value in steps else step, False

    while not is_settled:  # a loop's later turns may disagree with its first
        is_settled = True
        for op in function.body.walk():
            given = [steps.get(x, SAME if isinstance(x, Constant) else None) for x in op.args]
            if (targets := receivers(op)) is not None:
                for target, step in zip(targets, given, strict=True):
                    note(target, step)
            elif not op.regions:
                known = [x for x in given if x is not None]
                for result in op.results:
                    note(result, _result(op, known) if len(known) == len(given) else None)
    return steps


def _result(op: Op, given: list[Step]) -> Step | None:
    spec = op.spec
    if spec is ops.REGISTER:
        return Step(1) if op.attrs["name"] in _OWN_REGISTERS else SAME
    if all(x == SAME for x in given):
        return SAME if spec.effect <= ops.Effect.READ or spec is ops.SHUFFLE else None
    if spec in (ops.CONVERT, ops.WRAP):
        return given[0]
    if spec is ops.OFFSET:
        return _sum(given[0], _times(given[1], op.attrs["scale"]))
    if spec in (ops.ADD, ops.SUB):
        return _sum(given[0], _times(given[1], 1 if spec is ops.ADD else -1))
    if spec is ops.MUL and SAME in given:
        fixed = given.index(SAME)
        step, factor = given[1 - fixed], op.args[fixed]
        if isinstance(factor, Constant) and factor.type.is_int:
            return _times(step, factor.value)
        return Step(step.size, True)
    return _by_shared_operand(op, given[0]) if given[1:] == [SAME] else None


def _by_shared_operand(op: Op, step: Step) -> Step | None:
    """For the ops that cut a thread's number into coordinates."""
    spec, operand = op.spec, op.args[1]
    if not isinstance(operand, Constant):
        return {ops.MOD: step, ops.FLOORDIV: SAME}.get(spec) if step == Step(1) else None
    if not operand.type.is_int or operand.value < 0:
        return None
    number: int = operand.value
    if spec in (ops.SHL, ops.SHR):
        number = 1 << min(number, operand.type.bits)
    if spec is ops.SHL:
        return _times(step, number)
    if spec is ops.AND and not number & number + 1:
        spec, number = ops.MOD, number + 1
    if step.is_scaled or number < _LONG_RUN * abs(step.size):
        return None
    return {ops.MOD: step, ops.FLOORDIV: SAME, ops.SHR: SAME}.get(spec)


def _times(step: Step, factor: int) -> Step:
    return Step(step.size * factor, step.is_scaled) if factor else SAME


def _sum(a: Step, b: Step) -> Step | None:
    if SAME in (a, b):
        return b if a == SAME else a
    return None if a.is_scaled or b.is_scaled else Step(a.size + b.size)
