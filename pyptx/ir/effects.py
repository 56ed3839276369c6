"""Which arguments a kernel writes, and which of them can be marked free of aliases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from pyptx.ir import ops
from pyptx.ir.dead_code import receivers
from pyptx.ir.nodes import Module, Value
from pyptx.ir.types import PTR


def written_pointers(module: Module) -> set[Value]:
    """Every pointer that the module may write through. Atomics and escapes count as writes."""
    derived_from: defaultdict[Value, list[Value]] = defaultdict(list)
    returned: dict[object, list[Value]] = {
        function: [Value(type) for type in function.results] for function in module.functions
    }
    pending: list[Value] = []
    for function in module.functions:
        for op in function.body.walk():
            targets = receivers(op)
            if op.spec is ops.RETURN:
                targets = returned[function]
            elif op.spec is ops.CALL:
                callee = op.attrs["function"]
                targets = callee.body.params
                for result, source in zip(op.results, returned[callee], strict=True):
                    derived_from[result].append(source)
            if targets is not None:
                for target, arg in zip(targets, op.args, strict=True):
                    derived_from[target].append(arg)
            elif op.spec in (ops.OFFSET, ops.SELECT, ops.CONVERT):
                derived_from[op.result] += op.args
            elif op.spec is not ops.LOAD and not op.attrs.get("read_only"):
                pending += op.args
    written: set[Value] = set()
    while pending:
        if (value := pending.pop()).type is PTR and value not in written:
            written.add(value)
            pending += derived_from.get(value, ())
    return written


def mark_noalias(
    module: Module,
    arrays: list[Value],
    written: Collection[Value],
    overlaps: Collection[tuple[int, int]],
) -> None:
    """Mark the `arrays` whose memory nothing changes behind their back.

    A written array qualifies only if threads never communicate: across a barrier, LLVM would
    reuse a value that another thread has since replaced.
    """
    communicates = any(
        op.spec.effect in (ops.Effect.ORDER, ops.Effect.COLLECTIVE) and "private" not in op.attrs
        for op in module.walk()
    )
    excluded = {array for array in arrays if communicates and array in written}
    for i, j in overlaps:
        if arrays[i] in written or arrays[j] in written:
            excluded |= {arrays[i], arrays[j]}
    module.entry.noalias = set(arrays) - excluded
