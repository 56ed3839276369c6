"""The shared tiles through which both tensor core loops take the factors of a product."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import pyptx as px
from pyptx import tile

from ..support.types import DType

DEPTH_BYTES = 128  # of a tile along K, which is one row of the widest swizzle


class Stages(Protocol):
    """Several tiles of one shape: what `tile.shared` gives for three lengths."""

    def __len__(self) -> int: ...
    def __getitem__(self, stage: int) -> tile.SharedTile: ...


class Factors(NamedTuple):
    """Stage `i` of the left factor is multiplied with stage `i` of the right."""

    lefts: Stages
    rights: Stages


def sum_type(dtype: object) -> DType:
    """In which tensor cores add such products."""
    return px.i32 if dtype == px.i8 else px.f32


def factor_tiles(
    stages: px.Const[int],
    shape: px.Const[tuple[int, int]],
    dtype: DType,
    transposed: px.Const[bool],
) -> Stages:
    """If `transposed`, a tile's columns are adjacent in memory, as they are in its source."""
    rows, columns = shape
    if transposed:
        return tile.shared((stages, columns, rows), dtype).T
    return tile.shared((stages, rows, columns), dtype)
