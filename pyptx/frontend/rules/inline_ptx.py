"""The rule for `px.asm`. LLVM aborts on a bad template, so all of it is checked here."""

from __future__ import annotations

import re
import struct

from pyptx.abi.elements import Struct
from pyptx.abi.types import ir_type, part_count
from pyptx.errors import CompileError
from pyptx.frontend.core import promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    NONE,
    Compound,
    Const,
    Number,
    Tuple,
    Value,
    View,
    constant_choice,
    constant_element,
    describe,
    is_none,
    known_number,
)
from pyptx.frontend.semantics import coordinates, structs, views
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import BOOL, U16, U64, UNSIGNED, Type
from pyptx.lang.cuda.asm import asm, inout

_REFERENCE = re.compile(r"\$(\$|\{:uid\}|\d+|\{\d+\}|)")

rule(inout)(lambda cx, value: Compound("inout", (value,)))


def _spread(cx: Context, arg: Value) -> list[Value]:
    """`inout` of a tuple or a list is `inout` of each item."""
    if isinstance(arg, Compound) and arg.kind == "inout":
        if (items := structs.sequence_items(cx, arg.items[0])) is not None:
            return [Compound("inout", (item,)) for item in items]
    return [arg]


def _register_type(type: Type) -> Type:
    """PTX has no registers of 8 bits, and moves narrow floats as plain bits."""
    return U16 if type is not BOOL and type.bits <= 16 else type


def _to_register(cx: Context, value: Value) -> ir.Value:
    if isinstance(value, View):
        return cx.b.value(ops.ADDRESS, [views.first_element(cx, value).pointer], U64)
    if not isinstance(number := promotion.at_run_time(value), Number):
        raise CompileError(
            f"px.asm cannot take {describe(value)}", "pass numbers, arrays or constant strings"
        )
    bits = (
        cx.b.bitcast(number.ir, UNSIGNED[number.type.bits])
        if number.type.is_narrow_float
        else number.ir
    )
    return cx.b.convert(bits, _register_type(number.type))


def _from_register(cx: Context, value: ir.Value, type: Type) -> Value:
    if type.is_narrow_float:
        return Number(cx.b.bitcast(cx.b.convert(value, UNSIGNED[type.bits]), type))
    return Number(cx.b.convert(value, type))


def _immediate(value: Value) -> str | None:
    if isinstance(value, Const) and isinstance(value.value, str):
        return value.value.replace("$", "$$")
    number = (
        known_number(value) if isinstance(value, Const) or getattr(value, "weak", False) else None
    )
    if isinstance(number, float):
        return "0d" + struct.pack(">d", number).hex()
    return str(int(number)) if isinstance(number, int) else None


def _result_types(cx: Context, returns: Value) -> list[Type]:
    items = () if is_none(returns) else structs.sequence_items(cx, returns)
    elements = [constant_element(item) for item in ((returns,) if items is None else items)]
    types = [ir_type(x) for x in elements if not isinstance(x, Struct) and part_count(x) == 1]
    if len(types) != len(elements):
        raise CompileError(
            "px.asm can return only real numbers", "give a tuple with a type for each register"
        )
    return types


@rule(asm)
def _asm(cx: Context, text: Value, args: Tuple, returns: Value, pure: Value) -> Value:
    if not (isinstance(text, Const) and isinstance(text.value, str)):
        raise CompileError(
            "the text of px.asm must be a constant string", "pass run-time values as arguments"
        )
    if "ctaid" in text.value:
        coordinates.refuse_in_batch(cx, "px.asm that reads the block's index")
    if not cx.target.has_ptx:
        hint = 'put it under `if px.target.kind == "cuda":`, with plain Python in the `else`'
        raise CompileError(f"inline PTX cannot run on {cx.target.title}", hint)
    types = _result_types(cx, returns)
    spellings = [f"${{{i}}}" for i in range(len(types))]
    given = [part for arg in args.items for part in _spread(cx, arg)]
    changed = [arg for arg in given if isinstance(arg, Compound) and arg.kind == "inout"]
    first_input = len(types) + len(changed)
    operands: list[ir.Value] = []
    tied: dict[int, int] = {}
    for arg in given:
        if isinstance(arg, Compound) and arg.kind == "inout":
            tied[len(operands)] = len(types)
            spellings.append(f"${{{len(types)}}}")
            types.append(promotion.kind_of(arg.items[0]).type)
            operands.append(_to_register(cx, arg.items[0]))
        elif (immediate := _immediate(arg)) is not None:
            spellings.append(immediate)
        else:
            spellings.append(f"${{{first_input + len(operands)}}}")
            operands.append(_to_register(cx, arg))
    template = _REFERENCE.sub(lambda match: _spell(match[1], spellings), text.value)
    if not template.isascii() or "\0" in template:
        raise CompileError("the text of px.asm must be ASCII", "remove the other characters")
    spec = ops.PURE_ASM if constant_choice(pure, "`pure`", (False, True)) else ops.ASM
    op = cx.b.emit(spec, operands, list(map(_register_type, types)), text=template, tied=tied)
    results = [_from_register(cx, *pair) for pair in zip(op.results, types, strict=True)]
    if len(results) == 1 and structs.sequence_items(cx, returns) is None:
        return results[0]
    return Tuple(tuple(results)) if results else NONE


def _spell(reference: str, spellings: list[str]) -> str:
    if reference in ("$", "{:uid}"):
        return f"${reference}"
    if not reference or int(reference.strip("{}")) >= len(spellings):
        hint = (
            f"there are {len(spellings)} operands, results first, counted from $0; `$$` is a "
            "dollar sign"
        )
        raise CompileError(f"px.asm has no operand `${reference}`", hint)
    return spellings[int(reference.strip("{}"))]
