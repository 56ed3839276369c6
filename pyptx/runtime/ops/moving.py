"""Fills and copies in an op's body. They are launches too, so that a trace has one kind of step."""

from __future__ import annotations

from typing import Any

from pyptx.abi.elements import Struct
from pyptx.abi.layout import dense
from pyptx.abi.signature import VECTOR_BYTES
from pyptx.abi.types import ScalarType, u8
from pyptx.errors import Error
from pyptx.lang.memory import store
from pyptx.lang.threads import global_idx
from pyptx.runtime.arrays.transfer import copy_elements, index_of
from pyptx.runtime.launch.kernel import own_kernel
from pyptx.runtime.memory import indexing
from pyptx.runtime.ops.traced import Traced

_THREADS = 256


@own_kernel
def _fill_vectors(target: Any, value: Any) -> None:
    width = VECTOR_BYTES // target.itemsize
    start, item = global_idx.x * width, target.dtype(value)
    if start + width <= len(target):
        store(target, start, (item,) * width)
    else:
        for i in range(start, len(target)):
            target[i] = item


@own_kernel
def _fill_elements(target: Any, value: Any) -> None:
    if global_idx.x < target.size:
        target[index_of(global_idx.x, target.shape)] = value


def _blocks(count: int, each: int) -> int:
    return (count + each - 1) // each


def _flat(array: Traced) -> Traced:
    return array.view_of(dense(array.layout.element, (array.size,)))


def fill(target: Traced, number: Any) -> None:
    if target.is_contiguous:
        each = _THREADS * VECTOR_BYTES // target.itemsize
        _fill_vectors[_blocks(target.size, each), _THREADS](_flat(target), number)
    else:
        _fill_elements[_blocks(target.size, _THREADS), _THREADS](target, number)


def clear(array: Traced) -> None:
    """Of a new array."""
    is_scalar = isinstance(array.layout.element, ScalarType)
    fill(_flat(array) if is_scalar else array.view_of(dense(u8, (array.nbytes,))), 0)


def copy(target: Traced, source: Traced) -> None:
    """They must not overlap."""
    elements = target.layout.element, source.layout.element
    if elements[0] != elements[1] and any(isinstance(x, Struct) for x in elements):
        raise Error(f"an op cannot convert {source.dtype!r} to {target.dtype!r}", "use a kernel")
    source = source.view_of(indexing.broadcast(source.layout, target.shape))
    if target.ndim != 1 and target.is_contiguous and source.is_contiguous:
        target, source = _flat(target), _flat(source)
    copy_elements[_blocks(target.size, _THREADS), _THREADS](target, source)
