"""Structs, lists and enums: making them, their fields and their special methods."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Callable, Sequence
from types import DynamicClassAttribute, FunctionType
from typing import Any

import numpy as np

from pyptx.errors import CompileError
from pyptx.frontend import attributes, binding, calls, optionals, promotion
from pyptx.frontend.context import Context
from pyptx.frontend.origins import is_builtin_to_pyptx, is_library
from pyptx.frontend.reads import MISSING
from pyptx.frontend.values import (
    UNSET,
    Box,
    Compound,
    Conflict,
    Const,
    Contents,
    Member,
    Tuple,
    Value,
    describe,
    is_numeric,
    known_number,
    wrap,
)
from pyptx.ir import ops
from pyptx.lang.layout import field_annotations, is_struct_class, overrides_operators
from pyptx.lang.signature import ArrayBase
from pyptx.lang.types import ScalarType, scalar_type

CAPTURED = (
    "a global or captured object cannot be changed by a kernel"
    "\nmake a new one in the kernel, or pass an array and write to that"
)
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


def sized_type(annotation: Any) -> ScalarType | None:
    """The type that an annotation converts to. `int` and `float` convert nothing, as in Python."""
    is_python = any(annotation is cls for cls in (int, float, complex, bool))
    return None if is_python or isinstance(annotation, str) else scalar_type(annotation)


def as_field(cx: Context, cls: Any, name: str, value: Value) -> Value:
    annotation = field_annotations(cls).get(name) if is_struct_class(cls) else None
    if scalar := sized_type(annotation):
        return promotion.convert(cx, as_number(cx, value), scalar)
    return value


def capture(cx: Context, value: Any) -> Value:
    """`wrap`, which also converts a NamedTuple's fields as their annotations say."""
    if not isinstance(value, tuple):
        return wrap(value)
    if not hasattr(value, "_fields") and overrides_operators(value):
        return Const(value)
    items = [capture(cx, item) for item in tuple.__iter__(value)]
    if not hasattr(value, "_fields"):
        return Tuple(tuple(items))
    _note_instance(cx, value)
    fields = zip(value._fields, items, strict=True)
    return Tuple(tuple(as_field(cx, type(value), n, item) for n, item in fields), type(value))


def unpack(cx: Context, value: Value) -> Value:
    """A captured list, dataclass or NumPy record as a box that cannot be changed."""
    if not isinstance(value := optionals.present(cx, value), Const):
        return value
    thing, read = value.value, cx.dependencies.read
    cls: Any = type(thing)
    if isinstance(thing, list) and not overrides_operators(thing):
        items = [capture(cx, item) for item in read("content", thing)]
        return Box(list, (), Contents(tuple(items), CAPTURED))
    if isinstance(thing, np.void) and thing.dtype.names:
        read("content", thing)
        items = [capture(cx, tuple(x) if isinstance(x, np.ndarray) else x) for x in thing]  # type: ignore[attr-defined]
        return Box(None, thing.dtype.names, Contents(tuple(items), CAPTURED))
    if is_struct_class(cls):
        names = tuple(field_annotations(cls))
        _note_instance(cx, thing)
        items = [as_field(cx, cls, n, capture(cx, read("attribute", thing, n))) for n in names]
        return Box(cls, names, Contents(tuple(items), CAPTURED))
    return value


def _note_instance(cx: Context, thing: object) -> None:
    if hasattr(thing, "__dict__"):
        cx.taken_apart.setdefault(type(thing), {})[id(thing)] = thing


