"""Simplifies a kernel's tile ops before anything is chosen for them."""

from __future__ import annotations

from collections import Counter

from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.passes.dead_code import remove_dead_code


def tidy(module: ir.Module) -> None:
    _drop_copies(module.entry)
    remove_dead_code(module)
    _add_inside_products(module.entry)
    remove_dead_code(module)


def _drop_copies(function: ir.Function) -> None:
    """Such as a conversion to the type that a tile has already."""
    originals: dict[ir.Value, ir.Value] = {}
    for op in function.body.walk():
        op.args = [originals.get(x, x) for x in op.args]
        if op.spec is tiles.MAP:
            body = op.attrs["body"]
            given = dict(zip(body.region.params, op.args, strict=False))
            for result, number in zip(op.results, body.results, strict=True):
                if number.ir in given and given[number.ir].type is result.type:
                    originals[result] = given[number.ir]


def _add_inside_products(function: ir.Function) -> None:
    """`total + a @ b` becomes one op, as tensor cores add to what they are given."""
    uses = Counter(arg for op in function.body.walk() for arg in op.args)
    regions = [function.body, *(x for op in function.body.walk() for x in op.regions)]
    for region in regions:
        products: dict[ir.Value, ir.Op] = {}
        for op in region.ops:
            if op.spec is tiles.PRODUCT and uses[op.result] == 1:
                products[op.result] = op
            elif _is_plain_sum(op) and (found := [x for x in op.args if x in products]):
                product, addend = products[found[-1]], op.args[1 - op.args.index(found[-1])]
                op.spec, op.args, op.attrs = tiles.PRODUCT, [*product.args, addend], product.attrs


def _is_plain_sum(op: ir.Op) -> bool:
    if op.spec is not tiles.MAP or [x.type for x in op.args] != [op.result.type] * 2:
        return False
    body = op.attrs["body"]
    steps = body.region.ops
    is_one_addition = len(steps) == len(op.results) == 1 and steps[0].spec is ops.ADD
    return (
        is_one_addition
        and {*steps[0].args} == {*body.region.params}
        and body.results[0].ir is steps[0].result
    )
