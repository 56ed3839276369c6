"""`print`, `assert` and the other run-time checks: code that writes records to the log."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NoReturn

from pyptx.abi import messages
from pyptx.errors import CompileError
from pyptx.frontend.core import flow
from pyptx.frontend.core.aggregates import is_static, rebuild
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.failures import OWN_ATOMIC, halt
from pyptx.frontend.core.records import Site
from pyptx.frontend.core.values import (
    Box,
    Complex,
    Compound,
    Const,
    Member,
    Number,
    Tuple,
    Value,
    describe,
    is_coordinates,
)
from pyptx.frontend.semantics import attributes, coordinates, natives, optionals, structs
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import U64, UNSIGNED

_CONVERTERS = {"s": str, "r": repr, "a": ascii}


def field(cx: Context, value: Value, spec: Value, conversion: str) -> Value:
    """`{value!conversion:spec}`."""
    if (
        not conversion
        and structs.has_method(cx, value, "__format__")
        and not isinstance(value, Const)
    ):
        return cx.call(attributes.get(cx, value, "__format__"), [spec], {})
    if isinstance(value, Const) and not is_coordinates(value) and is_static(cx, spec):
        value = (
            natives.call_natively(cx, _CONVERTERS[conversion], [value.value], {})
            if conversion
            else value
        )
        return natives.try_natively(cx, format, [value, spec], {}) or value
    result = Compound("field", (rebuild(cx.state, value, lambda x: x), spec), conversion)
    words: list[ir.Value] = []
    template = template_of(cx, result, words)
    try:
        shown = messages.render(template, (_known_word(word) for word in words))
    except (TypeError, ValueError) as error:
        raise CompileError(
            f"cannot format {describe(value)}: {error}", "change the format"
        ) from None
    is_known = all(isinstance(word, ir.Constant) for word in words)
    if is_known and is_static(cx, value) and is_static(cx, spec):
        return Const(shown)
    return Compound("text", (result,))


def _known_word(word: ir.Value) -> int:
    return word.value if isinstance(word, ir.Constant) else 0


def template_of(cx: Context, value: Value, words: list[ir.Value]) -> messages.Template:
    if is_coordinates(value):
        axes = [[x, template_of(cx, attributes.get(cx, value, x), words)] for x in "xyz"]
        return ["struct", "Dim3", *axes]
    if optional := optionals.parts(cx, value):
        words.append(cx.b.convert(optional[0], U64))
        return ["optional", ["number", "bool"], template_of(cx, optional[1], words)]
    if isinstance(value, Const):
        if type(value.value) is str:
            return ["string", value.value]
        shown = [natives.call_natively(cx, show, [value.value], {}) for show in (str, repr)]
        return ["object", *(x.value for x in shown if isinstance(x, Const))]
    if isinstance(value, Number):
        bits = (
            cx.b.bitcast(value.ir, UNSIGNED[value.type.bits]) if value.type.is_float else value.ir
        )
        words.append(cx.b.convert(bits, U64))
        return ["number", value.type.name]
    if isinstance(value, Member):
        words.append(cx.b.convert(value.index, U64))
        rows = [template_of(cx, Const(member), words)[1:] for member in value.cls]
        if issubclass(value.cls, (int, float)):  # for a format such as "d"
            rows = [[*row, member.value] for row, member in zip(rows, value.cls, strict=True)]
        return ["member", *rows]
    if isinstance(value, Complex):
        return ["complex", template_of(cx, value.real, words), template_of(cx, value.imag, words)]
    if custom := structs.special(cx, "__str__", value):
        return ["texts", template_of(cx, custom, words), _representation(cx, value, words)]
    return _representation(cx, value, words)


def _representation(cx: Context, value: Value, words: list[ir.Value]) -> messages.Template:
    if custom := structs.special(cx, "__repr__", value):
        return ["texts", template_of(cx, custom, words)]
    if isinstance(value, (Tuple, Box)) and (names := structs.field_names(value)):
        title = value.cls.__name__ if value.cls else ""
        if dataclasses.is_dataclass(value.cls):
            names = tuple(field.name for field in dataclasses.fields(value.cls) if field.repr)
        fields = [
            [name, template_of(cx, structs.get_field(cx, value, name), words)] for name in names
        ]
        return ["struct", title, *fields]
    if (items := structs.sequence_items(cx, value)) is not None:
        return [
            "tuple" if isinstance(value, Tuple) else "list",
            *(template_of(cx, x, words) for x in items),
        ]
    if isinstance(value, Compound) and value.kind in ("text", "field"):
        parts = [template_of(cx, item, words) for item in value.items]
        return ["field", *parts, value.detail] if value.kind == "field" else ["text", *parts]
    raise CompileError(
        f"a kernel cannot print {describe(value)}", "print numbers, tuples or structs"
    )


def record(cx: Context, message: Value, position: Sequence[ir.Value] = ()) -> list[ir.Value]:
    words = [cx.b.apply(ops.OR, cx.function.hidden["kernel"], len(cx.kernel.sites)), *position]
    cx.kernel.sites.append(Site(template_of(cx, message, words), cx.b.span))
    if len(words) > messages.MAX_RECORD:
        raise CompileError(
            f"a message can hold at most {messages.MAX_RECORD - 7} numbers", "split it up"
        )
    return words


def log_word(cx: Context, index: int) -> ir.Value:
    return cx.b.offset(cx.function.hidden["log"], index, 8)


def write_words(cx: Context, start: ir.Value, words: list[ir.Value]) -> None:
    for i, word in enumerate(words):
        cx.b.emit(ops.STORE, [cx.b.offset(start, i, 8), word], align=8)


def fail(cx: Context, message: Value) -> NoReturn:
    """End this thread, and have the next synchronisation raise a KernelError."""
    b = cx.b
    registers = [f"{name}.{axis}" for name in ("block_idx", "thread_idx") for axis in "xyz"]
    words = record(
        cx, message, [b.convert(coordinates.register(cx, name), U64) for name in registers]
    )
    flag = [log_word(cx, messages.FAILED), constant(1, U64)]
    is_first = b.apply(ops.EQ, b.value(ops.ATOMIC, flag, U64, name="exchange", **OWN_ATOMIC), 0)
    flow.when(cx, is_first, lambda: write_words(cx, log_word(cx, messages.FAILURE), words))
    halt(cx)
