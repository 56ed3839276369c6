"""`owner.name`, read and written, with the methods of numbers, arrays and lists."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from pyptx.errors import CompileError
from pyptx.frontend import (
    calls,
    child_launches,
    iteration,
    optionals,
    places,
    promotion,
    structs,
    subscripts,
    threads,
    views,
)
from pyptx.frontend.context import Context
from pyptx.frontend.reads import MISSING
from pyptx.frontend.rules import rule
from pyptx.frontend.values import (
    NONE,
    Box,
    Complex,
    Compound,
    Const,
    Member,
    Number,
    Tuple,
    Value,
    View,
    constant_int,
    describe,
    integer,
    is_integer,
    scalar_of,
    type_of,
)
from pyptx.ir import ops
from pyptx.lang import bits, complex_numbers, internal, numeric
from pyptx.lang.compile_time import Target
from pyptx.lang.layout import Field, Struct, field_annotations, is_struct_class, public_type
from pyptx.lang.signature import KernelBase
from pyptx.lang.threads import Dim3
from pyptx.lang.types import scalar_type


def get(cx: Context, owner: Value, name: str) -> Value:
    if isinstance(owner, places.Place):
        if field := places.field_of(owner.element, name):
            return places.part(cx, owner, field)
        owner = places.load(cx, owner)
    owner = optionals.present(cx, owner)
    is_for_cpython = cx.static_depth and name != "dtype"  # which has all of an array's methods
    if result := _get(cx, owner if is_for_cpython else views.as_view(cx, owner), name):
        return result
    known = (
        dir(owner.value)
        if isinstance(owner, Const)
        else [*structs.field_names(owner), *_ARRAY_NAMES]
    )
    close = difflib.get_close_matches(name, [x for x in known if x != name], 1)
    hint = (
        f"did you mean `{close[0]}`?" if close else "kernels know only part of Python's attributes"
    )
    raise CompileError(f"{describe(owner)} has no attribute `{name}`", hint)


def put(cx: Context, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, places.Place) and (field := places.field_of(owner.element, name)):
        places.store(cx, places.part(cx, owner, field), value)
    else:
        structs.set_attribute(cx, optionals.present(cx, places.loaded(cx, owner)), name, value)


def _get(cx: Context, owner: Value, name: str) -> Value | None:
    if isinstance(owner, Const):
        return _of_constant(cx, owner, name)
    if isinstance(owner, View):
        return _of_array(cx, owner, name)
    if isinstance(owner, (Number, Complex)):
        return _of_number(cx, owner, name)
    if isinstance(owner, Compound):
        return _of_compound(cx, owner, name)
    if isinstance(owner, (Box, Tuple)) and name in structs.field_names(owner):
        if isinstance(owner, Tuple) and structs.is_descriptor(owner.cls, name):
            return structs.class_attribute(cx, owner, name)  # a subclass has replaced the field
        return structs.get_field(cx, owner, name)
    if isinstance(owner, Box) and owner.cls is list:
        return _method(_LIST_METHODS.get(name), owner)
    if isinstance(owner, Tuple) and name == "_replace":
        return _method(_replace, owner)
    if isinstance(owner, Member) and (own := structs.member_attribute(cx, owner, name)):
        return own
    if name == "__class__" and (cls := structs.class_of(owner)):
        return Const(cls)
    return structs.class_attribute(cx, owner, name)


def _method(function: object, owner: Value) -> Value | None:
    return Compound("method", (Const(function), owner)) if function else None


def _translated(function: Callable[..., Value | None]) -> Callable[..., Value | None]:
    """Make a function of the front end callable from a kernel, as a method is."""
    return rule(function, takes_optionals=True)(function)


def _of_constant(cx: Context, owner: Const, name: str) -> Value | None:
    thing = owner.value
    if isinstance(thing, Dim3):
        return threads.coordinate(cx, thing._name, name) if name in ("x", "y", "z") else None
    if isinstance(thing, KernelBase):
        return _method(child_launches.launch, owner) if name == "launch" else None
    if isinstance(thing, Target):
        return Const(getattr(cx.target, name)) if name in ("kind", "arch") else None
    if isinstance(thing, np.void) and name in (thing.dtype.names or ()):
        return _get(cx, structs.unpack(cx, owner), name)
    if (found := cx.dependencies.read("attribute", thing, name)) is MISSING:
        return None
    value = structs.capture(cx, found)
    cls: Any = type(thing)
    is_field = is_struct_class(cls) and name in field_annotations(cls)
    return structs.as_field(cx, type(thing), name, value) if is_field else value


def _of_number(cx: Context, number: Number | Complex, name: str) -> Value | None:
    if name in ("real", "imag") and isinstance(number, Complex):
        return number.real if name == "real" else number.imag
    if name in ("real", "imag"):
        return (
            number if name == "real" else calls.call_function(cx, internal.like, Const(0), number)
        )
    if name in ("dtype", "itemsize"):
        scalar: Any = scalar_type(type_of(number))
        return Const(scalar if name == "dtype" else scalar.itemsize)
    if name in ("bit_length", "bit_count") and not is_integer(number):
        return None
    return _method(_NUMBER_METHODS.get(name), number)


def _of_array(cx: Context, view: View, name: str) -> Value | None:
    b, element = cx.b, view.element
    if name in ("real", "imag") and not isinstance(element, Struct) and element._parts == 2:
        offset = element._ir.size * (name == "imag")
        return views.field_view(cx, view, Field(name, scalar_of(element._ir), offset))
    properties: dict[str, Callable[[], Value]] = {
        "shape": lambda: Tuple(tuple(map(integer, view.shape))),
        "strides": lambda: Tuple(
            tuple(integer(b.apply(ops.MUL, s, view.unit)) for s in view.strides)
        ),
        "ndim": lambda: Const(len(view.shape)),
        "size": lambda: integer(views.product(cx, view.shape)),
        "nbytes": lambda: integer(
            b.apply(ops.MUL, views.product(cx, view.shape), element.itemsize)
        ),
        "dtype": lambda: Const(public_type(element)),
        "itemsize": lambda: Const(element.itemsize),
        "T": lambda: views.transpose(cx, view),
    }
    if name in properties:
        return properties[name]()
    if name in _ARRAY_METHODS:
        return _method(_translated(_ARRAY_METHODS[name]()), view)
    return None


def _of_compound(cx: Context, owner: Compound, name: str) -> Value | None:
    if owner.kind in ("range", "slice") and name in ("start", "stop", "step"):
        return owner.items[("start", "stop", "step").index(name)]
    if owner.kind == "keywords" and name == "get":
        return _method(_keyword, owner)
    if owner.kind == "super":
        instance, order = owner.items[0], structs.class_of(owner.items[0]).__mro__
        for base in order[order.index(owner.detail) + 1 :]:
            if name in vars(base):
                bases = cx.dependencies.read("attribute", order[0], "__mro__")
                member = cx.dependencies.read("attribute", bases[order.index(base)], name)
                return _method(member, instance) if isinstance(member, FunctionType) else None
    return None


@rule(super)
def _super(cx: Context) -> Value:
    function, call = cx.frame.code.function, cx.frame.call
    assert isinstance(call, Tuple)
    if (
        "__class__" not in function.__code__.co_freevars
        or len(call.items) < 2
        or not structs.class_of(call.items[1])
    ):
        raise CompileError(
            "super() has a meaning only in an instance's method", "name the base class"
        )
    return Compound("super", (call.items[1],), cx.dependencies.read("cell", function, "__class__"))


@rule(getattr)
def _getattr(cx: Context, owner: Value, name: Value, default: Value | None = None, /) -> Value:
    if not (isinstance(name, Const) and isinstance(name.value, str)):
        raise CompileError("the name of an attribute must be a constant string", "use a literal")
    if default is None:
        return get(cx, owner, name.value)
    return _get(cx, views.as_view(cx, owner), name.value) or default


@rule(hasattr)
def _hasattr(cx: Context, owner: Value, name: Value, /) -> Value:
    absent = Const(MISSING)
    return Const(_getattr(cx, owner, name, absent) is not absent)


@_translated
def _keyword(cx: Context, keywords: Compound, key: Value, default: Value = NONE, /) -> Value:
    return dict(zip(keywords.detail, keywords.items, strict=True)).get(
        getattr(key, "value", None), default
    )


@_translated
def _replace(cx: Context, struct: Value, /, **changes: Value) -> Value:
    return structs.replaced(cx, struct, changes)


@_translated
def _astype(cx: Context, number: Value, dtype: Value) -> Value:
    return calls.call(cx, dtype, [number], {})


@_translated
def _append(cx: Context, box: Box, item: Value, /) -> None:
    cx.write(box, (*cx.items(box), promotion.as_variable(item)))


@_translated
def _extend(cx: Context, box: Box, items: Value, /) -> None:
    cx.write(box, (*cx.items(box), *map(promotion.as_variable, iteration.all_items(cx, items))))


@_translated
def _insert(cx: Context, box: Box, index: Value, item: Value, /) -> None:
    items, at = cx.items(box), constant_int(index, "the index")
    cx.write(box, (*items[:at], promotion.as_variable(item), *items[at:]))


@_translated
def _pop(cx: Context, box: Box, index: Value = Const(-1), /) -> Value:
    items, at = list(cx.items(box)), constant_int(index, "the index")
    item = subscripts.get(cx, box, index)
    del items[at]
    cx.write(box, tuple(items))
    return item


_LIST_METHODS = {
    "append": _append,
    "extend": _extend,
    "insert": _insert,
    "pop": _pop,
    "reverse": _translated(lambda cx, box: cx.write(box, cx.items(box)[::-1])),
    "copy": _translated(lambda cx, box: structs.new_list(cx.items(box))),
}
_NUMBER_METHODS = {
    "conjugate": complex_numbers.conjugate,
    "bit_length": numeric.bit_length,
    "bit_count": numeric.bit_count,
    "is_integer": numeric.is_integer,
    "astype": _astype,
    "view": bits.bitcast,
}
_ARRAY_METHODS: dict[str, Callable[[], Callable[..., Value | None]]] = {
    "reshape": lambda: views.reshape,
    "view": lambda: views.reinterpret,
    "transpose": lambda: views.transpose,
    "fill": lambda: subscripts.fill,
}
_ARRAY_NAMES = ("shape", "strides", "ndim", "size", "dtype", *_ARRAY_METHODS)
