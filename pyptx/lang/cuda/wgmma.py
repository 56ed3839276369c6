"""Hopper's asynchronous matrix product, which four warps compute from shared memory."""

from __future__ import annotations

from typing import Any

from pyptx.abi.types import u32, u64
from pyptx.errors import CompileError
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.asm import asm, inout
from pyptx.lang.cuda.exchange import (
    DEPTH_BYTES,
    PRODUCTS,
    add_products,
    as_array,
    converge,
    half_of,
    observe_tile,
    product_types,
    registers,
)
from pyptx.lang.cuda.meetings import gather_warpgroup
from pyptx.lang.internal import has_ptx, is_known, observe, require, require_architecture, shared_at
from pyptx.lang.primitive import evaluated
from pyptx.lang.threads import WARPGROUP_SIZE, lane_id, sync_warp
from pyptx.lang.tile.fragments import Accumulator, Operand, first_row, require_accumulator
from pyptx.lang.tile.shared import CHUNK, SharedTile, require_tile, twist

# A descriptor tells the instruction where a factor is. It has three fields in units of 16 bytes:
# the address, the distance between panels, and that between groups of 8 stored rows.
_PANELS, _GROUPS, _MODE = 16, 32, 62
_FIELD = (1 << 14) - 1
_MODES = {128: 1, 64: 2, 32: 3}
_ROWS = 64
_MAX_COLUMNS = 256


