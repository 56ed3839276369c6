"""Kinds of element types, and the types in which kernels compute with them."""

from __future__ import annotations

from functools import cache

import pyptx as px

from .types import DType

HALVES = (px.f16, px.bf16)
FLOATS = (*HALVES, px.f32, px.f64)
_SIGNED = (px.i8, px.i16, px.i32, px.i64)
_UNSIGNED = (px.u8, px.u16, px.u32, px.u64)


def is_scalar_type(dtype: object) -> bool:
    """Whether the elements are numbers, and not structs."""
    return type(dtype) is type(px.f32)


def is_real(dtype: object) -> bool:
    return is_scalar_type(dtype) and dtype not in (px.c64, px.c128)


def compute_type(dtype: DType) -> DType:
    """For floats: the narrow ones are computed in f32."""
    return px.f64 if dtype == px.f64 else px.f32


@cache
def sum_type(dtype: DType) -> DType:
    """Integers add in 64 bits, and narrow floats in f32."""
    if dtype in (px.f64, px.c64, px.c128):
        return dtype
    if dtype in _UNSIGNED:
        return px.u64
    if dtype in _SIGNED or dtype == px.bool:
        return px.i64
    return px.f32
