"""Finds where the lanes of a gang part and meet again, and the shape of every value.

Lanes that jump while others still have work to do are parked at the jump's label, which then
*gathers*: it is entered once, when no lane inside it has anything left to do. All other jumps are
plain branches. So is the second arm of a branch on which lanes disagree a place where lanes wait.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from pyptx.cpu.gangs import shapes
from pyptx.cpu.gangs.local_arrays import Interleaved
from pyptx.cpu.gangs.shapes import ALL_BITS, UNIFORM, VARYING, Shape
from pyptx.cpu.lowering import WARP_OPS
from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Function, Op, Region, Value, receivers
from pyptx.ir.types import I64, PTR, round_up

GANG_SIZE = 16  # as many f32 as the widest vectors hold; with warp operations, a gang is a warp
WARP_SIZE = 1 << shapes.WARP_BITS
_SAME_FOR_ALL = frozenset(
    {ops.BALLOT, ops.ACTIVE_MASK, ops.BARRIER_COUNT, ops.CLOCK, ops.STACK_POINTER}
    | {ops.SHARED, ops.DYNAMIC_SHARED, ops.CONSTANT, ops.MODEL_STATE}
)


class Label(NamedTuple):
    construct: Op
    kind: ops.OpSpec  # EXIT or REPEAT; or IF, for the second arm


def label_of(jump: Op) -> Label:
    return Label(jump.target, jump.spec)


class Divergence:
    """The kernel's scopes must be closed."""

    def __init__(self, kernel: Function, interleaved: dict[Value, Interleaved]) -> None:
        self.ops = list(kernel.body.walk())
        self.position = {op: i for i, op in enumerate(self.ops)}
        self.is_warp = any(op.spec in WARP_OPS or op.spec is ops.MODEL_STATE for op in self.ops)
        self.size = WARP_SIZE if self.is_warp else GANG_SIZE
        self.interleaved = interleaved
        self.gathering: set[Label] = set()
        self.apart: set[Op] = set()  # that some live lanes may be missing from
        self.paths: dict[Op, tuple[Op, ...]] = {}  # the constructs around each op
        self._shapes: dict[Value, Shape] = {}
        self._jumps: defaultdict[Label, set[Op]] = defaultdict(set)
        self._parked_from: dict[Label, int] = {}  # the first position at which lanes may be there
        self._is_small = all(param.type is not I64 for param in kernel.body.params)
        for param, fact in kernel.facts.items():
            if param.type.is_int:
                self._shapes[param] = shapes.make(param.type, (), fact.zeros, 0)
        self._has_changed = True
        while self._has_changed:
            self._has_changed = False
            self._visit(kernel.body, (), ())

    def __getitem__(self, value: Value) -> Shape:
        if isinstance(value, Constant):
            return shapes.of_constant(value)
        return self._shapes.get(value, UNIFORM)

    def labels(self, construct: Op) -> list[Label]:
        """Those of its own that gather, from the outermost."""
        both = Label(construct, ops.EXIT), Label(construct, ops.REPEAT)
        return [label for label in both if label in self.gathering]

    def scale(self, offset: Op) -> int:
        scale: int = offset.attrs.get("scale", 1)
        return scale * self.size if offset.result in self.interleaved else scale

    def _visit(self, region: Region, path: tuple[Op, ...], waits: tuple[Label, ...]) -> None:
        for op in region.ops:
            self.paths[op] = path
            position = self.position[op]
            if any(self._parked_from.get(label, 0) <= position for label in waits):
                self.apart.add(op)
            if op.spec in (ops.EXIT, ops.REPEAT):
                self._jump(op, path, waits)
            elif op.regions:
                self._construct(op, (*path, op), waits)
            elif op.results:
                self._shapes.update(dict.fromkeys(op.results, self._result(op)))

    def _construct(self, op: Op, path: tuple[Op, ...], waits: tuple[Label, ...]) -> None:
        if op.spec is ops.LOOP:
            self._pass_on(op, is_mixed=False)
        for region in op.regions:
            inner = (*waits, *self.labels(op))
            if op.spec is ops.IF and region is op.regions[0] and not self[op.args[0]].is_uniform:
                inner += (Label(op, ops.IF),)
            self._visit(region, path, inner)

    def _jump(self, op: Op, path: tuple[Op, ...], waits: tuple[Label, ...]) -> None:
        label, crossed = label_of(op), path[path.index(op.target) :]
        if op.spec is ops.REPEAT:
            crossed = crossed[1:]
        loops = [construct for construct in crossed if construct.spec is ops.LOOP]
        if waits and waits[-1].construct in crossed and waits[-1] != label:
            start = self.position[loops[0] if loops else op] + bool(loops)
            if start < self._parked_from.get(label, len(self.ops)):
                self._parked_from[label], self._has_changed = start, True
                self.gathering.add(label)
        self._has_changed |= op not in self._jumps[label] and label in self.gathering
        self._jumps[label].add(op)
        comes_once = len(self._jumps[label]) == 1 and not loops
        self._pass_on(op, is_mixed=label in self.gathering and not comes_once)

    def _pass_on(self, op: Op, is_mixed: bool) -> None:
        """If `is_mixed`, the lanes that arrive together may have come at different times."""
        for target, arg in zip(receivers(op) or (), op.args, strict=True):
            old, new = self._shapes.get(target), VARYING if is_mixed else self[arg]
            self._shapes[target] = new if old is None else shapes.join(old, new)
            self._has_changed |= old is not None and old != self._shapes[target]

    def _result(self, op: Op) -> Shape:
        operands = [self[arg] for arg in op.args]
        if op.spec in _SAME_FOR_ALL:
            return UNIFORM
        if op.spec is ops.REGISTER:
            return self._register(op.attrs["name"])
        if op.spec is ops.LOCAL:
            buffer, array = op.attrs["buffer"], self.interleaved.get(op.result)
            step = array.item_size if array else round_up(buffer.size, buffer.align)
            return shapes.make(PTR, [step * lane for lane in range(self.size)], 0, 0)
        if op.spec in (ops.OFFSET, ops.SHARED_POINTER):
            pointer = operands[0] if op.spec is ops.OFFSET else UNIFORM
            index_type = op.args[-1].type
            return shapes.of_address(
                pointer, operands[-1], index_type, self.scale(op), self._is_small
            )
        if op.spec is ops.SHUFFLE:
            is_broadcast = op.attrs["mode"] == "idx" and operands[2].is_uniform
            return UNIFORM if is_broadcast or operands[1].is_uniform else VARYING
        if op.spec is ops.LOAD:
            return UNIFORM if operands[0].is_uniform else VARYING
        return shapes.of_result(op, operands) if op.spec.effect is ops.Effect.PURE else VARYING

    def _register(self, name: str) -> Shape:
        """A gang is a piece of a row that starts at a multiple of its size."""
        lanes = tuple(range(self.size))
        if name == "thread_idx.x":
            return Shape(lanes, self.size.bit_length() - 1)
        if name == "lane":
            return Shape(lanes, ALL_BITS) if self.is_warp else VARYING
        roles = {"thread_idx.y": "row", "thread_idx.z": "row", "block_dim.x": "width"}
        return Shape(role=roles.get(name, "") if self.is_warp else "")
