"""`==`, `<` and their kin, `is` and `in`, in the order in which Python tries their methods."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from pyptx.abi.types import ScalarType
from pyptx.capture.origins import module_of
from pyptx.errors import CompileError
from pyptx.frontend.core import flow, merging
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.promotion import INT, Kind, common_kind, kind_of, parts_of, to_ir, unify
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    NONE,
    Box,
    Closure,
    Const,
    Member,
    Number,
    Tuple,
    Value,
    View,
    describe,
    is_a,
    is_bool,
    is_coordinates,
    is_integer,
    is_literal,
    is_none,
    is_numeric,
    is_real,
    known_number,
)
from pyptx.frontend.semantics import (
    attributes,
    natives,
    operators,
    optionals,
    structs,
)
from pyptx.frontend.semantics.operators import boolean, negation, python_operator, truth
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL, I64, U64
from pyptx.lang import internal, sequences

_PLAIN = (int, str, ScalarType)
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_SPECS = {spec.name: spec for spec in ops.COMPARISONS}
_EQUALITIES = ("eq", "ne")
_NEVER_EQUAL_TO_OTHERS = (int, float, complex, str, bytes, list, dict, set, frozenset, type)


def compare(cx: Context, name: str, a: Value, b: Value) -> Value:
    if name in _EQUALITIES and (is_a(a, "optional") or is_a(b, "optional")):
        return _of_optionals(cx, a, b, lambda x, y: compare(cx, name, x, y))
    a, b = optionals.present(cx, a), optionals.present(cx, b)
    if is_literal(a) and is_literal(b) and _either_overrides(cx, name, a, b):
        return operators.natively(cx, name, a, b)
    attempts = [(name, a, b), (_MIRRORED[name], b, a)]
    if structs.has_priority(b, a):
        attempts.reverse()
    for attempt in attempts:
        if result := _by_method(cx, *attempt):
            return result
    if result := operators.on_arrays(cx, name, a, b):
        return result
    if isinstance(a, Member):
        return merging.by_cases(cx, a, lambda member: compare(cx, name, member, b))
    if isinstance(b, Member):
        return merging.by_cases(cx, b, lambda member: compare(cx, name, a, member))
    are_constants = isinstance(a, Const) and isinstance(b, Const)
    if name in _EQUALITIES and not are_constants and not any(map(_has_own_equality, (a, b))):
        return _with_sense(cx, name, identical(cx, a, b))
    return operators.natively(cx, name, a, b)


def _of_optionals(cx: Context, a: Value, b: Value, test: Callable[[Value, Value], Value]) -> Value:
    """`test` of what each is, be that None or not."""
    if first := optionals.parts(cx, a):
        return flow.branch(cx, first[0], lambda: test(first[1], b), lambda: test(NONE, b))
    second = optionals.parts(cx, b)
    assert second is not None
    return flow.branch(cx, second[0], lambda: test(a, second[1]), lambda: test(a, NONE))


def _either_overrides(cx: Context, name: str, a: Value, b: Value) -> bool:
    return structs.has_method(cx, a, f"__{name}__") or structs.has_method(
        cx, b, f"__{_MIRRORED[name]}__"
    )


def _has_own_equality(value: Value) -> bool:
    """Whether it may equal something that it is not, by a rule that kernels do not know."""
    if isinstance(value, Const):
        is_plain = value.value is None or isinstance(value.value, _NEVER_EQUAL_TO_OTHERS)
        inherits = not any("__eq__" in vars(base) for base in type(value.value).__mro__[:-1])
        return is_coordinates(value) or not (is_plain or inherits or _is_compiled(value))
    return isinstance(value, View) or is_a(value, "text") or is_a(value, "range")


def _is_compiled(value: Const) -> bool:
    """Whether `_by_method` has run this object's `__eq__`."""
    method = type(value.value).__eq__
    return isinstance(method, FunctionType) and structs.class_of(value) is not None


