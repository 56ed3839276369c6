"""Making instances of dataclasses, NamedTuples and enums."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from pyptx.abi.elements import field_annotations, is_struct_class
from pyptx.errors import CompileError
from pyptx.frontend.core import failures, promotion
from pyptx.frontend.core.captures import capture
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    UNSET,
    Box,
    Const,
    Contents,
    Member,
    Tuple,
    Value,
    describe,
    is_numeric,
    wrap,
)
from pyptx.frontend.semantics import binding, comparisons, operators
from pyptx.frontend.semantics.structs import (
    as_field,
    field_names,
    get_field,
    is_descriptor,
    special,
    unpack,
    written_method,
)
from pyptx.ir import ops


def construct(cx: Context, cls: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
    names = tuple(field_annotations(cls))
    _refuse_hooks(cx, cls, names)
    if issubclass(cls, tuple):
        given = _bind_fields(cx, cls, cls.__new__, args, keywords)
        return Tuple(tuple(as_field(cx, cls, name, given[name]) for name in names), cls)
    if initializer := written_method(cx, cls, "__init__"):
        box = Box(cls, names, Contents((UNSET,) * len(names)))
        cx.call(Const(initializer), [box, *args], keywords)
        return box
    given = _bind_fields(cx, cls, cls.__init__, args, keywords)
    items = []
    for field in dataclasses.fields(cls):
        value = given.pop(field.name, UNSET)
        if not field.init or (isinstance(value, Const) and repr(value.value) == "<factory>"):
            value = _default(cx, cls, field)
        value = value if value is UNSET else as_field(cx, cls, field.name, value)
        items.append(value if cls.__dataclass_params__.frozen else promotion.as_variable(value))
    box = Box(cls, names, Contents(tuple(items)))
    special(cx, "__post_init__", box, *given.values())
    return box


def _refuse_hooks(cx: Context, cls: type, fields: Sequence[str]) -> None:
    """Python would run these while it makes an instance, or reads its fields."""
    hooks = ["__getattribute__", "__setattr__", "__init__" if issubclass(cls, tuple) else "__new__"]
    overridden = [name for name in hooks if written_method(cx, cls, name)]
    if issubclass(cls, tuple) and "_fields" not in vars(_owner_of(cls, "__new__")):
        overridden.append("__new__")
    if type(cls) is not type and written_method(cx, type(cls), "__call__"):
        overridden.append("__call__")
    if not issubclass(cls, tuple):
        overridden += [name for name in fields if is_descriptor(cls, name)]
    if overridden:
        hint = "use a plain struct, and a function that builds it"
        raise CompileError(f"{cls.__name__} overrides `{overridden[0]}`", hint)


def _owner_of(cls: type, name: str) -> type:
    return next(base for base in cls.__mro__ if name in vars(base))


def _default(cx: Context, cls: Any, field: dataclasses.Field[Any]) -> Value:
    read = cx.dependencies.read
    field = read("item", read("attribute", cls, "__dataclass_fields__"), field.name)
    if field.default_factory is not dataclasses.MISSING:
        return cx.call_function(read("attribute", field, "default_factory"))
    return (
        UNSET
        if field.default is dataclasses.MISSING
        else capture(cx, read("attribute", field, "default"))
    )


def _bind_fields(
    cx: Context, cls: Any, maker: Any, args: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    maker = cx.dependencies.read("attribute", cls, maker.__name__)
    if not isinstance(maker, FunctionType):
        raise CompileError(f"{cls.__name__} has no `__init__`", "remove `init=False`, or write one")
    bound = binding.bind_function(cx, maker, [UNSET, *args], keywords, cls.__name__)
    return {name: bound[name] for name in binding.parameters_of(maker.__code__).names[1:]}


def replaced(cx: Context, struct: Value, changes: dict[str, Value]) -> Value:
    """`dataclasses.replace` and a NamedTuple's `_replace`."""
    struct = unpack(cx, struct)
    names = field_names(struct)
    if not isinstance(struct, (Box, Tuple)) or not names or changes.keys() - set(names):
        wrong = next(iter(changes.keys() - set(names)), None)
        problem = f"has no field `{wrong}`" if names else "is not a struct"
        raise CompileError(
            f"{describe(struct)} {problem}", "name fields of a dataclass or NamedTuple"
        )
    if isinstance(struct, Box) and struct.cls:
        if not is_struct_class(struct.cls):
            raise CompileError(f"{describe(struct)} is not a dataclass", "make it one")
        names = tuple(field.name for field in dataclasses.fields(struct.cls) if field.init)
    fields = {name: changes.get(name) or get_field(cx, struct, name) for name in names}
    if struct.cls is None:
        return Box(None, names, Contents(tuple(fields.values())))
    return construct(cx, struct.cls, [], fields)


def enum_member(cx: Context, cls: type[enum.Enum], value: Value) -> Value:
    """`Color(x)` for a run-time `x`."""
    if not is_numeric(value):
        raise CompileError(f"cannot make {describe(value)} a {cls.__name__}", "pass a number")
    index: Any = promotion.to_int(cx, Const(-1), "")
    for i, member in enumerate(cls):
        equal = operators.truth(cx, comparisons.compare(cx, "eq", value, wrap(member.value)))
        index = cx.b.select(equal, i, index)
    failures.check(cx, cx.b.apply(ops.LE, 0, index), [value, f" is not a valid {cls.__name__}"])
    return Member(cls, index)
