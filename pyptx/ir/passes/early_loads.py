"""Starts loads before the stores to other arrays that precede them.

ptxas cannot know that two arrays are apart. So a thread that updates three arrays in turn would
wait for memory three times, where once is enough.
"""

from __future__ import annotations

from collections.abc import Iterator

from pyptx.ir import ops
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.nodes import Module, Op, Region, Value

_MAX_LOADED_BYTES = 64  # each loaded value holds a register until it is used


def start_loads_early(module: Module) -> None:
    """Only outside loops, and without launch bounds: there, registers are plentiful."""
    if module.options.max_threads or module.options.max_registers:
        return
    if sum(op.spec is ops.STORE for op in module.entry.body.walk()) < 2:
        return
    origins, apart = origins_of(module), module.entry.noalias
    arrays: dict[Op, Value] = {}  # of the accesses whose array nothing else reaches
    for op in module.entry.body.walk():
        found = origins(op.args[0]) if op.spec in (ops.LOAD, ops.STORE) else []
        if len(found) == 1 and isinstance(found[0], Value) and found[0] in apart:
            arrays[op] = found[0]

    def visit(region: Region) -> None:
        region.ops = [op for run in _runs(region, arrays) for op in _reordered(run, arrays)]
        for op in region.ops:
            for inner in () if op.spec is ops.LOOP else op.regions:
                visit(inner)

    visit(module.entry.body)


def _runs(region: Region, arrays: dict[Op, Value]) -> Iterator[list[Op]]:
    """The region, cut after each op that no load may pass."""
    run: list[Op] = []
    for op in region.ops:
        run.append(op)
        if op not in arrays and not _only_computes(op):
            yield run
            run = []
    yield run


def _only_computes(op: Op) -> bool:
    """Whether it touches no memory, and always goes on to the next op."""
    inside = {op, *_nested(op)}
    return all(
        x.spec.effect is ops.Effect.PURE or x.regions or x.attrs.get("target") in inside
        for x in inside
    )


def _nested(op: Op) -> Iterator[Op]:
    return (inner for region in op.regions for inner in region.walk())


def _reordered(run: list[Op], arrays: dict[Op, Value]) -> list[Op]:
    late: set[Value] = set()  # what cannot be had at the start of the run
    stored: set[Value] = set()
    loads: list[Op] = []
    passes_a_store = False
    for op in run:
        is_ready = late.isdisjoint(op.args)
        if op.spec is ops.STORE and op in arrays:
            stored.add(arrays[op])
        elif op in arrays and is_ready and arrays[op] not in stored:
            loads.append(op)
            passes_a_store |= bool(stored)
        if not is_ready or op.spec.effect is not ops.Effect.PURE:
            for each in (op, *_nested(op)):
                late.update(each.results, *(region.params for region in each.regions))
    loaded_bytes = sum(max(x.type.size, 4) for op in loads for x in op.results)
    if not passes_a_store or loaded_bytes > _MAX_LOADED_BYTES:
        return run
    early, needed = set(loads), {op.args[0] for op in loads}
    for op in reversed(run):
        if not needed.isdisjoint(op.results):
            early.add(op)
            needed.update(op.args)
    return sorted(run, key=lambda op: op not in early)
