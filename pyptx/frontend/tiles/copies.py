"""Loads that go straight into shared memory: by `cp.async`, or by TMA."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from pyptx.abi.signature import VECTOR_BYTES
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Const, Tuple, Value, View, integer, wrap
from pyptx.frontend.semantics import views
from pyptx.frontend.tiles.code import Code
from pyptx.frontend.tiles.products import shared_tile
from pyptx.frontend.tiles.staging import SWIZZLES, Arena, Stored
from pyptx.frontend.tiles.windows import Window, is_zero
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL
from pyptx.lang.cuda import tma
from pyptx.lang.tile import copies

_MAX_BOX, _MAX_RANK = 256, 5  # of TMA
_ROWS_IN_SWIZZLE = 8
_FAR = ops.SMALL_SPAN  # a coordinate that is outside any small array, and fits 32 bits


def can_copy(window: Window) -> bool:
    shape, size = window.type.shape, window.element_bytes
    if len(shape) != 2 or window.view.space != "global" or not is_zero(window.fill):
        return False
    has_panels = shape[window.inner] * size % SWIZZLES[-1] == 0
    is_aligned = window.width * size == VECTOR_BYTES and window.type.element is not BOOL
    return has_panels and is_aligned and shape[1 - window.inner] % _ROWS_IN_SWIZZLE == 0


def start_copy(code: Code, arena: Arena, window: Window, stored: Stored) -> None:
    """A panel at a time, whose rows any number of warps can share evenly."""
    inner, width = stored.inner, stored.swizzle // stored.size
    shape = tuple(width if axis == inner else n for axis, n in enumerate(stored.shape))
    for first in range(0, stored.shape[inner], width):
        within: list[ir.Value | int] = [first if axis == inner else 0 for axis in (0, 1)]
        corner = [integer(code.add(x, n)) for x, n in zip(window.corner, within, strict=True)]
        panel = shared_tile(code, arena, stored, within, shape)
        args = panel, window.view, Tuple(tuple(corner)), Const(code.threads)
        code.cx.call_function(copies.copy_async, *args)


class Source(NamedTuple):
    """A matrix that lies in an argument of the kernel, as TMA needs it."""

    number: int  # among the arrays
    whole: View
    axes: tuple[int, ...]  # the argument's, with the matrix's last
    leading: tuple[ir.Value, ...]  # the index along the others


def source_of(cx: Context, window: Window) -> Source | None:
    view = window.view
    number, whole = cx.kernel.array_parameters.get(view.base, (0, None))
    if not whole or not whole.small or len(whole.shape) > _MAX_RANK or view.unit != whole.unit:
        return None
    if view.element != whole.element or window.type.shape[1 - window.inner] > _MAX_BOX:
        return None
    pairs = list(zip(whole.shape, whole.strides, strict=True))
    own = list(zip(view.shape, view.strides, strict=True))
    if len(set(whole.shape)) < len(pairs) or not all(x in pairs for x in own):
        return None
    others = [axis for axis, pair in enumerate(pairs) if pair not in own]
    indices = {whole.strides[axis]: constant(0) for axis in others}
    # Indexing an axis added `index * stride` to the offset.
    pending, seen = [view.offset], set[ir.Value]()
    while pending:
        op = cx.b.definitions.get(term := pending.pop())
        if op and op.spec is ops.ADD:
            pending += op.args
        elif term in indices and term not in seen:
            seen.add(term)
            indices[term] = constant(1)
        elif op and op.spec is ops.MUL and op.args[1] in indices and op.args[1] not in seen:
            seen.add(op.args[1])
            indices[op.args[1]] = op.args[0]  # type: ignore[assignment]
        elif not ir.is_constant(term, 0):
            return None
    if len(indices) < len(others) or len({*map(pairs.index, own)}) < 2:
        return None
    return Source(number, whole, (*others, *map(pairs.index, own)), tuple(indices.values()))


def start_tma(
    code: Code,
    arena: Arena,
    window: Window,
    source: Source,
    values: Mapping[ir.Value, ir.Value],
    stored: Stored,
    barrier: Value,
) -> None:
    """`values` are those of a later turn, as for `Window.moved`."""
    b, cx = code.b, code.cx
    corner = [
        b.apply(ops.MAX, b.apply(ops.MIN, x, _FAR), -_FAR) for x in window.moved(values).corner
    ]
    index = Tuple(tuple(map(integer, (*(values.get(x, x) for x in source.leading), *corner))))
    array = views.transpose(cx, source.whole, wrap(source.axes))
    tile = shared_tile(code, arena, stored, [0, 0], stored.shape)
    cx.call_function(tma.tma_load, tile, array, index, barrier)