def _by_method(cx: Context, name: str, a: Value, b: Value) -> Value | None:
    """`type(a).__name__(a, b)`, or None where that gives NotImplemented."""
    if (cls := structs.class_of(a)) is None:
        return _of_builtins(cx, name, a, b)
    method = cx.dependencies.read("attribute", cls, f"__{name}__")
    if structs.has_method(cx, a, f"__{name}__"):
        return structs.special(cx, f"__{name}__", a, b)
    if isinstance(method, FunctionType) and structs.is_generated(method):
        return _of_dataclasses(cx, name, a, b) if structs.class_of(b) is cls else None
    if isinstance(method, FunctionType) and module_of(method) == "functools":  # `total_ordering`
        result = cx.call_function(method, a, b)
        return None if isinstance(result, Const) and result.value is NotImplemented else result
    if method is object.__ne__:
        equal = _by_method(cx, "eq", a, b)
        return equal and negation(cx, equal)
    if name in _EQUALITIES and isinstance(a, Member) and merging.enum_class(b) is cls:
        return _with_sense(cx, name, identical(cx, a, b))
    return _of_builtins(cx, name, a, b)


def _of_dataclasses(cx: Context, name: str, a: Value, b: Value) -> Value:
    """The class that generated the method chose the fields."""
    owner = next(base for base in structs.class_of(a).__mro__ if f"__{name}__" in vars(base))
    names = [field.name for field in dataclasses.fields(owner) if field.compare]
    left, right = (Tuple(tuple(attributes.get(cx, x, field) for field in names)) for x in (a, b))
    return _of_sequences(cx, name, left, right)


def _of_builtins(cx: Context, name: str, a: Value, b: Value) -> Value | None:
    x, y = structs.as_number(cx, a), structs.as_number(cx, b)
    if is_real(x) and is_real(y):
        return boolean(_compare_reals(cx, name, x, y))
    if is_numeric(x) and is_numeric(y) and name in _EQUALITIES:
        pairs = zip(parts_of(x), parts_of(y), strict=True)
        same = [_compare_reals(cx, "eq", *pair) for pair in pairs]
        return _with_sense(cx, name, boolean(cx.b.apply(ops.AND, *same)))
    x, y = structs.unpack(cx, a), structs.unpack(cx, b)
    if isinstance(x, Tuple) and isinstance(y, Tuple):
        return _of_sequences(cx, name, x, y)
    if isinstance(x, Box) and isinstance(y, Box) and x.cls in (list, None):
        if (x.cls, x.names) == (y.cls, y.names):
            return _of_sequences(cx, name, Tuple(cx.items(x)), Tuple(cx.items(y)))
    return None


def _of_sequences(cx: Context, name: str, a: Tuple, b: Tuple) -> Value:
    a, b = Tuple(a.items), Tuple(b.items)  # without the methods of a NamedTuple
    if name not in _EQUALITIES:
        return cx.call_function(sequences.ordered, a, b, Const(python_operator(name)))
    if None not in (plain := [_plain_items(a), _plain_items(b)]):
        return Const(python_operator(name)(*plain))
    return _with_sense(cx, name, cx.call_function(sequences.equal, a, b))


@rule(internal.matches, takes_optionals=True)
def _matches(cx: Context, a: Value, b: Value) -> Value:
    if a is b and not isinstance(a, Number):
        return Const(True)
    equal = truth(cx, compare(cx, "eq", a, b))
    if merging.enum_class(a) and structs.has_method(cx, a, "__eq__"):
        equal = cx.b.apply(ops.OR, equal, truth(cx, identical(cx, a, b)))
    return boolean(equal)


def _plain_items(items: Tuple) -> list[Any] | None:
    """Shapes and lists of types, which libraries compare so often that it shows in compile time."""
    plain = [x.value for x in items.items if isinstance(x, Const) and type(x.value) in _PLAIN]
    return plain if len(plain) == len(items.items) else None


def _with_sense(cx: Context, name: str, equal: Value) -> Value:
    return equal if name == "eq" else negation(cx, equal)


