"""Arrays that a block holds together; and the parts beneath them, for one warp or warpgroup."""

from pyptx.lang.tile.copies import copy_async, store
from pyptx.lang.tile.fragments import Accumulator, Operand, across_row, zeros
from pyptx.lang.tile.pipeline import Pipeline, pipeline
from pyptx.lang.tile.shared import SharedTile, shared
from pyptx.lang.tile.values import Tile, arange, atomic_add, dot, full, gather, load, map, scatter

__all__ = [
    "Accumulator",
    "Operand",
    "Pipeline",
    "SharedTile",
    "Tile",
    "across_row",
    "arange",
    "atomic_add",
    "copy_async",
    "dot",
    "full",
    "gather",
    "load",
    "map",
    "pipeline",
    "scatter",
    "shared",
    "store",
    "zeros",
]
