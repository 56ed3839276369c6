"""`owner.name`, read and written, with the methods of numbers, arrays and lists."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from types import DynamicClassAttribute, FunctionType
from typing import Any

import numpy as np

from pyptx.abi.elements import Field, Struct, field_annotations, is_struct_class, public_type
from pyptx.abi.signature import KernelBase
from pyptx.abi.types import ir_type, part_count, scalar_type
from pyptx.capture.reads import MISSING
from pyptx.errors import CompileError
from pyptx.frontend.core import captures
from pyptx.frontend.core.array_values import is_array_value
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.merging import by_cases
from pyptx.frontend.core.registry import METHODS
from pyptx.frontend.core.values import (
    Box,
    Complex,
    Compound,
    Const,
    Member,
    Number,
    Tuple,
    Value,
    View,
    describe,
    integer,
    is_integer,
    scalar_of,
    type_of,
)
from pyptx.frontend.semantics import (
    coordinates,
    optionals,
    places,
    structs,
    views,
)
from pyptx.ir import ops
from pyptx.lang import internal
from pyptx.lang.compile_time import Target
from pyptx.lang.threads import Dim3, name_of

_ARRAY_NAMES = ("shape", "strides", "ndim", "size", "dtype")


def get(cx: Context, owner: Value, name: str) -> Value:
    if isinstance(owner, places.Place):
        if field := places.field_of(owner.element, name):
            return views.field_at(cx, owner, field)
        owner = places.load(cx, owner)
    owner = optionals.present(cx, owner)
    is_for_cpython = cx.nesting.static and name != "dtype"  # which has all of an array's methods
    if result := find(cx, owner if is_for_cpython else views.as_view(cx, owner), name):
        return result
    known = (
        dir(owner.value)
        if isinstance(owner, Const)
        else [*structs.field_names(owner), *_ARRAY_NAMES, *METHODS["array"], *METHODS["any array"]]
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


def find(cx: Context, owner: Value, name: str) -> Value | None:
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
        return _method(METHODS["list"].get(name), owner)
    if isinstance(owner, Tuple) and name == "_replace":
        return _method(METHODS["tuple"][name], owner)
    if isinstance(owner, Member) and (own := member_attribute(cx, owner, name)):
        return own
    if name == "__class__" and (cls := structs.class_of(owner)):
        return Const(cls)
    return structs.class_attribute(cx, owner, name)


def _method(function: object, owner: Value) -> Value | None:
    return Compound("method", (Const(function), owner)) if function else None


def _of_constant(cx: Context, owner: Const, name: str) -> Value | None:
    thing = owner.value
    if isinstance(thing, Dim3):
        return coordinates.coordinate(cx, name_of(thing), name) if name in ("x", "y", "z") else None
    if isinstance(thing, KernelBase):
        return _method(METHODS["kernel"][name], owner) if name == "launch" else None
    if isinstance(thing, Target):
        return Const(getattr(cx.target, name)) if name in ("kind", "arch") else None
    if isinstance(thing, np.void) and name in (thing.dtype.names or ()):
        return find(cx, structs.unpack(cx, owner), name)
    is_numpy_type = isinstance(thing, type) and issubclass(thing, np.generic)
    if is_numpy_type and name in ("itemsize", "dtype") and (scalar := scalar_type(thing)):
        return Const(getattr(scalar, name))  # NumPy has these only on instances
    if hasattr(type(thing), "_is_on_a_device") and inspect.isfunction(
        getattr(type(thing), name, 0)
    ):
        hint = "pass it as an argument; a ray's programs find those in rt.arguments()"
        raise CompileError(f"a kernel cannot capture {describe(owner)}", hint)
    if (found := cx.dependencies.read("attribute", thing, name)) is MISSING:
        return None
    value = captures.capture(cx, found)
    cls: Any = type(thing)
    is_field = is_struct_class(cls) and name in field_annotations(cls)
    return structs.as_field(cx, type(thing), name, value) if is_field else value


def _of_number(cx: Context, number: Number | Complex, name: str) -> Value | None:
    if name in ("real", "imag") and isinstance(number, Complex):
        return number.real if name == "real" else number.imag
    if name in ("real", "imag"):
        return number if name == "real" else cx.call_function(internal.like, Const(0), number)
    if name in ("dtype", "itemsize"):
        scalar: Any = scalar_type(type_of(number))
        return Const(scalar if name == "dtype" else scalar.itemsize)
    if name in ("bit_length", "bit_count") and not is_integer(number):
        return None
    return _method(METHODS["number"].get(name), number)


def _of_array(cx: Context, view: View, name: str) -> Value | None:
    b, element = cx.b, view.element
    if name in ("real", "imag") and not isinstance(element, Struct) and part_count(element) == 2:
        offset = ir_type(element).size if name == "imag" else 0
        return views.field_view(cx, view, Field(name, scalar_of(ir_type(element)), offset))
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
    return _method(METHODS["array"].get(name) or METHODS["any array"].get(name), view)


def _of_compound(cx: Context, owner: Compound, name: str) -> Value | None:
    if is_array_value(owner):
        if getter := METHODS["array property"].get(name):
            return cx.call_function(getter, owner)
        return _method(METHODS["array value"].get(name) or METHODS["any array"].get(name), owner)
    if owner.kind in ("range", "slice") and name in ("start", "stop", "step"):
        return owner.items[("start", "stop", "step").index(name)]
    if owner.kind == "keywords" and name == "get":
        return _method(METHODS["keywords"][name], owner)
    if owner.kind == "super":
        instance, order = owner.items[0], structs.class_of(owner.items[0]).__mro__
        for base in order[order.index(owner.detail) + 1 :]:
            if name in vars(base):
                bases = cx.dependencies.read("attribute", order[0], "__mro__")
                member = cx.dependencies.read("attribute", bases[order.index(base)], name)
                return _method(member, instance) if isinstance(member, FunctionType) else None
    return None


def member_attribute(cx: Context, member: Member, name: str) -> Value | None:
    """What each member has for itself, such as its `value`."""
    read = cx.dependencies.read
    is_computed = isinstance(inspect.getattr_static(member.cls, name, None), DynamicClassAttribute)
    own = [read("item", read("attribute", each, "__dict__"), name) for each in member.cls]
    if not is_computed and all(x is MISSING for x in own):
        return None
    return by_cases(cx, member, lambda each: get(cx, each, name))
