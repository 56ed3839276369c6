"""The form that a value needs in a variable, in memory, or as an argument."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from pyptx.translate import values
from pyptx.translate.ctype import BOOL, INT, LONG, CType
from pyptx.translate.syntax import Node
from pyptx.translate.usage import STEPS
from pyptx.translate.values import Value, exact, held_as


def passed(value: Value) -> Value:
    """For a store or an annotated parameter, which convert by themselves."""
    inner = re.fullmatch(rf"px\.{value.type.kind}\((.*)\)", value.text)
    if inner and value.type.is_float and _is_expression(inner[1]):
        return replace(value, text=inner[1], level=values.CHOICE)
    return value if value.held != "constant" or not value.type.is_integer else exact(value)


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _is_expression(text: str) -> bool:
    try:
        _parsed(text)
    except SyntaxError:
        return False
    return True


def held_by_variables(type: CType, changes: Sequence[Node] = ()) -> str:
    """A counter can be a plain `int`. Other variables keep 32 bits, and so wrap as on a GPU."""
    counts = all(x.operator in (*STEPS, "+=", "-=") for x in changes)
    return "signed" if type == INT and counts else type.kind


def for_variable(value: Value, held: str) -> Value:
    if held == "signed":
        value = exact(value)
        return value if value.held in ("constant", "int", "i32", "signed") else held_as(value, INT)
    if held == "int":  # an offset
        return value if value.held in ("constant", "int", "i64") else held_as(value, LONG)
    is_plain = not value.type.is_number or (value.type == BOOL and value.number is not None)
    return value if is_plain else held_as(value, value.type)


def assignment(target: str, value: Value) -> str:
    """`x = x + y` becomes `x += y`."""
    found = re.fullmatch(rf"{re.escape(target)} ([-+*/%&|^]|//|<<|>>) (.*)", value.text)
    if found and _is_expression(found[2]):
        symbol, operand = found.groups()
        tree = _parsed(value.text)
        if isinstance(tree, ast.BinOp) and ast.dump(tree.left) == ast.dump(_parsed(target)):
            if operand.startswith("(") and operand.endswith(")") and _is_expression(operand[1:-1]):
                operand = operand[1:-1]
            return f"{target} {symbol}= {operand}"
    return f"{target} = {value.text}"
