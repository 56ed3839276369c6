"""Memory that a kernel makes for itself, and accesses of several elements at once."""

from __future__ import annotations

from typing import Any

from pyptx.lang.internal import peer, require, space_of
from pyptx.lang.primitive import primitive


@primitive
def shared(shape: Any, dtype: Any, align: int = 16) -> Any:
    """An uninitialised array of constant shape that the threads of a block share."""


@primitive
def local(shape: Any, dtype: Any, align: int = 16) -> Any:
    """An uninitialised array of this thread's own. Constant indices keep it in registers."""


@primitive
def dynamic_shared(dtype: Any, shape: Any = None, offset: Any = 0, align: int = 16) -> Any:
    """A view of the bytes that the launch's `shared=` asked for, from byte `offset` on.

    Without `shape` it has one axis, and all the elements that fit.
    """


def cluster_shared(array: Any, rank: Any) -> Any:
    """A shared array, as block `rank` of this cluster has it. That block must not have exited."""
    require(space_of(array) == "shared", "px.cluster_shared needs a shared array", "use px.shared")
    return peer(array, rank)


@primitive
def load(
    array: Any, index: Any, width: int = 4, count: Any = None, fill: Any = 0, aligned: bool = False
) -> Any:
    """A tuple of the `width` elements from `array[index]` on, along the last axis.

    With `count`, only that many are read and the rest are `fill`. The access is one instruction
    if its alignment can be proved, or if `aligned=True` promises it.
    """


@primitive
def store(array: Any, index: Any, values: Any, count: Any = None, aligned: bool = False) -> None:
    """Write the tuple `values`, or its first `count` items, as `load` would read them."""


@primitive
def address(array: Any) -> Any:
    """The generic address of the first element, as a u64. The array counts as written."""


@primitive
def malloc(shape: Any, dtype: Any) -> Any:
    """An uninitialised array on the device's heap, until `free`. A full heap is a KernelError."""


@primitive
def free(array: Any) -> None:
    """Give back what `malloc` returned."""
