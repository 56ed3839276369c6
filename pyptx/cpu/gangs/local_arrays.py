"""Chooses how the lanes of a gang lay out their copies of each `px.local` array."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.nodes import Constant, Function, Module, Op, Value
from pyptx.ir.rewriting import rewrite
from pyptx.ir.types import PTR

_DERIVATIONS = (ops.OFFSET, ops.CONVERT)


class Interleaved(NamedTuple):
    """An array that holds all lanes' first item, then all their second, and so on."""

    item_size: int
    pointers: list[Value]


def interleave(module: Module) -> dict[Value, Interleaved]:
    """For each pointer into such an array. One vector access then serves every lane.

    The copies of other arrays, whose addresses escape or whose items have several sizes, lie one
    after another.
    """
    arrays = _arrays(module.entry)

    def one_item_at_a_time(b: Builder, op: Op) -> list[Value] | None:
        values = op.results or op.args[1:]
        if op.spec not in (ops.LOAD, ops.STORE) or op.args[0] not in arrays or len(values) == 1:
            return None
        size, results = values[0].type.size, []
        for i, value in enumerate(values):
            pointer = b.offset(op.args[0], i, size)
            args, types = ([pointer], [value.type]) if op.results else ([pointer, value], [])
            results += b.emit(op.spec, args, types, align=size).results
        return results

    if arrays:
        rewrite(module, one_item_at_a_time)
    return _arrays(module.entry)


def _arrays(kernel: Function) -> dict[Value, Interleaved]:
    roots: dict[Value, Value] = {}
    users: defaultdict[Value, list[Op]] = defaultdict(list)
    for op in kernel.body.walk():
        if op.spec is ops.LOCAL:
            roots[op.result] = op.result
        for root in [roots[arg] for arg in op.args if arg in roots]:
            users[root].append(op)
            if op.spec in _DERIVATIONS:
                roots[op.result] = root
    arrays = {}
    for root, found in users.items():
        if size := _item_size(found):
            pointers = [root, *(op.result for op in found if op.spec in _DERIVATIONS)]
            arrays.update(dict.fromkeys(pointers, Interleaved(size, pointers)))
    return arrays


def _item_size(users: list[Op]) -> int | None:
    sizes, steps = set(), []
    for op in users:
        if op.spec is ops.OFFSET:
            index = op.args[1]
            steps.append(op.attrs["scale"] * (index.value if isinstance(index, Constant) else 1))
        elif op.spec is ops.LOAD:
            sizes.add(op.result.type.size)
        elif op.spec is ops.STORE and op.args[1].type is not PTR:
            sizes.add(op.args[1].type.size)
        elif op.spec is not ops.CONVERT:
            return None
    size = sizes.pop() if len(sizes) == 1 else None
    return size if size and not any(step % size for step in steps) else None