def _compare_reals(cx: Context, name: str, a: Value, b: Value) -> ir.Value:
    if name in ("gt", "ge"):
        name, a, b = _MIRRORED[name], b, a
    x, y, spec = known_number(a), known_number(b), _SPECS[name]
    integers = is_integer(a) and is_integer(b)
    if (is_literal(a) and is_literal(b)) or (integers and None not in (x, y)):
        return constant(python_operator(name)(x, y), BOOL)
    if not integers:
        # As in NumPy, a Python float takes a narrow float's type, though a variable holds it.
        pair = [
            dataclasses.replace(x, variable=False) if isinstance(x, Number) else x for x in (a, b)
        ]
        return cx.b.apply(spec, *(number.ir for number in unify(cx, pair)))
    types = [kind_of(value).type for value, known in ((a, x), (b, y)) if known is None]
    if len(types) == 1:  # a constant outside the other's range decides the matter
        type, known = I64 if types[0] is BOOL else types[0], y if x is None else x
        if not type.min <= known <= type.max:
            return constant(python_operator(name)(x or 0, y or 0), BOOL)
    elif U64 in types and any(t.is_signed for t in types):
        signed = to_ir(cx, a if types[0].is_signed else b, I64)
        if_negative = python_operator(name)(*((-1, 0) if types[0].is_signed else (0, -1)))
        otherwise = cx.b.apply(spec, to_ir(cx, a, U64), to_ir(cx, b, U64))
        return cx.b.select(cx.b.apply(ops.LT, signed, 0), if_negative, otherwise)
    else:
        type = exact_kind([a, b]).type
    return cx.b.apply(spec, to_ir(cx, a, type), to_ir(cx, b, type))


def exact_kind(values: list[Value]) -> Kind:
    """The common type, but `int` where that would wrap one of the integers."""
    kind = common_kind(values)
    if kind.type.is_float or kind.type is U64:
        return kind
    for value in values:
        number = known_number(value)
        low, high = (
            (number, number)
            if number is not None
            else (kind_of(value).type.min, kind_of(value).type.max)
        )
        if kind.type is BOOL or low < kind.type.min or high > kind.type.max:
            return INT
    return kind


def identical(cx: Context, a: Value, b: Value) -> Value:
    """`a is b`."""
    for value, other in ((a, b), (b, a)):
        if is_none(other) and (optional := optionals.parts(cx, value)):
            return boolean(cx.b.negate(optional[0]))
    if is_a(a, "optional") or is_a(b, "optional"):
        return _of_optionals(cx, a, b, lambda x, y: identical(cx, x, y))
    if merging.enum_class(a) is not None and merging.enum_class(a) is merging.enum_class(b):
        if not (isinstance(a, Const) and isinstance(b, Const)):
            return boolean(cx.b.apply(ops.EQ, merging.member_index(a), merging.member_index(b)))
    if isinstance(a, Const) and isinstance(b, Const):
        return Const(merging.same_constant(a, b))
    if is_bool(a) and is_bool(b):
        return compare(cx, "eq", a, b)
    if isinstance(a, Box) and isinstance(b, Box) and a is not b:
        if cx.state.read(a).lock and cx.state.read(b).lock:
            raise CompileError("cannot tell whether these are one object", "compare with `==`")
    elif a is not b and not isinstance(a, Closure):
        if type(a) is type(b) or (
            is_numeric(a) and is_numeric(b) and not is_bool(a) and not is_bool(b)
        ):
            raise CompileError(f"`is` cannot compare {describe(a)} with another", "use `==`")
    return Const(a is b)


def contains(cx: Context, container: Value, item: Value) -> Value:
    container = optionals.present(cx, container)
    if result := structs.special(cx, "__contains__", container, item):
        return boolean(truth(cx, result))
    if is_a(container, "range") and is_integer(item):
        return cx.call_function(sequences.range_contains, container, item)
    if isinstance(container, Const) and isinstance(item, Const):
        return natives.call_natively(cx, operator.contains, [container.value, item.value], {})
    if isinstance(container, Member):
        return merging.by_cases(cx, container, lambda member: contains(cx, member, item))
    if isinstance(container, Const) and isinstance(item, Member):
        if not isinstance(container.value, (list, dict, set, frozenset)):
            return merging.by_cases(cx, item, lambda member: contains(cx, container, member))
    return cx.call_function(sequences.contains, container, item)
