"""The primitives that `pyptx.rt` is written with. It makes `arguments` and `throw` public."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from pyptx.lang.primitive import outside_kernel, primitive

T = TypeVar("T")
Numbers = tuple[float, ...]  # those of a payload

# What a function may be running as. Errors use these words.
RAYGEN, CLOSEST_HIT, MISS = "a raygen function", "a closest-hit function", "a miss function"
ANY_HIT, INTERSECTION = "an any-hit function", "an intersection function"
DIRECT, CONTINUATION = "a direct callable", "a continuation callable"
EXCEPTION = "an exception function"
MAY_TRACE = RAYGEN, CLOSEST_HIT, MISS, CONTINUATION


@primitive
def arguments() -> Any:
    """The arguments of the raygen function, as attributes. Any of its programs can read them."""


@primitive
def throw(value: Any) -> NoReturn:
    """End this ray's thread, and give `value` to the raygen function's `exception=` function.

    It is a number, or a struct of up to 32 bytes. Without such a function, this is a KernelError.
    """
    raise outside_kernel("throw")


# A value that programs pass to each other is taken apart. Its layout has all but the numbers.


@primitive
def split(value: Any, what: str) -> Any:
    """A layout, and a tuple of numbers. Python's floats become f32."""


@primitive
def numbers_for(layout: Any, value: Any, what: str) -> Numbers:
    """The numbers of `value`, in the types that `layout` has."""
    raise outside_kernel("numbers_for")


@primitive
def join(layout: Any, numbers: Any) -> Any:
    """A new value, which can be changed."""


@primitive
def overwrite(target: Any, source: Any) -> None:
    """Assign each field of `source` to `target`, if that is a struct that can be changed."""


@primitive
def sealed(value: Any) -> Any:
    """A copy that cannot be changed, and nor can the variables that its functions share."""


@primitive
def present(value: Any) -> Any:
    """`value`, which may be None on other paths than this."""


@primitive
def layout_of(function: Any, what: str) -> Any:
    """That of what `function()` would give, if not None. It is not called."""


@primitive
def as_words(numbers: Any, what: str) -> Any:
    """Their bits, as at most eight u32."""


@primitive
def from_words(layout: Any, word: Any) -> Any:
    """The value whose numbers `as_words` was given. `word(i)` gives each."""


@primitive
def struct_of(cls: Any, names: Any, items: Any) -> Any:
    """An instance with these fields, which cannot be changed. None of the class's code runs."""


@primitive
def array_within(pool: Any, start: Any, shape: Any, dtype: Any) -> Any:
    """The read-only array that begins `16 * start` bytes into `pool`."""


# Programs


@primitive
def is_raygen() -> Any:
    """Whether the kernel is a raygen function."""


@primitive
def uses_optix() -> Any:
    """Whether it is one that runs through OptiX."""


@primitive
def running_as(role: str, function: Callable[..., T], *args: Any) -> T:
    """Call `function`, with only the rights of that role."""
    raise outside_kernel("running_as")


@primitive
def descend(function: Any, query: Any, numbers: Any) -> Any:
    """Trace without OptiX: `function(query, numbers)` gives new numbers, and may trace again."""


@primitive
def share(function: Any, query: Any, numbers: Any) -> Any:
    """`function(query, numbers)`. Where traces nest, all calls with one query share its code.

    Its local arrays then stay out of the frames that pile up, too.
    """


@primitive
def call_table(function: Any, index: Any, count: int, role: str, args: Any) -> Any:
    """`function(index, args)`. To OptiX, it is a callable for each index below `count`."""


@primitive
def optix(name: str, returns: Any, *args: Any) -> Any:
    """One of OptiX's device functions. `returns` is a type, a tuple of types, or None."""


@primitive
def optix_trace(
    ray: Any, has_instances: bool, query: Any, numbers: Any, miss: Any, hit_groups: Any
) -> Numbers:
    """The numbers as the programs left them. `ray` has OptiX's arguments, from handle to flags.

    A program is called as `miss(query, numbers)`, or `f(query, numbers, kind)` for the three in
    `hit_groups[kind]` that are not None.
    """
    raise outside_kernel("optix_trace")


@primitive
def keep(numbers: Any) -> None:
    """In a program of `optix_trace`: make these the ray's numbers."""
