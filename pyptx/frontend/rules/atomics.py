"""Rules for `px.atomic`."""

from __future__ import annotations

from functools import partial

from pyptx.abi.elements import Field, Struct
from pyptx.abi.types import ir_type, part_count
from pyptx.errors import CompileError
from pyptx.frontend.core import promotion
from pyptx.frontend.core.array_values import is_any_array
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    Complex,
    Const,
    Number,
    Tuple,
    Value,
    constant_choice,
    element_name,
    scalar_of,
)
from pyptx.frontend.rules import checking
from pyptx.frontend.rules.threads import SCOPES
from pyptx.frontend.semantics import checks, places, structs, views
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import BOOL, UNSIGNED
from pyptx.lang import atomic, small_arrays

_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
_LIMITED_ORDERS = {
    "load": ("relaxed", "acquire", "seq_cst"),
    "store": ("relaxed", "release", "seq_cst"),
}
_BITWISE = ("and", "or", "xor")
_MOVES = {
    "load": ops.ATOMIC_LOAD,
    "store": ops.ATOMIC_STORE,
    "cas": ops.ATOMIC_CAS,
    "exchange": ops.ATOMIC,
}


def _atomic(
    name: str,
    cx: Context,
    array: Value,
    index: Value,
    order: Value,
    scope: Value,
    **operands: Value,
) -> Value | None:
    what = f"px.atomic.{name}_" if name in ("and", "or") else f"px.atomic.{name}"
    row = views.select(cx, views.require_view(cx, array, what), index)
    if row.shape and (not operands or any(map(is_any_array, operands.values()))):
        function, settings = Const(getattr(atomic, what.removeprefix("px.atomic."))), (order, scope)
        given = Tuple(tuple(operands.values()))
        return cx.call_function(
            small_arrays.atomically, function, views.small(cx, row), given, *settings
        )
    if row.shape:
        views.element_view(cx, array, index, what)  # which refuses it
    place = views.first_element(cx, row)
    element, values = place.element, [structs.as_number(cx, x) for x in operands.values()]
    if place.space in ("local", "constant"):
        raise CompileError(
            f"{what} cannot use {place.space} memory",
            "no other thread writes it: use plain indexing",
        )
    if isinstance(element, Struct) or not _accepts(
        name, ir_type(element).is_float, ir_type(element) is BOOL, part_count(element)
    ):
        hint = (
            'for a field of a struct, pass `array["field"]`'
            if isinstance(element, Struct)
            else "use another type"
        )
        raise CompileError(f"{what} cannot take an array of {element_name(element)}", hint)
    attrs = {
        "order": constant_choice(order, f"the order of {what}", _LIMITED_ORDERS.get(name, _ORDERS)),
        "scope": constant_choice(scope, "`scope`", SCOPES),
        "space": place.space,
    }
    if part_count(element) == 1:
        return _scalar(cx, name, place, values, attrs)
    fields = [Field("", scalar_of(ir_type(element)), i * ir_type(element).size) for i in range(2)]
    halves = zip(fields, promotion.parts_of(values[0]), strict=True)
    real, imag = (
        _scalar(cx, name, places.part(cx, place, field), [x], attrs) for field, x in halves
    )
    assert real and imag
    return Complex(real, imag)


def _accepts(name: str, is_float: bool, is_bool: bool, parts: int) -> bool:
    if parts == 2:
        return name in ("add", "sub")
    return not (is_float and name in _BITWISE) and not (is_bool and name in ("add", "sub"))


def _scalar(
    cx: Context, name: str, place: places.Place, values: list[Value], attrs: dict[str, str]
) -> Number | None:
    b, scalar = cx.b, place.element
    assert not isinstance(scalar, Struct)
    stored = places.stored_type(scalar)
    args: list[ir.Value] = [
        b.convert(promotion.to_ir(cx, x, ir_type(scalar)), stored) for x in values
    ]
    if name == "sub":
        name, args = (
            "add",
            [b.apply(ops.NEG, *args) if stored.is_float else b.apply(ops.SUB, 0, *args)],
        )
    if cx.options.check and place.align < stored.size:
        checks.alignment(cx, place.pointer, stored.size, "atomic")
    if cx.options.check and cx.function.loop_depth and name in ("load", "cas", "exchange"):
        checking.stop_after_failure(cx)
    type = UNSIGNED[stored.bits] if name in _MOVES else stored
    args = [place.pointer, *(b.bitcast(arg, type) for arg in args)]
    op = b.emit(
        _MOVES.get(name, ops.ATOMIC), args, [] if name == "store" else [type], name=name, **attrs
    )
    return Number(b.convert(b.bitcast(op.result, stored), ir_type(scalar))) if op.results else None


for _name in atomic.__all__:
    rule(getattr(atomic, _name))(partial(_atomic, _name.rstrip("_")))
