"""Primitives for pyptx's own library. They are not public."""

from __future__ import annotations

from typing import Any

from pyptx.lang.primitive import primitive


@primitive
def choose(condition: Any, a: Any, b: Any) -> Any:
    """A copy of `a` or of `b`, without a branch and without aliasing either."""


@primitive
def zero_like(value: Any) -> Any:
    """`value` with every number in it set to zero."""


@primitive
def like(value: Any, model: Any) -> Any:
    """`value` converted to the type of `model`."""


@primitive
def shuffle_words(mode: str, value: Any, lane: Any, mask: Any) -> Any:
    """Shuffle any number, tuple or struct, 32 bits at a time."""


@primitive
def stash(slot: Any, value: Any) -> None:
    """Keep `value` in one of 32 slots of shared memory that all values of its type use."""


@primitive
def unstash(slot: Any, model: Any) -> Any:
    """Read what `stash` kept for values of the type of `model`."""


@primitive
def block_word() -> Any:
    """A shared array of one u32, the same one at every call."""


@primitive
def c_math(name: str, *args: Any) -> Any:
    """A function of C's math library."""


@primitive
def array_at(address: Any, shape: Any, dtype: Any) -> Any:
    """The contiguous array at an address."""


@primitive
def call_c(address: Any, returns: Any, *args: Any) -> Any:
    """Call the C function at an address. Only the CPU back end can."""


@primitive
def grid_words() -> Any:
    """Two u32 that all blocks of a cooperative launch share, and that start at zero."""


@primitive
def give_way() -> None:
    """Let another block run, on a device where blocks are the system's threads."""
