"""`printf`, which becomes `print` of a formatted string."""

from __future__ import annotations

import ast
import json
import re

from pyptx.translate import operands, pointers, storing, values
from pyptx.translate.ctype import BYTE, INT, CType
from pyptx.translate.places import ZERO, Pointer
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.values import Value, exact

# A conversion, with its flags, width, precision and kind; or else a run of plain text.
_PIECE = re.compile(r"%([-+ #0]*)(\d*)(\.\d+)?(?:hh?|ll?|z)?(.?)|[^%]+", re.S)
_INTEGERS = tuple("diuxXo")
_FLOATS = tuple("fFeEgG")


def string(node: Node) -> str:
    if node.bare.kind != "STRING_LITERAL" or not node.bare.name.startswith('"'):
        raise Refusal(node, "printf needs literal strings")
    data = ast.literal_eval("b" + node.bare.name)  # clang escapes all that is not plain ASCII
    try:
        return str(data.decode())
    except UnicodeDecodeError:
        raise Refusal(node, "printf's text is not UTF-8") from None


def quoted(node: Node) -> str:
    """A string literal, as one of Python's."""
    return json.dumps(string(node), ensure_ascii=False)


def pointer_to(node: Node) -> Pointer:
    """A string literal as an array. It is `bytes`, which `%s` can print."""
    if not (text := string(node)).isascii():
        raise Refusal(node, "a string that is passed around must be ASCII")
    return Pointer(repr(text.encode() + b"\0"), ZERO, node.type.target)


def _text_at(s: Scope, node: Node) -> str:
    """The braces that print a string that was passed here."""
    start = operands.pointer(s, node)
    name = s.name("text")
    s.emit(f"{name} = px.static({start.base}[int({start.offset.text}) : -1].decode())")
    return f"{{{name}}}"


def _escaped(text: str) -> str:
    """For the inside of an f-string."""
    return json.dumps(text, ensure_ascii=False)[1:-1].replace("{", "{{").replace("}", "}}")


def _field(s: Scope, node: Node, conversion: re.Match[str], argument: Node) -> str:
    """The braces that format a number."""
    flags, width, precision, kind = conversion.groups()
    if kind == "p" and argument.type.kind == "pointer":
        value = pointers.as_number(s, node, operands.pointer(s, argument))
        flags, kind = f"{flags}#", "x"
    else:
        value = operands.value(s, argument)
    if kind == "p" or value.type.is_float != (kind in _FLOATS):
        raise Refusal(node, f"printf's `{conversion[0]}` cannot take this argument")
    if kind == "c":
        value, flags = values.convert(value, BYTE), "-" if "-" in flags else ""
    elif value.type.is_integer:
        sign = "i" if kind in "di" else "u"
        value = values.convert(value, CType(f"{sign}{max(value.type.bits, INT.bits)}"))
    value = storing.passed(value) if value.type.is_float else exact(value)
    if '"' in value.text:  # it would end the string
        value = s.kept(value)
    alignment = "<" if "-" in flags else ""
    signs = "".join(x for x in "+ #0" if x in flags)
    spec = alignment + signs + width + (precision or "") + kind.strip("diu")
    if not spec and value.held == "bool":
        spec = "d"
    text = value.at(values.OR)
    return f"{{{text}:{spec}}}" if spec else f"{{{text}}}"


def _piece(s: Scope, node: Node, found: re.Match[str], args: list[Node]) -> str:
    """Takes its argument, if it has one, from `args`."""
    _, _, precision, kind = found.groups()
    if kind is None:
        return _escaped(found[0])
    if kind == "%":
        return "%"
    is_known = kind in (*_INTEGERS, *_FLOATS, "c", "p", "s")
    if not is_known or not args or (precision and kind in _INTEGERS):
        raise Refusal(node, f"printf's `{found[0]}` is not supported, or has no argument")
    if found[0] == "%s" and args[0].bare.kind != "STRING_LITERAL":
        return _text_at(s, args.pop(0))
    if kind == "s":
        return _escaped(found[0] % string(args.pop(0)))
    return _field(s, node, found, args.pop(0))


def printf(s: Scope, node: Node) -> Value:
    first, *args = node.arguments
    text = "".join([_piece(s, node, found, args) for found in _PIECE.finditer(string(first))])
    if re.search(r"(?<!\\)(\\\\)*\\n$", text):
        text = text.removesuffix("\\n")
        ending = ""
    else:
        ending = ', end=""'
    if "{" in text.replace("{{", ""):
        s.emit(f'print(f"{text}"{ending})')
    else:
        text = text.replace("{{", "{").replace("}}", "}")
        s.emit(f'print("{text}"{ending})')
    s.has_effects = True
    return values.literal(len(node.arguments) - 1, INT)
