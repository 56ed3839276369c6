"""Structs, lists and enums: making them, their fields and their special methods."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from pyptx.abi.elements import is_struct_class
from pyptx.abi.signature import ArrayBase
from pyptx.abi.types import ScalarType
from pyptx.capture.origins import is_builtin_to_pyptx, is_library
from pyptx.capture.reads import MISSING
from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, captures, merging, promotion
from pyptx.frontend.core.aggregates import reachable
from pyptx.frontend.core.captures import CAPTURED, capture
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.merging import member_index
from pyptx.frontend.core.registry import METHODS
from pyptx.frontend.core.values import (
    UNSET,
    Box,
    Compound,
    Conflict,
    Const,
    Contents,
    Member,
    Tuple,
    Value,
    View,
    describe,
    is_numeric,
)
from pyptx.frontend.semantics import (
    optionals,
)
from pyptx.lang import numeric

ARGUMENT = (
    "a struct argument is a copy, so the host would never see this change"
    "\nbuild a new one with dataclasses.replace(...), or pass an array of structs"
)
LOADED = (
    "this struct is a copy of an array element, so the change would be lost"
    "\nassign through the array, as in `a[i].x = v`, or build one with dataclasses.replace(...)"
)
_COMMON_CLASSES = frozenset({None, type(None), bool, int, float, str, tuple, list})


def new_list(items: Sequence[Value]) -> Box:
    return Box(list, (), Contents(tuple(map(promotion.as_variable, items))))


def sequence_items(cx: Context, value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple or a list."""
    value = unpack(cx, value)
    if isinstance(value, Box) and value.cls is list:
        return cx.items(value)
    return value.items if isinstance(value, Tuple) else None


def unpack(cx: Context, value: Value) -> Value:
    """A captured list, dataclass or NumPy record as a box; anything else as it is."""
    return captures.as_box(cx, optionals.present(cx, value))


def as_field(cx: Context, cls: Any, name: str, value: Value) -> Value:
    if captures.field_type(cls, name):
        return captures.as_field(cx, cls, name, as_number(cx, value))
    return value


def _refuse_extra_attribute(cx: Context, cls: type, name: str) -> None:
    """A struct keeps only its fields, so it would give the class's attribute, or none."""
    read = cx.dependencies.read
    captured = cx.instances.taken_apart.get(cls, {}).values()
    if (cls, name) in cx.instances.extra_attributes or any(
        read("item", read("attribute", thing, "__dict__"), name) is not MISSING
        for thing in captured
    ):
        if not is_struct_class(cls):
            hint = "make it an array, a number, a string, a tuple or a struct"
            raise CompileError(f"a kernel cannot take the `{name}` of this {cls.__name__}", hint)
        raise CompileError(
            f"this {cls.__name__} has a `{name}` of its own, which is not one of its fields",
            f"declare it in the class, as in `{name}: float = dataclasses.field(init=False)`",
        )


def as_array_field(cx: Context, items: Value, lock: str) -> Value:
    """Nested tuples of numbers as a small array. Of records, they stay tuples."""
    if any(isinstance(x, Box) and x.names for x in reachable(cx.state, [items])):
        return items
    array = cx.call_function(np.array, items)
    assert array_values.is_small(array)
    return array_values.new_small(
        array_values.elements(cx.state, array), array.detail.shape, lock=lock
    )


def as_run_time_data(cx: Context, value: Const) -> Value:
    if isinstance(value.value, enum.Enum):
        return Member(type(value.value), member_index(value))
    return promotion.at_run_time(unpack(cx, value))


def as_number(cx: Context, value: Value) -> Value:
    """A 0-D array, or a run-time member of an `IntEnum`, as its number; anything else as it is."""
    if isinstance(value, View) and not value.shape and isinstance(value.element, ScalarType):
        return cx.call_function(numeric.only_element, value)
    return merging.member_number(cx, optionals.present(cx, value))


def class_of(value: Value) -> Any:
    """The class that `value` belongs to, if kernels compile its methods."""
    cls: Any = type(value.value) if isinstance(value, Const) else getattr(value, "cls", None)
    if cls in _COMMON_CLASSES or issubclass(cls, ArrayBase):
        return None
    return None if is_library(cls) and not is_struct_class(cls) else cls


