"""Where a thread is in its block and its grid."""

from __future__ import annotations

from pyptx.abi.signature import MAX_BLOCK, MAX_GRID, MAX_RAYS, SMALL_GRID
from pyptx.errors import CompileError
from pyptx.frontend.core import promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Const, Number, Value
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, I64

_PARTS_OF_GLOBAL = "block_idx", "block_dim", "thread_idx"


def register(cx: Context, name: str) -> ir.Value:
    """A coordinate, as an i64."""
    if cx.signature.batched and name in ("block_idx.z", "grid_dim.z"):
        return constant(int(name == "grid_dim.z"))
    if cx.signature.rays:
        return _of_ray(cx, *name.partition(".")[::2])
    return hardware_register(cx, name)


def _of_ray(cx: Context, kind: str, axis: str) -> ir.Value:
    """Each thread of a raygen function counts as a block of its own, on every device."""
    assert cx.signature.rays
    if not axis:
        hint = "each ray has a thread to itself; do this in an ordinary kernel"
        raise CompileError("a raygen function and its programs have no warps or blocks", hint)
    if kind in ("thread_idx", "block_dim"):
        return constant(int(kind == "block_dim"))
    if kind == "grid_dim":
        return promotion.to_int(cx, cx.function.arguments.items[1 + "xyz".index(axis)], "")
    if not cx.signature.rays.uses_optix:
        block, size, thread = (hardware_register(cx, f"{x}.{axis}") for x in _PARTS_OF_GLOBAL)
        return cx.b.apply(ops.ADD, cx.b.apply(ops.MUL, block, size), thread)
    text = f"call (${{0}}), _optix_get_launch_index_{axis}, ();"
    index = cx.b.emit(ops.PURE_ASM, [], [I32], text=text, tied={}).result
    return cx.b.convert(cx.b.apply(ops.AND, index, MAX_RAYS - 1), I64)  # which bounds its range


def refuse_in_batch(cx: Context, what: str) -> None:
    """Code that reads the registers itself would see the batch. The op then launches in a loop."""
    if cx.signature.batched:
        raise CompileError(f"{what} cannot share a launch with other examples", "launch each alone")


def hardware_register(cx: Context, name: str) -> ir.Value:
    kind, _, axis = name.partition(".")
    if kind in ("thread_idx", "block_dim"):
        extent = min(MAX_BLOCK["xyz".index(axis)], cx.options.max_threads or MAX_BLOCK[0])
    elif kind in ("block_idx", "grid_dim"):
        extent = (
            SMALL_GRID - 1
            if axis == "x" and cx.signature.small_grid
            else MAX_GRID["xyz".index(axis)]
        )
    else:
        extent = cx.target.warp_size if kind == "lane" else cx.target.shared_limit + 1
    low = int(kind.endswith("_dim"))
    return cx.b.convert(
        cx.b.value(ops.REGISTER, [], I32, name=name, low=low, high=extent - 1 + low), I64
    )


def coordinate(cx: Context, name: str, axis: str) -> Value:
    if name.startswith("cluster"):
        size = cx.signature.cluster["xyz".index(axis)]
        index = cx.b.apply(ops.FLOORDIV, register(cx, f"block_idx.{axis}"), size)
        return Const(size) if name == "cluster_dim" else Number(index, weak=True)
    if not name.startswith("global"):
        return Number(register(cx, f"{name}.{axis}"), weak=True)
    blocks = register(cx, f"{'block_idx' if name == 'global_idx' else 'grid_dim'}.{axis}")
    value = cx.b.apply(ops.MUL, blocks, register(cx, f"block_dim.{axis}"))
    if name == "global_idx":
        value = cx.b.apply(ops.ADD, value, register(cx, f"thread_idx.{axis}"))
    return Number(value, weak=True)