@evaluated
def _descriptor_parts(
    shape: Any, height: int, itemsize: int, is_transposed: bool, swizzle: int, panel: int
) -> tuple[int, int, tuple[int, ...]]:
    """The constant halves of a descriptor, and what to add for each instruction.

    `shape` ends with the depth. An instruction takes `height` of the other axis.
    """
    if not swizzle:
        raise CompileError("wgmma needs swizzled tiles", "leave `swizzle` out of px.tile.shared")
    if is_transposed and (itemsize != 2 or height * itemsize % swizzle):
        raise CompileError(
            "wgmma cannot read this tile, whose items are not adjacent along the depth",
            f"that needs 16-bit items and whole panels, here of {swizzle} bytes; or store it the "
            "other way round, and pass its `.T`",
        )
    steps = []
    for first in range(0, shape[0], height):
        for k in range(0, shape[1], DEPTH_BYTES // itemsize):
            row, byte = (k, first * itemsize) if is_transposed else (first, k * itemsize)
            steps.append((byte // swizzle * panel + row * swizzle + byte % swizzle) // CHUNK)
    between_panels = panel // CHUNK if is_transposed else 1
    low = between_panels << _PANELS
    high = 8 * swizzle // CHUNK | _MODES[swizzle] << (_MODE - _GROUPS)
    return low, high, tuple(steps)


def _descriptors(tile: SharedTile, height: Const[int]) -> Any:
    low, high, steps = _descriptor_parts(
        tile.shape, height, tile.dtype.itemsize, tile._is_transposed, tile.swizzle, tile._panel
    )
    first = (tile._start + tile._left >> 4 & _FIELD) + low
    return [u64(first + step) | high << _GROUPS for step in steps]


@evaluated
def _text(shape: Any, steps: int, itemsize: int, types: Any, transposed: Any) -> str:
    """The operands: the accumulator, whether to add to it, descriptors of `b`, and then `a`."""
    m, n = shape
    in_registers = transposed[0] is None
    if n > _MAX_COLUMNS or (types[0] == "s32" and n > 32 and n % 16):
        hint = f"use up to {_MAX_COLUMNS}, and for i8 a multiple of 16"
        raise CompileError(f"wgmma cannot make {n} columns", hint)
    name = f"wgmma.mma_async.sync.aligned.m64n{n}k{DEPTH_BYTES // itemsize}.{'.'.join(types)}"
    flags = "" if types[0] == "s32" else ", 1, 1"
    if itemsize == 2:
        flags += "".join(f", {int(x)}" for x in transposed if x is not None)
    first_b = m * n // WARPGROUP_SIZE + 1
    lines = [
        f"{{ .reg .pred adds; setp.ne.u32 adds, ${first_b - 1}, 0;",
        "wgmma.fence.sync.aligned;",
    ]
    for k in range(steps):
        for i in range(m // _ROWS):
            a = first_b + steps + (i * steps + k) * (4 if in_registers else 1)
            factors = f"{registers(a, 4) if in_registers else f'${a}'}, ${first_b + k}"
            sums = registers(i * n // 2, n // 2)
            lines.append(f"{name} {sums}, {factors}, {1 if k else 'adds'}{flags};")
    return "\n\t".join([*lines, "wgmma.commit_group.sync.aligned; }"])


def wgmma(accumulator: Accumulator, a: Any, b: SharedTile, add: Any = True) -> None:
    """Start `accumulator += a @ b`, or `=` unless `add`. The whole warpgroup must make the call.

    `a` is a shared tile or an operand with `warps=4`. Until `wgmma_wait`, the accumulator cannot
    be read, and the tiles must not change.
    """
    require_architecture("wgmma", 90, 90)
    require_accumulator(accumulator)
    require(accumulator.warps == 4, "wgmma needs a warpgroup's accumulator", "give it `warps=4`")
    require_tile(b, "`b`")
    if not (in_registers := isinstance(a, Operand) and (a.role, a.warps) == ("a", 4)):
        require_tile(a, "`a`, unless it is a warpgroup's operand,")
    values = accumulator._values
    size = a.dtype.itemsize
    types = product_types(
        (accumulator.shape, a.shape, b.shape), (type(values[0]), a.dtype, b.dtype)
    )
    transposed = None if in_registers else a._is_transposed, not b._is_transposed
    left = a._words if in_registers else _descriptors(a, _ROWS)
    right = _descriptors(b.T, b.shape[1])
    text = _text(accumulator.shape, len(right), size, types, transposed)
    gather_warpgroup()
    if has_ptx() and is_known(add) and not add:
        values[:] = asm(text, 0, *right, *left, returns=(type(values[0]),) * len(values))
    elif has_ptx():
        values[:] = asm(text, inout(values), u32(bool(add)), *right, *left)
    else:
        converge()
        if lane_id() == 0:
            if not in_registers:
                observe_tile("async_read", a, PRODUCTS)
            observe_tile("async_read", b, PRODUCTS)
            observe("commit", PRODUCTS)
        sums = as_array(values)
        if not add:
            sums[:] = 0
        _model(sums, as_array(left), as_array(right), (a.dtype, b.dtype), transposed, b.shape[1])
        values[:] = tuple(sums)
    accumulator._is_idle[0] = False


def wgmma_wait(*accumulators: Accumulator, pending: Const[int] = 0) -> None:
    """Wait until all but the last `pending` of this warp's `wgmma` calls are done.

    The `accumulators`, which none of those last calls may write, can then be read.
    """
    require_architecture("wgmma_wait", 90, 90)
    require(0 <= pending < 8, f"`pending` cannot be {pending}", "use 0 to 7")
    if has_ptx():
        asm("wgmma.wait_group.sync.aligned $0;", pending)
    else:
        converge()
        observe("wait", PRODUCTS, pending)
        sync_warp()
    for accumulator in accumulators:
        require_accumulator(accumulator)
        if has_ptx():  # or LLVM could use the values before the wait
            accumulator._values[:] = asm("", inout(accumulator._values))
        accumulator._is_idle[0] = True


def _read(descriptor: Any, position: Any, half: Const[int], transposed: Const[bool]) -> Any:
    """On the CPU: this lane's word of a row or a column, in one half of an instruction's depth."""
    start, panels, groups = (u32(descriptor >> i & _FIELD) * CHUNK for i in (0, _PANELS, _GROUPS))
    bits = 8 - u32(descriptor >> _MODE)
    swizzle, at, place = u32(1) << bits, u32(position), u32(lane_id() % 4)

    def word(address: Any) -> Any:
        return shared_at(address ^ twist(address, swizzle), (), u32, True)[()]

    if not transposed:
        return word(start + at // 8 * groups + at % 8 * swizzle + half * CHUNK + 4 * place)
    byte = at // 2 * 4
    start += (byte >> bits) * panels + (byte & swizzle - 1) + half * groups
    low, high = [half_of(word(start + (2 * place + i) * swizzle), at) for i in (0, 1)]
    return low | high << 16


def _model(
    sums: Any, left: Any, right: Any, types: Const[Any], transposed: Const[Any], columns: Const[int]
) -> None:
    group, count = lane_id() // 4, columns // 2  # of a lane's values, in 64 rows

    def step(number: int) -> None:
        i, k = divmod(number, len(right))
        if transposed[0] is None:
            words = [left[4 * number + n] for n in range(4)]
        else:
            rows = [first_row(4) + group + n for n in (0, 8)]
            words = [_read(left[number], n, half, transposed[0]) for half in (0, 1) for n in rows]
        add_products(
            sums[i * count :][:count],
            types,
            words,
            lambda j: [_read(right[k], 8 * j + group, half, transposed[1]) for half in (0, 1)],
        )

    for number in unroll(range(len(sums) // count * len(right)), by=1):
        step(number)