def written_method(cx: Context, cls: Any, name: str) -> FunctionType | None:
    """A method that the user wrote, rather than one that Python supplies or generates."""
    method = cx.dependencies.read("attribute", cls, name)
    if (
        not isinstance(method, FunctionType)
        or is_generated(method)
        or (is_library(method) and not is_builtin_to_pyptx(method))
    ):
        return None
    return method


def has_method(cx: Context, value: Value, name: str) -> bool:
    return (cls := class_of(value)) is not None and written_method(cx, cls, name) is not None


def is_generated(method: FunctionType) -> bool:
    return method.__code__.co_qualname.startswith("__create_fn__")


def special(cx: Context, name: str, receiver: Value, *args: Value) -> Value | None:
    """The result of a special method, or None if there is none or it gives NotImplemented."""
    if array_values.is_array_value(receiver):
        own = METHODS["array value"].get(name)
        return cx.call_function(own, receiver, *args) if own else None
    if (cls := class_of(receiver)) is None or not (method := written_method(cx, cls, name)):
        return None
    result = cx.call_function(method, receiver, *args)
    return None if isinstance(result, Const) and result.value is NotImplemented else result


def has_priority(derived: Value, other: Value) -> bool:
    """Whether Python asks the right operand first: it does if that one's class is a subclass."""
    if (cls := class_of(derived)) is None:
        return False
    if (base := class_of(other)) is None:
        return issubclass(cls, (int, float) if is_numeric(other) else tuple)
    return cls is not base and issubclass(cls, base)


def field_names(value: Value) -> tuple[str, ...]:
    if isinstance(value, Tuple):
        return tuple(getattr(value.cls, "_fields", ()))
    return value.names if isinstance(value, Box) else ()


def get_field(cx: Context, struct: Box | Tuple, name: str) -> Value:
    items = cx.items(struct) if isinstance(struct, Box) else struct.items
    value = items[field_names(struct).index(name)]
    if value is UNSET:
        raise CompileError(f"field `{name}` has not been set", "set it when the struct is made")
    if isinstance(value, Conflict):
        raise CompileError(f"field `{name}`: {value.message}", value.hint)
    return value


def set_attribute(cx: Context, owner: Value, name: str, value: Value) -> None:
    owner, cls = unpack(cx, owner), class_of(owner)
    member = cx.dependencies.read("attribute", cls, name) if cls else None
    if isinstance(member, property) and member.fset:
        cx.call_function(member.fset, owner, value)
        return
    if not isinstance(owner, Box):
        hint = "use `._replace(...)`" if field_names(owner) else CAPTURED.partition("\n")[2]
        raise CompileError(f"cannot set `{name}` of {describe(owner)}", hint)
    if name not in owner.names:
        raise CompileError(
            f"{describe(owner)} has no field `{name}`", "declare the field in its class"
        )
    if is_struct_class(cls) and cls.__dataclass_params__.frozen:
        raise CompileError(f"{cls.__name__} is frozen", "use dataclasses.replace(...)")
    if cls and written_method(cx, cls, "__setattr__"):
        raise CompileError(f"{cls.__name__} overrides `__setattr__`", "use a property instead")
    items = list(cx.items(owner))
    items[owner.names.index(name)] = promotion.as_variable(as_field(cx, cls, name, value))
    cx.write(owner, tuple(items))


def is_descriptor(cls: type, name: str) -> bool:
    """Whether reading `name` from an instance runs code other than a function's."""
    kind = type(next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None))
    return issubclass(kind, property) or isinstance(getattr(kind, "__get__", None), FunctionType)


def class_attribute(cx: Context, owner: Value, name: str) -> Value | None:
    """A method, property or class constant, reached through an instance."""
    if (cls := class_of(owner)) is None:
        return None
    _refuse_extra_attribute(cx, cls, name)
    if (member := cx.dependencies.read("attribute", cls, name)) is MISSING:
        return special(cx, "__getattr__", owner, Const(name))
    if type(member) is property and member.fget:
        return cx.call_function(member.fget, owner)
    if is_descriptor(cls, name):
        raise CompileError(f"`{name}` is a descriptor, which kernels cannot use", "use a property")
    is_static = isinstance(inspect.getattr_static(cls, name, None), staticmethod)
    if isinstance(member, FunctionType) and not is_static:
        return Compound("method", (Const(member), owner))
    return capture(cx, member)
