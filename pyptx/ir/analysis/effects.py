"""Where pointers come from: which arguments a kernel writes, and which are free of aliases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from pyptx.ir import ops
from pyptx.ir.nodes import Module, Op, Value, receivers
from pyptx.ir.types import PTR


def _derivations(module: Module) -> tuple[dict[Value, list[Value]], list[Op]]:
    """What each value is made from by a move or an offset; and the ops that do anything else."""
    derived_from: defaultdict[Value, list[Value]] = defaultdict(list)
    returned: dict[object, list[Value]] = {
        function: [Value(type) for type in function.results] for function in module.functions
    }
    for program in module.programs:
        for own, given in zip(program.function.body.params, module.entry.body.params, strict=False):
            derived_from[own].append(given)
    others = []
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
            elif op.spec in (ops.OFFSET, ops.SELECT, ops.CONVERT, ops.PEER):
                derived_from[op.result] += op.args
            else:
                others.append(op)
    return derived_from, others


def _sources(pointers: list[Value], derived_from: dict[Value, list[Value]]) -> set[Value]:
    found: set[Value] = set()
    while pointers:
        if (value := pointers.pop()).type is PTR and value not in found:
            found.add(value)
            pointers += derived_from.get(value, ())
    return found


def written_pointers(module: Module) -> set[Value]:
    """Every pointer that the module may write through. Atomics and escapes count as writes."""
    derived_from, others = _derivations(module)
    writers = [op for op in others if op.spec is not ops.LOAD and not op.attrs.get("read_only")]
    return _sources([arg for op in writers for arg in op.args], derived_from)


def read_pointers(module: Module) -> set[Value]:
    """Every pointer whose memory may have an effect on what the module does."""
    derived_from, others = _derivations(module)
    readers = [op for op in others if not _only_writes(op)]
    return _sources([arg for op in readers for arg in op.args], derived_from)


def _only_writes(op: Op) -> bool:
    is_tma_store = op.spec is ops.TENSOR_MAP and not op.attrs["read_only"]
    return op.spec in (ops.STORE, ops.ATOMIC_STORE) or is_tma_store


def origins_of(module: Module) -> Callable[[Value], list[Op | Value]]:
    """A function that gives the ops and the parameters that a pointer may stem from."""
    derived_from, others = _derivations(module)
    makers: dict[Value, Op | Value] = {result: op for op in others for result in op.results}
    makers |= {param: param for param in module.entry.body.params}
    return cache(
        lambda pointer: [makers[x] for x in _sources([pointer], derived_from) if x in makers]
    )


def changing_arrays(module: Module) -> set[Value]:
    """The array parameters whose memory may be written, if only through another."""
    written = written_pointers(module)
    aliases = (pair for pair in module.overlaps if written.intersection(pair))
    return written.intersection(module.arrays).union(*aliases)
