"""Lists of arrays as a kernel's arguments, of any length.

A table in scratch memory says where they are. Small kernels write it from their own parameters,
which, unlike a copy from the host, never waits and can be captured in any graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pyptx.abi.elements import alignment, public_type
from pyptx.abi.layout import dense
from pyptx.abi.signature import VECTOR_BYTES
from pyptx.abi.types import i64
from pyptx.errors import LaunchError
from pyptx.lang.array_list import ArrayList
from pyptx.lang.compile_time import unroll
from pyptx.runtime.devices.device import target_of
from pyptx.runtime.launch.kernel import own_kernel
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops import trees
from pyptx.runtime.ops.traced import WORD_BIAS, Passing, Traced

_FEW_WORDS, _MOST_WORDS = 32, 480  # that one launch writes
_LONG_TUPLE = 8


@own_kernel
def _write_words(part: Any, words: Any) -> None:
    for i in unroll(range(len(words))):
        part[i] = words[i] - WORD_BIAS


def with_tables(value: Any, long_tuples_too: bool) -> Any:
    """An argument, in which each list of an op's arrays has become an ArrayList."""
    if (items := trees.children(value)) is None or type(value) is ArrayList:
        return value
    is_long_tuple = long_tuples_too and type(value) is tuple and len(items) > _LONG_TUPLE
    if (
        (type(value) is list or is_long_tuple)
        and items
        and all(isinstance(x, Traced) for x in items)
    ):
        return _table_of(items)
    changed = [with_tables(item, long_tuples_too) for item in items]
    is_same = all(a is b for a, b in zip(items, changed, strict=True))
    return value if is_same else trees.with_children(value, changed)


def _table_of(arrays: Sequence[Traced]) -> ArrayList:
    first, tracer = arrays[0], arrays[0].storage.tracer
    if not target_of(tracer.device).has_raw_addresses:
        raise LaunchError("WebGPU has no raw addresses, so no lists of arrays", "pass a tuple")
    if other := next((x.dtype for x in arrays if x.layout.element != first.layout.element), None):
        problem = (
            f"a list's arrays must have one type, but these have {first.dtype!r} and {other!r}"
        )
        raise LaunchError(problem, "launch once for each type")
    is_contiguous = all(x.is_contiguous for x in arrays)
    if any(x.ndim != first.ndim for x in arrays):
        if not is_contiguous:
            problem = "a list's arrays differ in rank, so they are flattened; but one has gaps"
            raise LaunchError(problem, "make each contiguous")
        arrays = [x.view_of(dense(x.layout.element, (x.size,))) for x in arrays]
    rows = [[*_row(x, is_contiguous)] for x in arrays]
    words = [word for row in rows for word in row]
    count = _FEW_WORDS if len(words) <= _FEW_WORDS else _MOST_WORDS
    words += [WORD_BIAS] * (-len(words) % count)
    memory = tracer.empty(dense(i64, (len(words),)))
    for start in range(0, len(words), count):
        _write_words[1, 1](memory[start:], tuple(words[start : start + count]))
    table = memory.view_of(dense(i64, (len(rows), len(rows[0]))))
    element = first.layout.element
    made = ArrayList(table, public_type(element), arrays[0].ndim, _alignment(arrays), is_contiguous)
    made.members = tuple(arrays)  # type: ignore[attr-defined]  # no field, so no parameter
    return made


def _row(array: Traced, is_contiguous: bool) -> Iterator[Any]:
    yield array.passed_as(Passing.ADDRESS)
    yield from (length + WORD_BIAS for length in array.shape)
    for stride in () if is_contiguous else array.strides:
        if stride % array.itemsize:
            raise LaunchError("a stride in this list is no whole number of items", "pass copies")
        yield stride // array.itemsize + WORD_BIAS


def _alignment(arrays: Sequence[Traced]) -> int:
    bits = 0
    for array in arrays:
        bits |= array.address
    natural = alignment(arrays[0].layout.element)
    if bits % VECTOR_BYTES == 0:
        return VECTOR_BYTES
    if bits % natural:
        raise LaunchError("an array in this list is misaligned", "pass a copy of it")
    return natural


def lists_in(value: Any) -> Iterator[Any]:
    """Among a launch's arguments, whose arrays may already be Buffers."""
    if type(value) is ArrayList:
        yield value
    elif type(value) is not Buffer:
        for item in trees.children(value) or ():
            yield from lists_in(item)


def members_of(arguments: Any, lists_written: Sequence[bool]) -> Iterator[tuple[Buffer, bool]]:
    for found, is_written in zip(lists_in(arguments), lists_written, strict=True):
        yield from ((member, is_written) for member in found.members)
