"""Rules for clusters, and for what the library of GPU instructions is written with."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyptx.abi import slots, types
from pyptx.abi.signature import VECTOR_BYTES, TensorMap
from pyptx.errors import CompileError
from pyptx.frontend.core import failures, promotion
from pyptx.frontend.core.aggregates import to_python
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    Compound,
    Const,
    Number,
    Tuple,
    Value,
    View,
    constant_element,
    describe,
    is_numeric,
    known_number,
    type_of,
)
from pyptx.frontend.semantics import operators, structs, views
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, PTR, U32, U64, round_up
from pyptx.lang import internal, threads

_REGISTERS = 1 << 16  # of a multiprocessor
_MODEL_SHAPES = {"exchange": (32, 8), "barriers": (16,)}


def _require_architecture(cx: Context, what: str, first: int, last: int | None = None) -> None:
    if not cx.target.has_tensor_cores:
        problem = f"{what} needs an NVIDIA GPU's tensor cores, or the CPU's model of them"
        raise CompileError(problem, "branch on `px.target.kind`, or use another device")
    if not cx.target.allows(first, last):
        wanted = f"sm_{first} or later" if last is None else f"sm_{first}"
        raise CompileError(
            f"{what} needs {wanted}, and the target is {cx.target.arch}",
            "branch on `px.target.arch`, or choose another kernel by `device.arch`",
        )


rule(internal.require_architecture)(
    lambda cx, what, first, last: _require_architecture(cx, what.value, first.value, last.value)
)
rule(internal.has_architecture)(
    lambda cx, first: Const(cx.target.has_ptx and cx.target.capability >= first.value)
)
rule(internal.has_ptx)(lambda cx: Const(cx.target.has_ptx))
rule(internal.is_known)(lambda cx, value: Const(known_number(value) is not None))
rule(internal.space_of)(lambda cx, value: Const(getattr(value, "space", None)))


@rule(internal.register_share)
def _register_share(cx: Context) -> Value:
    threads = (cx.options.max_threads or 0) * (cx.options.min_blocks or 0)
    return Const(min(_REGISTERS // round_up(threads, 128), 255) // 8 * 8 if threads else None)


def _wording(text: Value) -> str:
    if isinstance(text, Compound) and text.kind == "text":
        return "".join(map(_wording, text.items))
    return str(text.value) if isinstance(text, Const) else "<a run-time value>"


@rule(internal.require)
def _require(cx: Context, condition: Value, problem: Value, hint: Value) -> None:
    if not ir.is_constant(operators.truth(cx, condition), True):
        raise CompileError(_wording(problem), _wording(hint))


@rule(internal.note_types)
def _note_types(cx: Context, values: Value) -> None:
    def scalar(value: Value) -> Any:
        if not is_numeric(number := structs.as_number(cx, value)):
            raise CompileError(
                f"the function gives {describe(value)}", "return a number, or a tuple of numbers"
            )
        return types.scalar_type(type_of(number))

    is_tuple = isinstance(values, Tuple) and values.items
    cx.kernel.noted_types[:] = [tuple(map(scalar, values.items)) if is_tuple else scalar(values)]  # type: ignore[attr-defined]


def _is_clustered(cx: Context) -> bool:
    if is_clustered := cx.signature.cluster != (1, 1, 1):
        _require_architecture(cx, "a cluster", 90)
    return is_clustered


@rule(threads.sync_cluster)
def _sync_cluster(cx: Context) -> None:
    cx.b.emit(ops.CLUSTER_BARRIER if _is_clustered(cx) else ops.BARRIER)


@rule(internal.peer)
def _peer(cx: Context, array: View, rank: Value) -> Value:
    b, (x, y, z) = cx.b, cx.signature.cluster
    number = promotion.to_int(cx, rank, "a rank")
    exists = b.apply(ops.LT, b.convert(number, U64), x * y * z)
    if isinstance(exists, ir.Constant) or cx.target.has_monitor or cx.options.check:
        problem = f"the cluster has no block of this rank: its size is {x * y * z}"
        failures.require(cx, exists, problem, "launch with `cluster=`")
    if not _is_clustered(cx):
        return array
    base = b.value(ops.PEER, [array.base, b.convert(number, U32)], PTR)
    return replace(array, base=base, space="generic")


@rule(internal.shared_address)
def _shared_address(cx: Context, array: View) -> Value:
    return Number(cx.b.value(ops.SHARED_ADDRESS, [views.first_element(cx, array).pointer], U32))


@rule(internal.shared_at)
def _shared_at(cx: Context, address: Value, shape: Value, dtype: Value, quiet: Any) -> Value:
    word = promotion.to_ir(cx, address, U32)
    base = cx.b.value(ops.SHARED_POINTER, [word], PTR, quiet=quiet.value)
    return views.dense(cx, base, views.shape_from(cx, shape), constant_element(dtype), "shared")


@rule(internal.read_address)
def _read_address(cx: Context, array: Value, index: Value) -> Value:
    place = views.first_element(cx, views.element_view(cx, array, index, "this copy", False)[1])
    return Number(cx.b.value(ops.ADDRESS, [place.pointer], U64, read_only=True))


def _axes_of(view: View, whole: View) -> list[int] | None:
    """Which of `whole`'s axes each of `view`'s is, if they differ only in that order."""
    lengths = list(whole.shape)
    axes = [lengths.index(n) for n in view.shape if n in lengths]
    is_same = (
        sorted(axes) == list(range(len(lengths)))
        and len(view.shape) == len(lengths)
        and all(ir.same(a, whole.strides[i]) for a, i in zip(view.strides, axes, strict=True))
        and ir.is_constant(view.offset, 0)
        and view.unit == whole.unit == view.element.itemsize
    )
    return axes if is_same else None


def _offset_of(cx: Context, parameter: ir.Value) -> int:
    params = cx.kernel.entry.body.params
    return slots.offsets(param.type for param in params)[0][params.index(parameter)]


@rule(internal.tensor_map)
def _tensor_map(cx: Context, array: View, inner: Value, writes: Any, **settings: Value) -> Value:
    number, whole = cx.kernel.array_parameters.get(array.base, (0, None))
    if whole is None or not (axes := _axes_of(array, whole)):
        raise CompileError(
            "TMA needs a whole array argument of the kernel, with its axes in any order",
            "put the position in the index, and slice or reshape on the host",
        )
    box, step, swizzle = (to_python(cx, settings[name]) for name in ("box", "step", "swizzle"))
    first = to_python(cx, inner)
    order = [first, *(i for i in reversed(range(len(axes))) if i != first)]
    params = cx.kernel.entry.body.params
    spec = TensorMap(
        number,
        _offset_of(cx, array.base),
        params[params.index(array.base) + 1].type is I32,
        array.element.itemsize,
        tuple(axes[i] for i in order),
        tuple(box[i] for i in order),
        tuple(step[i] for i in order),
        swizzle,
        VECTOR_BYTES // array.element.itemsize if writes.value else 1,
    )
    if spec not in cx.kernel.tensor_maps:
        cx.kernel.tensor_maps.append(spec)
    if not cx.target.has_ptx:
        return Const(None)
    attrs = {"number": cx.kernel.tensor_maps.index(spec), "read_only": not writes.value}
    return Number(cx.b.value(ops.TENSOR_MAP, [array.base], U64, **attrs))


@rule(internal.wait_while)
def _wait_while(cx: Context, array: View, value: Value) -> None:
    pointer = views.first_element(cx, array).pointer
    cx.b.emit(ops.WAIT_WHILE, [pointer, promotion.to_ir(cx, value, U32)])


@rule(internal.model_state)
def _model_state(cx: Context, name: Any) -> Value:
    base = cx.b.value(ops.MODEL_STATE, [], PTR, name=name.value)
    shape = [constant(n) for n in _MODEL_SHAPES[name.value]]
    return views.dense(cx, base, shape, types.u32, "shared")
