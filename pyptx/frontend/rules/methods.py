"""The methods of numbers, arrays and lists, and the built-in functions about attributes."""

from __future__ import annotations

from pyptx.capture.reads import MISSING
from pyptx.errors import CompileError
from pyptx.frontend.core import promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import METHODS, method, rule
from pyptx.frontend.core.values import NONE, Box, Compound, Const, Tuple, Value, constant_int
from pyptx.frontend.semantics import (
    construction,
    repetition,
    structs,
    subscripts,
    views,
)
from pyptx.frontend.semantics.attributes import find, get
from pyptx.lang import bits, complex_numbers, numeric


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
    return find(cx, views.as_view(cx, owner), name.value) or default


@rule(hasattr)
def _hasattr(cx: Context, owner: Value, name: Value, /) -> Value:
    absent = Const(MISSING)
    return Const(_getattr(cx, owner, name, absent) is not absent)


@method("keywords", "get")
def _keyword(cx: Context, keywords: Compound, key: Value, default: Value = NONE, /) -> Value:
    return dict(zip(keywords.detail, keywords.items, strict=True)).get(
        getattr(key, "value", None), default
    )


@method("tuple", "_replace")
def _replace(cx: Context, struct: Value, /, **changes: Value) -> Value:
    return construction.replaced(cx, struct, changes)


@method("number", "astype")
def _astype(cx: Context, number: Value, dtype: Value) -> Value:
    return cx.call(dtype, [number], {})


@method("list", "append")
def _append(cx: Context, box: Box, item: Value, /) -> None:
    cx.write(box, (*cx.items(box), promotion.as_variable(item)))


@method("list", "extend")
def _extend(cx: Context, box: Box, items: Value, /) -> None:
    cx.write(box, (*cx.items(box), *map(promotion.as_variable, repetition.all_items(cx, items))))


@method("list", "insert")
def _insert(cx: Context, box: Box, index: Value, item: Value, /) -> None:
    items, at = cx.items(box), constant_int(index, "the index")
    cx.write(box, (*items[:at], promotion.as_variable(item), *items[at:]))


@method("list", "pop")
def _pop(cx: Context, box: Box, index: Value = Const(-1), /) -> Value:
    items, at = list(cx.items(box)), constant_int(index, "the index")
    item = subscripts.get(cx, box, index)
    del items[at]
    cx.write(box, tuple(items))
    return item


@method("list", "reverse")
def _reverse(cx: Context, box: Box, /) -> None:
    cx.write(box, cx.items(box)[::-1])


@method("list", "copy")
def _copy(cx: Context, box: Box, /) -> Value:
    return structs.new_list(cx.items(box))


method("array", "reshape")(views.reshape)
method("array", "view")(views.reinterpret)
method("array", "transpose")(views.transpose)
method("array", "fill")(subscripts.fill)
METHODS["number"].update(  # these are written in pyptx, or have rules of their own
    conjugate=complex_numbers.conjugate,
    bit_length=numeric.bit_length,
    bit_count=numeric.bit_count,
    is_integer=numeric.is_integer,
    view=bits.bitcast,
)
