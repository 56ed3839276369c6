"""Forward mode: each value that has a derivative is followed by that, its *tangent*."""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.gradients import marks, slopes
from pyptx.ir.gradients.memory import ACCESSES
from pyptx.ir.gradients.shadows import Shadows
from pyptx.ir.gradients.shapes import Values, is_check
from pyptx.ir.gradients.slopes import Slope, Slopes, wide
from pyptx.ir.gradients.task import Task, conclude, prepare
from pyptx.ir.nodes import Op, Region, Value, receivers


def push_forward(task: Task, tangents: Sequence[Value]) -> Region:
    """The region returns the outputs, and then a tangent for each that is a float."""
    return _Forward(task, tangents).run()


class _Forward:
    def __init__(self, task: Task, tangents: Sequence[Value]) -> None:
        self._prepared = prepare(task)
        self._active, self._shadows = self._prepared.active, Shadows(self._prepared)
        self._slopes = Slopes(zip(task.inputs, map(Slope, tangents), strict=True))

    def run(self) -> Region:
        self._region(root := self._prepared.survey.root)
        return conclude(self._prepared.task, root)

    def _region(self, region: Region) -> None:
        b, old_ops, region.ops = Builder(region), region.ops, []
        region.params += self._receive(region.params)
        for op in old_ops:
            b.span = op.span
            if op.spec is ops.RETURN:
                op.args += self._slopes.settled(b, [x for x in op.args if x.type.is_float])
            elif (targets := receivers(op)) is not None:
                pairs = zip(op.args, targets, strict=False)
                op.args += self._slopes.settled(b, [x for x, to in pairs if to in self._active])
            region.ops.append(op)
            if op.spec in ACCESSES:
                self._access(b, op)
            elif op.regions and not is_check(op):
                op.results += self._receive(op.results)
                for inner in op.regions:
                    self._region(inner)
            elif op.results and op.result in self._active:
                self._arithmetic(b, op)

    def _receive(self, values: Values) -> Values:
        tangents = {x: Value(wide(x.type)) for x in values if x in self._active}
        self._slopes.update({x: Slope(tangent) for x, tangent in tangents.items()})
        return list(tangents.values())

    def _access(self, b: Builder, op: Op) -> None:
        for value, place in self._shadows.places(b, op, lambda x: x):
            if op.spec is ops.LOAD:
                self._slopes.add(b, value, Slope(place.load(b)))
            elif op.spec is marks.TAKE:
                self._slopes.add(b, value, Slope(place.clear_atomically(b, op.attrs["space"])))
            elif op.spec is ops.STORE:
                place.store(b, *self._slopes.settled(b, [value]))
            elif value in self._slopes:
                place.add_atomically(b, self._slopes[value].settled(b), op.attrs["space"])

    def _arithmetic(self, b: Builder, op: Op) -> None:
        if op.spec is ops.SHUFFLE:
            mask, value, lane = op.args
            (tangent,) = self._slopes.settled(b, [value])
            moved = b.value(op.spec, [mask, tangent, lane], tangent.type, **op.attrs)
            self._slopes[op.result] = Slope(moved)
            return
        for place in slopes.carriers(op, self._prepared.task.level) or ():
            if slope := self._slopes.get(op.args[place]):
                self._slopes.add(b, op.result, slopes.through(b, op, place, slope, lambda x: x))
