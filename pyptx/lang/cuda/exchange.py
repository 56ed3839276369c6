"""What the matrix instructions share: their text, and the CPU's way to pass words among lanes."""

from __future__ import annotations

from typing import Any

from pyptx.abi.types import bf16, f8e4m3, f8e5m2, f16, f32, i8, i32, u8, u32
from pyptx.errors import CompileError
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.packed import PTX_NAMES, Packed
from pyptx.lang.internal import is_checked, model_state, observe, peer, shared_at
from pyptx.lang.memory import local
from pyptx.lang.primitive import evaluated
from pyptx.lang.threads import WARP_SIZE, lane_id
from pyptx.lang.tile.shared import CHUNK, SharedTile
from pyptx.lang.warp import ballot

COPIES, PRODUCTS, STORES = range(3)  # what a thread can wait for, to the checker
DEPTH_BYTES = 32  # of each factor's row, that one instruction multiplies
_NAMES = {**PTX_NAMES, i8: "s8", f32: "f32", i32: "s32"}


def registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


@evaluated
def product_types(shapes: Any, types: Any) -> tuple[str, str, str]:
    """PTX's names for the types of the accumulator and the factors, if these can multiply."""
    c, a, b = shapes
    sum_type, left, right = types
    if (a[0], a[1], b[1]) != (c[0], b[0], c[1]):
        problem = f"a product of {a} and {b} does not fit an accumulator of {c}"
        raise CompileError(problem, "use (M, K), (K, N) and (M, N); `.T` transposes a shared tile")
    is_fp8 = {left, right} <= {f8e4m3, f8e5m2}
    if not (is_fp8 or (left == right and left in (f16, bf16, i8, f32))):
        hint = "both must be f16, bf16, fp8, i8, or f32, which is cut to tf32"
        raise CompileError(f"tensor cores cannot multiply {left} by {right}", hint)
    if sum_type != (wanted := i32 if left == i8 else f32):
        problem = f"products of {left} add up in {wanted}, not {sum_type}"
        raise CompileError(problem, "set the accumulator's `dtype`")
    if a[1] * left.itemsize % DEPTH_BYTES:
        problem = f"the depth of a product of {left} cannot be {a[1]}"
        raise CompileError(problem, f"use a multiple of {DEPTH_BYTES // left.itemsize}")
    if left == f32:
        return "f32", "tf32", "tf32"
    return _NAMES[wanted], _NAMES[left], _NAMES[right]


def converge() -> None:
    """Wait for the warp, as these instructions do, without ordering memory for the checker."""
    ballot(True)


def observe_tile(event: Const[str], tile: SharedTile, other: Any, rank: Any = None) -> None:
    """Tell the checker of an asynchronous access, a run of adjacent bytes at a time."""
    if not is_checked():
        return
    stored = tile._stored()
    size = tile.dtype.itemsize
    rows, columns = stored.shape
    is_narrow = columns * size < stored._pitch
    width, height = (CHUNK // size, 1) if is_narrow else (stored._pitch // size, rows)
    for number in unroll(range(rows // height * (columns // width)), by=1):
        row, run = divmod(number, columns // width)
        start = shared_at(stored._address(row, run * width), 1, u8, quiet=True)
        observe(event, start if rank is None else peer(start, rank), height * width * size, other)


def exchanged(words: Any) -> Any:
    """An array with a row for each of `words`, which has what each lane offered."""
    table = model_state("exchange").reshape(-1, WARP_SIZE)
    converge()
    for i, word in enumerate(words):
        table[i, lane_id()] = word
    converge()
    return table


def as_array(values: Any) -> Any:
    array = local(len(values), type(values[0]))
    array[:] = values
    return array


def half_of(word: Any, place: Any) -> Any:
    """The 16 bits of a u32 that lie at an even `place`, or at an odd one."""
    return u32(word) >> u32(place & 1) * 16 & 0xFFFF


def add_products(sums: Any, types: Const[Any], left: Any, right: Any) -> None:
    """On the CPU: one step of depth, for 16 rows of an accumulator whose values are `sums`.

    `left` has this lane's four words of those rows. `right(j)` gives its two of columns `8 * j` on.
    """
    group, place = divmod(lane_id(), 4)
    table = exchanged(left)
    rows = [_factor_row(table, types[0], sums.dtype, group, (n, n + 2)) for n in (0, 1)]
    for j in unroll(range(len(sums) // 4), by=1):
        table = exchanged(right(j))
        for odd in (0, 1):
            column = _factor_row(table, types[1], sums.dtype, 2 * place + odd, (0, 1))
            sums[4 * j + odd] += _dot(rows[0], column)
            sums[4 * j + odd + 2] += _dot(rows[1], column)


def _factor_row(table: Any, dtype: Any, sum_type: Any, group: Any, words: Const[Any]) -> Any:
    """The 32 bytes of a row that the four lanes of `group` hold, in two of their words."""
    held = [Packed(dtype, table[word, 4 * group + lane]) for word in words for lane in range(4)]
    return [sum_type(item) for packed in held for item in packed._items()]


def _dot(xs: Any, ys: Any) -> Any:
    return sum([x * y for x, y in zip(xs[1:], ys[1:], strict=True)], xs[0] * ys[0])
