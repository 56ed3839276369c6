"""Finds the reads that a thread might be repeating until another thread acts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from pyptx.ir import ops
from pyptx.ir.nodes import Function, Op, Region, Value, receivers
from pyptx.ir.types import BOOL

READS_ATOMICALLY = (ops.ATOMIC, ops.ATOMIC_CAS, ops.ATOMIC_LOAD)


def atomic_spins(region: Region, used: set[Value], in_loop: bool = False) -> set[Op]:
    spins = set()
    for op in region.ops:
        if in_loop and op.spec in READS_ATOMICALLY and op.result in used:
            if "lock_free" not in op.attrs and "private" not in op.attrs:
                spins.add(op)
        for inner in op.regions:
            spins |= atomic_spins(inner, used, in_loop or op.spec is ops.LOOP)
    return spins


def plain_spins(function: Function, is_private: Callable[[Op], bool]) -> set[Op]:
    """The loads that decide whether a loop ends, where nothing that counts has a say in it."""
    groups = [_deciding_loads(op) for op in function.body.walk() if op.spec is ops.LOOP]
    return {load for loads in groups if not any(map(is_private, loads)) for load in loads}


def _deciding_loads(loop: Op) -> list[Op]:
    inside = list(loop.regions[0].walk())
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    for op in inside:
        if (targets := receivers(op)) is not None:
            for target, arg in zip(targets, op.args, strict=True):
                sources[target].append(arg)
        else:
            for result in op.results:
                sources[result] += op.args

    def behind(values: Iterable[Value]) -> set[Value]:
        found, pending = set(), list(values)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += sources.get(value, ())
        return found

    deciding = behind(op.args[0] for op in inside if op.spec is ops.IF and _can_leave(op))
    carried = [x for x in loop.regions[0].params if x in deciding and x.type is not BOOL]
    if any(param in behind(sources[param]) for param in carried):
        return []
    return [op for op in inside if op.spec is ops.LOAD and not deciding.isdisjoint(op.results)]


def _can_leave(branch: Op) -> bool:
    """Whether a jump leads out of it, other than for a failed check."""
    inside = {branch, *(op for region in branch.regions for op in region.walk())}
    return any(op.spec in (ops.EXIT, ops.REPEAT) and op.target not in inside for op in inside)
