"""Primitives for pyptx's own library. They are not public."""

from __future__ import annotations

from typing import Any

from pyptx.lang.primitive import primitive


@primitive
def choose(condition: Any, a: Any, b: Any) -> Any:
    """A copy of `a` or of `b`, without a branch and without aliasing either."""


@primitive
def matches(a: Any, b: Any) -> Any:
    """How Python's containers compare items: an object matches itself, whatever its `==` says."""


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
def array_beside(anchor: Any, address: Any, align: int, shape: Any, steps: Any, dtype: Any) -> Any:
    """The array at an address, as a view of `anchor`. With None for `steps`, it is contiguous."""


@primitive
def call_c(address: Any, returns: Any, *args: Any) -> Any:
    """Call the C function at an address. Only the CPU back end can."""


@primitive
def grid_words() -> Any:
    """Two u32 that all blocks of a cooperative launch share, and that start at zero."""


@primitive
def give_way() -> None:
    """Let another block run, on a device where blocks are the system's threads."""


@primitive
def require(condition: Any, problem: str, hint: str) -> None:
    """A compile error, unless `condition` is known to hold."""


@primitive
def require_architecture(what: str, first: int, last: int | None = None) -> None:
    """A compile error on a GPU whose compute capability is outside this range."""


@primitive
def has_ptx() -> Any:
    """Whether the target runs inline PTX. If not, an instruction's model stands in."""


@primitive
def has_architecture(first: int) -> Any:
    """Whether the target is a GPU of at least this compute capability."""


@primitive
def is_known(value: Any) -> Any:
    """Whether a number is known at compile time."""


@primitive
def register_share() -> Any:
    """How many registers the launch bounds leave for each thread; None without both bounds."""


@primitive
def space_of(value: Any) -> Any:
    """Where an array lies, as in "shared"; None if `value` is no array."""


@primitive
def note_types(values: Any) -> None:
    """Tell the caller of the compiler which scalar types a number, or a tuple of them, has."""


@primitive
def shared_address(array: Any) -> Any:
    """Where a shared array starts, as a u32 that counts from the block's shared memory."""


@primitive
def shared_at(address: Any, shape: Any, dtype: Any, quiet: bool = False) -> Any:
    """The contiguous array at a `shared_address`. The checker does not see it if it is `quiet`."""


@primitive
def peer(array: Any, rank: Any) -> Any:
    """A shared array, as the block of that rank has it."""


@primitive
def read_address(array: Any, index: Any) -> Any:
    """The generic address of one element, which will only be read."""


@primitive
def tensor_map(array: Any, inner: int, box: Any, step: Any, swizzle: int, writes: bool) -> Any:
    """The address of a tensor map of an argument, whose axis `inner` must have adjacent items."""


@primitive
def wait_while(array: Any, value: Any) -> None:
    """On the CPU: let the cluster's other threads run while `array[0]` is `value`."""


@primitive
def model_state(name: str) -> Any:
    """On the CPU: the warp's "exchange", of 32 by 8 u32, or the block's 16 zeroed "barriers"."""


@primitive
def observe(event: str, *args: Any) -> None:
    """Tell the CPU's checker of an event. An array stands for its address."""


@primitive
def is_checked() -> Any:
    """Whether the kernel has `check=True`."""


@primitive
def is_differentiated() -> Any:
    """Whether a derivative is being taken of this code."""


@primitive
def with_slopes_of(value: Any, model: Any) -> Any:
    """A float, with the derivatives of `model`: the same function, written without branches."""


@primitive
def linear_sum(group: str, value: Any) -> Any:
    """Under a derivative: a float's sum over the "block" or the "warp", as a single step."""


@primitive
def can_fail() -> Any:
    """Whether an `assert` or a check may end some of a block's threads and not the others."""


@primitive
def anyone_failed() -> Any:
    """Whether a thread of this launch has failed."""


@primitive
def meeting_words(count: int) -> Any:
    """A shared array of u32, the same one at every call, that is zero when the block starts."""


@primitive
def stop_after_failure() -> None:
    """End this thread if another has failed."""


@primitive
def broadcast_call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """`function` of each element of the arrays among its arguments. `out` is as NumPy's."""
