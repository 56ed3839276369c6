"""Refuses an operation on tiles unless all threads make it, and with the same numbers."""

from __future__ import annotations

from pyptx.errors import CompileError
from pyptx.frontend.tiles.survey import Survey, has_tiles
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.types import PTR

_OWN_REGISTERS = ("thread_idx", "lane")
_TELL_THREADS_APART = (ops.REGISTER, ops.CLOCK, ops.PURE_ASM)
_WITH_OTHERS = (ops.Effect.ORDER, ops.Effect.COLLECTIVE)
Targets = set[ir.Op | None]  # that only some threads have jumped to; None is the kernel's end


def check(survey: Survey) -> None:
    analysis = _Analysis(survey)
    size = -1
    while size < (size := len(analysis.varying) + len(analysis.apart)):
        analysis.visit(survey.module.entry.body, is_apart=False)
    for op in filter(has_tiles, survey.ops):
        is_passed_on = op.regions or op.spec in ops.TERMINATORS
        if op in analysis.apart and not (is_passed_on and _chooses_no_tile(op)):
            raise CompileError(
                "only some of the block's threads reach this, but a tile belongs to them all",
                "move it out of any branch or loop, and before any `return`, that depends on the "
                "thread; np.where chooses among elements",
                op.span or op.attrs["target"].span,
            )
        if not (is_passed_on or op.attrs.get("trusted") or analysis.varying.isdisjoint(op.args)):
            raise CompileError(
                "a number here may differ from thread to thread, but a tile belongs to the block",
                "compute it from px.block_idx, not px.global_idx or px.thread_idx",
                op.span,
            )


def _chooses_no_tile(op: ir.Op) -> bool:
    return not any(map(tiles.is_tile, op.args))


class _Analysis:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.varying: set[ir.Value] = set()
        self.apart: set[ir.Op] = set()
        self._split_loops: set[ir.Op] = set()  # that threads leave at different times

    def visit(self, region: ir.Region, is_apart: bool) -> Targets:
        left: Targets = set()
        for op in region.ops:
            is_apart = is_apart or bool(left)
            if is_apart:
                self.apart.add(op)
            if (receivers := ir.receivers(op)) is not None:
                pairs = zip(receivers, op.args, strict=True)
                self.varying.update(x for x, arg in pairs if arg in self.varying)
            if op.regions:
                left |= self._construct(op, is_apart)
            elif op.spec in ops.TERMINATORS:
                # A thread that fails a check only ends the launch.
                if is_apart and op.spec is not ops.UNREACHABLE and not op.attrs.get("failed"):
                    left.add(op.attrs.get("target"))
            elif op.spec not in tiles.ALL and self._varies(op):
                self.varying.update(op.results)
        return left

    def _construct(self, op: ir.Op, is_apart: bool) -> Targets:
        splits = op in self._split_loops or (op.spec is ops.IF and op.args[0] in self.varying)
        left = set().union(*[self.visit(x, is_apart or splits) for x in op.regions])
        if left and op.spec is ops.LOOP:
            self._split_loops.add(op)
            self.apart.update(self._survey.inside(op))
            self.varying.update(op.regions[0].params)
        if op in left:
            self.varying.update(op.results)
        return left - {op}

    def _varies(self, op: ir.Op) -> bool:
        if op.spec is ops.REGISTER:
            return bool(op.attrs["name"].startswith(_OWN_REGISTERS))
        if op.spec in (ops.BARRIER_COUNT, ops.STACK_POINTER):
            return False
        if op.spec is ops.LOAD:  # without a race, all read the same from one address
            origins = self._survey.origins(op.args[0])
            if any(isinstance(x, ir.Op) and x.spec is ops.LOCAL for x in origins):
                return True
        elif op.spec is ops.CALL:
            if _knows_its_thread(op.attrs["function"], set()):
                return True
        elif op.spec.effect is not ops.Effect.PURE:
            return True
        return not self.varying.isdisjoint(op.args)


def _knows_its_thread(function: ir.Function, seen: set[ir.Function]) -> bool:
    """Whether its results may differ between threads that pass it the same numbers."""
    seen.add(function)
    if sum(x.type is PTR for x in function.body.params) > 1:  # an array, besides the log
        return True
    for op in function.body.walk():
        if op.spec is ops.CALL:
            callee = op.attrs["function"]
            if callee not in seen and _knows_its_thread(callee, seen):
                return True
        elif op.spec in _TELL_THREADS_APART or op.spec.effect in _WITH_OTHERS:
            return True
    return False
