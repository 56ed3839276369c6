"""Matrices that threads hold together, and a pipeline that feeds them, for kernels."""

from pyptx.lang.tile.copies import copy_async, store
from pyptx.lang.tile.fragments import Accumulator, Operand, across_row, zeros
from pyptx.lang.tile.pipeline import Pipeline, pipeline
from pyptx.lang.tile.shared import SharedTile, shared

__all__ = [
    "Accumulator",
    "Operand",
    "Pipeline",
    "SharedTile",
    "across_row",
    "copy_async",
    "pipeline",
    "shared",
    "store",
    "zeros",
]