def _refuse_extra_attribute(cx: Context, cls: type, name: str) -> None:
    """A struct keeps only its fields, so it would give the class's attribute, or none."""
    read = cx.dependencies.read
    captured = cx.taken_apart.get(cls, {}).values()
    if (cls, name) in cx.extra_attributes or any(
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


def as_run_time_data(cx: Context, value: Const) -> Value:
    from pyptx.frontend.merging import member_index

    if isinstance(value.value, enum.Enum):
        return Member(type(value.value), member_index(value))
    return promotion.at_run_time(unpack(cx, value))


def as_number(cx: Context, value: Value) -> Value:
    """A run-time member of an `IntEnum` or the like as its number; anything else as it is."""
    value = optionals.present(cx, value)
    if isinstance(value, Member) and issubclass(value.cls, (int, float)):
        return by_cases(cx, value, lambda member: Const(known_number(member)))
    return value


def by_cases(cx: Context, member: Member, outcome: Callable[[Const], Value]) -> Value:
    """The `outcome` for whichever member this is. It must have no effects."""
    return pick(cx, [outcome(Const(each)) for each in member.cls], member.index)


def member_attribute(cx: Context, member: Member, name: str) -> Value | None:
    """What each member has for itself, such as its `value`."""
    read = cx.dependencies.read
    is_computed = isinstance(inspect.getattr_static(member.cls, name, None), DynamicClassAttribute)
    own = [read("item", read("attribute", each, "__dict__"), name) for each in member.cls]
    if not is_computed and all(x is MISSING for x in own):
        return None
    return by_cases(cx, member, lambda each: attributes.get(cx, each, name))


def pick(cx: Context, options: Sequence[Value], index: Any) -> Value:
    """The option at a run-time index. It is a copy, so it cannot be changed."""
    from pyptx.frontend.merging import ALIASED, choose

    result = options[-1]
    for i, option in enumerate(options[:-1]):
        result = choose(cx, cx.b.apply(ops.EQ, index, i), option, result, ALIASED)
    return result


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
    if (cls := class_of(receiver)) is None or not (method := written_method(cx, cls, name)):
        return None
    result = calls.call_function(cx, method, receiver, *args)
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
        calls.call_function(cx, member.fset, owner, value)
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


def construct(cx: Context, cls: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
    names = tuple(field_annotations(cls))
    _refuse_hooks(cx, cls, names)
    if issubclass(cls, tuple):
        given = _bind_fields(cx, cls, cls.__new__, args, keywords)
        return Tuple(tuple(as_field(cx, cls, name, given[name]) for name in names), cls)
    if initializer := written_method(cx, cls, "__init__"):
        box = Box(cls, names, Contents((UNSET,) * len(names)))
        calls.call(cx, Const(initializer), [box, *args], keywords)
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


def is_descriptor(cls: type, name: str) -> bool:
    """Whether reading `name` from an instance runs code other than a function's."""
    kind = type(next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None))
    return issubclass(kind, property) or isinstance(getattr(kind, "__get__", None), FunctionType)


def _default(cx: Context, cls: Any, field: dataclasses.Field[Any]) -> Value:
    read = cx.dependencies.read
    field = read("item", read("attribute", cls, "__dataclass_fields__"), field.name)
    if field.default_factory is not dataclasses.MISSING:
        return calls.call_function(cx, read("attribute", field, "default_factory"))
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


def class_attribute(cx: Context, owner: Value, name: str) -> Value | None:
    """A method, property or class constant, reached through an instance."""
    if (cls := class_of(owner)) is None:
        return None
    _refuse_extra_attribute(cx, cls, name)
    if (member := cx.dependencies.read("attribute", cls, name)) is MISSING:
        return special(cx, "__getattr__", owner, Const(name))
    if type(member) is property and member.fget:
        return calls.call_function(cx, member.fget, owner)
    if is_descriptor(cls, name):
        raise CompileError(f"`{name}` is a descriptor, which kernels cannot use", "use a property")
    is_static = isinstance(inspect.getattr_static(cls, name, None), staticmethod)
    if isinstance(member, FunctionType) and not is_static:
        return Compound("method", (Const(member), owner))
    return capture(cx, member)


def enum_member(cx: Context, cls: type[enum.Enum], value: Value) -> Value:
    """`Color(x)` for a run-time `x`."""
    from pyptx.frontend import comparisons, operators, reports

    if not is_numeric(value):
        raise CompileError(f"cannot make {describe(value)} a {cls.__name__}", "pass a number")
    index: Any = promotion.to_int(cx, Const(-1), "")
    for i, member in enumerate(cls):
        equal = operators.truth(cx, comparisons.compare(cx, "eq", value, wrap(member.value)))
        index = cx.b.select(equal, i, index)
    reports.check(cx, cx.b.apply(ops.LE, 0, index), [value, f" is not a valid {cls.__name__}"])
    return Member(cls, index)
