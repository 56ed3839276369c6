"""One warp's tensor core instructions: `ldmatrix`, `mma.sync` and `stmatrix`.

Each function issues as many instructions as its operands' shapes need.
"""

from __future__ import annotations

from typing import Any

from pyptx.abi.types import u16, u32
from pyptx.errors import CompileError
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.asm import asm, inout
from pyptx.lang.cuda.exchange import (
    DEPTH_BYTES,
    add_products,
    as_array,
    converge,
    exchanged,
    half_of,
    product_types,
    registers,
)
from pyptx.lang.internal import has_ptx, require, require_architecture, shared_at
from pyptx.lang.memory import local
from pyptx.lang.primitive import evaluated
from pyptx.lang.threads import WARP_SIZE, lane_id
from pyptx.lang.tile.fragments import Accumulator, Operand, first_row, require_accumulator
from pyptx.lang.tile.shared import CHUNK, SharedTile, require_tile


@evaluated
def _blocks(shape: Any, itemsize: int, is_transposed: bool, height: int) -> tuple[Any, ...]:
    """The corners of a tile's blocks of 32 bytes by `height` rows."""
    if itemsize > 4 or (is_transposed and itemsize != 2):
        raise CompileError(
            "these instructions move 16-bit items, or 8-bit and 32-bit ones that are adjacent "
            "along the depth",
            "store such a right factor as (N, K), and pass its `.T`",
        )
    width = DEPTH_BYTES // itemsize
    if shape[0] % height or shape[1] % width:
        hint = f"use a multiple of {height} by a multiple of {width}"
        raise CompileError(f"a tile of {shape} is not whole blocks", hint)
    return tuple((i, j) for i in range(0, shape[0], height) for j in range(0, shape[1], width))


