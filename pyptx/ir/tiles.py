"""The ops on tiles, which a whole block holds. None is left once the front end has lowered them.

A `body` is a function of one element of each tile. The numbers that it uses from around it follow
the tiles among the op's operands.
"""

from __future__ import annotations

import math
from functools import cache

from pyptx.ir import ops
from pyptx.ir.nodes import Value
from pyptx.ir.types import Type


class TileType(Type):
    def __init__(self, element: Type, shape: tuple[int, ...]) -> None:
        super().__init__(f"{element}[{', '.join(map(str, shape))}]", "tile", element.bits)
        self.element, self.shape, self.count = element, shape, math.prod(shape)


tile_type = cache(TileType)


def is_tile(value: Value) -> bool:
    return isinstance(value.type, TileType)


def type_of(value: Value) -> TileType:
    assert isinstance(value.type, TileType)
    return value.type


def _spec(name: str, effect: ops.Effect = ops.Effect.PURE) -> ops.OpSpec:
    ops.ALL.remove(spec := ops.OpSpec(f"tile_{name}", effect, lambda args, results: False))
    return spec


FULL = _spec("full")  # of a number
INDEX = _spec("index")  # axis: each element is its own index along that
VIEW = _spec("view")  # strides, offset: in elements of the operand, taken in C's order
MAP = _spec("map")  # body, shape: of the operands, which are broadcast to that shape
VISIT = _spec("visit", ops.Effect.WRITE)  # the same, with a body that uses memory or may fail
REDUCE = _spec("reduce")  # body, axes, neutral: the body combines two sets of elements
SCAN = _spec("scan")  # body, axis, neutral: the same, for running totals
PRODUCT = _spec("product")  # tf32: `a @ b`, and maybe a third operand that is added
# These have an `array`. Its base, offset, lengths and strides come first, and then the corner.
LOAD = _spec("load", ops.Effect.READ)  # the last operand is the fill
STORE = _spec("store", ops.Effect.WRITE)  # the last operand is the tile
ALL = frozenset({FULL, INDEX, VIEW, MAP, VISIT, REDUCE, SCAN, PRODUCT, LOAD, STORE})
