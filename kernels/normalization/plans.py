"""On the host: checking the arrays of a kernel that works on rows, and dealing out its threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import pyptx as px

from ..support.arguments import Call
from ..support.dtypes import FLOATS
from ..support.hardware import REGISTER_BYTES, VECTOR_BYTES, is_cpu
from ..support.indexing import ceil_div, next_power_of_two
from ..support.layouts import (
    has_vectors,
    is_contiguous,
)
from .rows import BLOCK_SIZES, Plan

# A group grows until each of its threads has this many runs of 16 bytes, or of one element.
_USUAL_VECTOR_RUNS = 4
_USUAL_SINGLE_RUNS = 16
_CPU_REGISTERS = 2

KernelsByBlock: TypeAlias = dict[int, px.Kernel]


def checked_output(call: Call, matrices: int = 1, hint: str = "") -> px.Array:
    """The call's first arrays are `matrices` alike, and the rest have an element for each column.

    `hint` says what to do if the matrices differ.
    """
    first = call.arrays[0]
    call.require_type(*FLOATS)
    call.require(first.ndim, "the array needs an axis", "reshape it")
    for matrix in call.arrays[1:matrices]:
        is_alike = matrix.shape == first.shape and matrix.dtype == first.dtype
        call.require(is_alike, "the arrays differ in shape or type", hint)
    for vector in [x for x in call.arrays[matrices:] if x is not None]:
        fits = vector.shape == first.shape[-1:] and vector.dtype in FLOATS
        call.require(fits, "a weight or a bias must be floats, one for each column", "flatten it")
    return call.output(first.shape, first.dtype, is_contiguous, in_place=True)


def plan_for(*matrices: px.Array, registers: int, most_threads: int) -> Plan:
    """A thread may use `registers` to hold its part of each matrix's row."""
    length, itemsize = matrices[0].shape[-1], matrices[0].itemsize
    width = VECTOR_BYTES // itemsize
    if is_cpu(px.Device()):  # its cache holds a row, and its vectors run across the threads
        width, registers, most_threads = 1, _CPU_REGISTERS, BLOCK_SIZES[0]
    elif length % width or not all(has_vectors(matrix) for matrix in matrices):
        width = 1
    runs_in_row = length // width
    most_runs = registers // ceil_div(itemsize, REGISTER_BYTES) // width
    usual_runs = min(most_runs, _USUAL_SINGLE_RUNS if width == 1 else _USUAL_VECTOR_RUNS)
    group = min(next_power_of_two(ceil_div(runs_in_row, usual_runs)), most_threads)
    runs = ceil_div(runs_in_row, group)
    is_whole = runs * group == runs_in_row
    return Plan(group, width, runs if runs <= most_runs else 0, is_whole)


def kernels_by_block(
    function: Callable[..., None], most_threads: int, resident_threads: int | None = None
) -> KernelsByBlock:
    """A kernel for each size of block, so that small ones may use more registers.

    With `resident_threads`, that many must fit on a multiprocessor.
    """
    kernels = {}
    for block in BLOCK_SIZES:
        if block <= most_threads:
            min_blocks = resident_threads // block if resident_threads else None
            kernels[block] = px.kernel(function, max_threads=block, min_blocks=min_blocks)
    return kernels
