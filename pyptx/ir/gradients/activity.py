"""Finds what lies on a path from the inputs to the outputs, and refuses what has no derivative."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from pyptx.errors import CompileError
from pyptx.ir import ops
from pyptx.ir.gradients import marks, slopes
from pyptx.ir.gradients.memory import ACCESSES, UNKNOWN, Memories, Memory
from pyptx.ir.gradients.shapes import Survey, flows
from pyptx.ir.nodes import Constant, Op, Value
from pyptx.ir.types import PTR

_OWN_RULE = "give the function around it a rule with px.custom_jvp, or use px.stop_gradient"
_LACKING = {
    ops.BITCAST: ("a float that is made from another's bits", _OWN_RULE),
    **dict.fromkeys((ops.ASM, ops.PURE_ASM), ("px.asm", _OWN_RULE)),
    ops.EXTERN: ("a call of px.extern", _OWN_RULE),
    ops.CALL: ("recursion", f"write it as a loop; or {_OWN_RULE}"),
    marks.CARRY: (
        "a function with a rule, which captures a number or is applied to a rule's tangents, "
        "inside another derivative",
        "pass that number as an argument, or write out the linear step",
    ),
}
_Edges = defaultdict[Hashable, list[Hashable]]


class Activity:
    """The nodes of its graph are values, and the floats and the integers of each memory.

    An integer is on a path only if it has a float's bits, which is noticed to be refused.
    """

    def __init__(
        self,
        survey: Survey,
        memories: Memories,
        level: int,
        inputs: Iterable[Value],
        shadowed: Iterable[Value],
    ) -> None:
        self._memories, self._level = memories, level
        self._onward: _Edges = defaultdict(list)
        self._back: _Edges = defaultdict(list)
        for op in survey.ops:
            self._add_edges(op)
        given = [memories.of(x) for x in shadowed]
        varied = _reach([*inputs, *given], self._onward)
        self._active = varied & _reach([*survey.root.ops[-1].args, *given], self._back)
        for op in survey.ops:
            self._refuse_if_lacking(op)

    def __contains__(self, thing: Value | Memory) -> bool:
        return thing in self._active and (isinstance(thing, Memory) or thing.type.is_float)

    def _link(self, sources: Iterable[Hashable], targets: Iterable[Hashable]) -> None:
        for target in targets:
            for source in sources:
                if not isinstance(source, Constant):
                    self._onward[source].append(target)
                    self._back[target].append(source)

    def _add_edges(self, op: Op) -> None:
        if op.regions:
            for source, target in flows(op):
                self._link([source], [target])
        elif op.spec in ACCESSES:
            memory = self._memories.at(op)
            values = [*op.args[1:], *op.results]
            is_bits = op.spec in (ops.LOAD, ops.STORE) and not values[0].type.is_float
            part = (memory, "integers") if is_bits else memory
            self._link(op.args[1:], [part])
            self._link([part], op.results)
        elif op.spec is ops.SHUFFLE:
            self._link([op.args[1]], op.results)
        elif op.results and op.result.type.is_float:
            places = slopes.carriers(op, self._level)
            sources = self._reached_by(op) if places is None else [op.args[i] for i in places]
            self._link(sources, op.results)
        elif op.spec not in (*ops.COMPARISONS, ops.OFFSET) and not _rounds(op):
            self._link(self._reached_by(op), op.results)
            if op.spec is ops.POINTER:
                self._link(op.results, [self._memories.of(op.result)])

    def _reached_by(self, op: Op) -> list[Hashable]:
        """Its operands; and what they point to, if it can read that."""
        is_move = op.spec in (ops.CONVERT, ops.SELECT)
        pointers = [] if is_move else [x for x in op.args if x.type is PTR]
        return [*op.args, *map(self._memories.of, pointers)]

    def _refuse_if_lacking(self, op: Op) -> None:
        if op.spec in ACCESSES:
            if (memory := self._memories.at(op)) in self._active:
                _refuse_access(op, memory, is_read=not self._active.isdisjoint(op.results))
        elif op.attrs.get("pun"):
            if self._memories.of(op.result) in self._active:
                problem = "there is no gradient through an array that is viewed as another type"
                raise CompileError(problem, "pass it through px.stop_gradient first", op.span)
        elif op.spec in _LACKING and not self._active.isdisjoint(op.results):
            only_gives_bits = op.spec is ops.BITCAST and not op.result.type.is_float
            if not only_gives_bits and slopes.carriers(op, self._level) is None:
                what, hint = _LACKING[op.spec]
                raise CompileError(f"there is no gradient through {what}", hint, op.span)


def _rounds(op: Op) -> bool:
    return op.spec is ops.CONVERT and op.args[0].type.is_float


def _refuse_access(op: Op, memory: Memory, is_read: bool) -> None:
    if memory.space == UNKNOWN:
        problem = "there is no gradient through an array that may lie in several kinds of memory"
        raise CompileError(f"{problem}, or at any address", "index the arrays themselves", op.span)
    if op.spec not in (ops.LOAD, ops.STORE, marks.TAKE) and (name := op.attrs["name"]) != "add":
        hint = "use px.atomic.add, or keep these values in an array that gets no gradient"
        raise CompileError(f"there is no gradient through an atomic {name}", hint, op.span)
    if op.spec is ops.ATOMIC and is_read:
        problem = "there is no gradient through the value that an atomic add returns"
        raise CompileError(problem, "use px.block.scan, or read the sum in a later launch", op.span)


def _reach(starts: list[Hashable], edges: _Edges) -> set[Hashable]:
    found = set(starts)
    while starts:
        fresh = [x for x in edges.get(starts.pop(), ()) if x not in found]
        found.update(fresh)
        starts += fresh
    return found
