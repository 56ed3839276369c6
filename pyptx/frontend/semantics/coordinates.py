"""Where a thread is in its block and its grid."""

from __future__ import annotations

from pyptx.abi.signature import MAX_BLOCK, MAX_GRID, SMALL_GRID
from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Const, Number, Value
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, I64


def register(cx: Context, name: str) -> ir.Value:
    """A coordinate, as an i64."""
    if cx.signature.batched and name in ("block_idx.z", "grid_dim.z"):
        return constant(int(name == "grid_dim.z"))
    return hardware_register(cx, name)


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