def _addresses(
    tile: SharedTile, top: Any, height: Const[int], goes_down: Const[bool] = True
) -> Any:
    """For each block, the row of one of its four 8 by 8 matrices that this lane points to.

    The second matrix is below the first, or else beside it.
    """
    lane = u32(lane_id())
    size = tile.dtype.itemsize
    odd, upper = lane // 8 % 2, lane // 16  # the two bits of its matrix's number
    down, across = (odd, upper) if goes_down else (upper, odd)
    row, column = down * 8, across * (CHUNK // size)
    if tile._is_transposed:
        column += lane & 7
    else:
        row += lane & 7
    row += u32(top)
    blocks = _blocks(tile.shape, size, tile._is_transposed, height)
    return [tile._address(row + i, column + j) for i, j in blocks]


def _halves(rows: Any, matrix: Any, is_transposed: Const[bool]) -> Any:
    """On the CPU: the two u16 of a matrix that belong to this lane."""
    group, place = divmod(lane_id(), 4)
    if is_transposed:
        return [shared_at(rows[8 * matrix + 2 * place + i], 8, u16)[group:] for i in (0, 1)]
    return [shared_at(rows[8 * matrix + group], 8, u16)[2 * place + i :] for i in (0, 1)]


def _word(rows: Any, matrix: Any, is_transposed: Const[bool]) -> Any:
    """What `_halves` hold. It reads whole words, which a vector of lanes can gather."""
    group, place = divmod(lane_id(), 4)
    if not is_transposed:
        return shared_at(rows[8 * matrix + group], 4, u32)[place]
    words = [shared_at(rows[8 * matrix + 2 * place + i], 4, u32)[group // 2] for i in (0, 1)]
    return half_of(words[0], group) | half_of(words[1], group) << 16


def ldmatrix(tile: SharedTile, role: Const[str], warps: Const[int] = 1) -> Operand:
    """A tile in registers: as the left factor, "a", of `(M, K)`, or the right, "b", of `(K, N)`.

    With `warps=4`, it is a left factor for `wgmma`. Every lane must make the call.
    """
    require_tile(tile, "the source of ldmatrix")
    is_known = (role, warps) in (("a", 1), ("b", 1), ("a", 4))
    require(is_known, "there is no such operand", 'use "a" or "b", and `warps=4` only with "a"')
    source = tile if role == "a" else tile.T
    addresses = _addresses(source, first_row(warps), 16 * warps, role == "a")
    if has_ptx():
        trans = ".trans" if source._is_transposed else ""
        text = f"ldmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
        words = [word for x in addresses for word in asm(text, x, returns=(u32,) * 4)]
        return Operand(tile.shape, tile.dtype, role, warps, tuple(words))
    starts, loaded = as_array(addresses), local(4 * len(addresses), u32)
    for i in unroll(range(len(addresses)), by=1):
        rows = exchanged([starts[i]])[0]
        for matrix in range(4):
            loaded[4 * i + matrix] = _word(rows, matrix, source._is_transposed)
    converge()
    return Operand(tile.shape, tile.dtype, role, warps, tuple(loaded))


def stmatrix(tile: SharedTile, accumulator: Accumulator) -> None:
    """Round an accumulator to the tile's f16 or bf16, and store it. Every lane must make the call.

    The tile has the accumulator's shape; or, for a warpgroup's 64 rows, just this warp's 16.
    """
    require_architecture("stmatrix", 90)
    require_tile(tile, "the target of stmatrix")
    require_accumulator(accumulator)
    rows, columns = accumulator.shape
    warps = accumulator.warps
    if (rows, warps) == (64, 4) and tile.shape[0] == 16:
        rows, warps = 16, 1
    problem = f"an accumulator of {accumulator.shape} does not fit a tile of {tile.shape}"
    require(tile.shape == (rows, columns), problem, "cut either with `.part`")
    words = accumulator._packed(tile.dtype)
    addresses = _addresses(tile, first_row(warps), 16 * warps)
    if has_ptx():
        trans = ".trans" if tile._is_transposed else ""
        text = f"stmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 [$0], {{$1, $2, $3, $4}};"
        for i in unroll(range(len(addresses))):
            asm(text, addresses[i], *words[4 * i : 4 * i + 4])
        return
    starts, stored = as_array(addresses), as_array(words)
    for i in unroll(range(len(addresses)), by=1):
        table = exchanged([starts[i]])[0]
        for matrix in range(4):
            low, high = _halves(table, matrix, tile._is_transposed)
            low[0], high[0] = u16(stored[4 * i + matrix]), u16(stored[4 * i + matrix] >> 16)
    converge()


@evaluated
def _text(shape: Any, depth: int, itemsize: int, types: Any) -> str:
    """The accumulator's values are the first operands; then come the words of `a` and of `b`."""
    m, n = shape
    steps = depth * itemsize // DEPTH_BYTES
    name = f"mma.sync.aligned.m16n8k{DEPTH_BYTES // itemsize}.row.col.{'.'.join(types)}.{types[0]}"
    first_a = m * n // WARP_SIZE
    first_b = first_a + m // 4 * steps
    lines = []
    for k in range(steps):
        for i in range(m // 16):
            columns = range(n // 8)
            for j in reversed(columns) if i % 2 else columns:  # so that neighbours share an operand
                c = registers(4 * (i * n // 8 + j), 4)
                a = first_a + 4 * (i * steps + k)
                b = first_b + 4 * (j // 2 * steps + k) + j % 2 * 2
                lines.append(f"{name} {c}, {registers(a, 4)}, {registers(b, 2)}, {c};")
    return "\n\t".join(lines)


def mma(accumulator: Accumulator, a: Operand, b: Operand) -> None:
    """`accumulator += a @ b`, for f16, bf16, fp8 or i8 factors. Every lane must make the call."""
    require_architecture("mma", 80)
    require_accumulator(accumulator)
    for operand, role in ((a, "a"), (b, "b")):
        fits = isinstance(operand, Operand) and (operand.role, operand.warps) == (role, 1)
        hint = f'load it with px.cuda.ldmatrix(tile, "{role}")'
        require(fits, f'`{role}` must be one warp\'s operand "{role}"', hint)
    require(accumulator.warps == 1, "mma needs one warp's accumulator", "use wgmma for `warps=4`")
    values = accumulator.values
    shapes = accumulator.shape, a.shape, b.shape
    types = product_types(shapes, (type(values[0]), a.dtype, b.dtype))
    if types[1] in ("e4m3", "e5m2"):
        require_architecture("mma with fp8", 89)
    if has_ptx():
        text = _text(accumulator.shape, a.shape[1], a.dtype.itemsize, types)
        accumulator._values[:] = asm(text, inout(values), *a._words, *b._words)
    else:
        accumulator._values[:] = _model(as_array(values), a, b)


def _model(sums: Any, a: Operand, b: Operand) -> Any:
    left, right = as_array(a._words), as_array(b._words)
    steps = a.shape[1] * a.dtype.itemsize // DEPTH_BYTES
    count = b.shape[1] // 2  # of a lane's values, in 16 rows

    def step(number: int) -> None:
        i, k = divmod(number, steps)
        add_products(
            sums[i * count :][:count],
            (a.dtype, b.dtype),
            [left[4 * number + n] for n in range(4)],
            lambda j: [right[4 * (j // 2 * steps + k) + j % 2 * 2 + n] for n in (0, 1)],
        )

    for number in unroll(range(a.shape[0] // 16 * steps), by=1):
        step(number)
    return tuple(sums)
