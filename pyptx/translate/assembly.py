"""`asm` statements, which become calls of `px.asm`."""

from __future__ import annotations

import ast
import json
import re

from pyptx.translate import arrays, assignments, operands, pointers, values
from pyptx.translate.ctype import CType, word
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.values import Value, exact, held_as, sized

_STRING = r'"(?:[^"\\]|\\.)*"'
_STATEMENT = re.compile(rf"^\s*asm (volatile )?(?:goto )?\(({_STRING})(.*)\);$", re.M)
_OPERAND = re.compile(rf"(?:\[(\w+)\] )?({_STRING}) \(")
_REGISTERS = {"h": word(2), "r": word(4), "l": word(8), "f": CType("f32", size=4)}
_REGISTERS["d"] = CType("f64", size=8)


def _printed(s: Scope, node: Node) -> re.Match[str]:
    """libclang gives only the operands. The rest is in the text that clang prints."""
    statements = [x for x in s.node.walk() if x.kind == "ASM_STMT"]
    texts = list(_STATEMENT.finditer(s.node.printed))
    if len(texts) != len(statements):
        raise Refusal(node, "this `asm` cannot be read")
    return next(y for x, y in zip(statements, texts, strict=True) if x.cursor == node.cursor)


def _into_register(s: Scope, node: Node, register: CType) -> Value:
    if node.type.kind in ("pointer", "array"):
        return held_as(pointers.as_number(s, node, operands.pointer(s, node)), register)
    value = operands.value(s, node)
    if value.type.is_integer and register.is_integer:
        return held_as(exact(value), register)
    return _same_bits(node, held_as(value, value.type), register)


def _same_bits(node: Node, value: Value, type: CType) -> Value:
    if value.type == type:
        return value
    if value.type.is_integer and type.is_integer:
        return values.convert(value, type)
    if not (value.type.is_number and type.is_number and value.type.bits == type.bits):
        raise Refusal(node, "this operand of `asm` does not fit its register")
    return values.call("px.bitcast", type, value, values.type_name(type))


def _register(node: Node, constraint: str) -> CType:
    if not (found := _REGISTERS.get(constraint.lstrip("=+&"))):
        raise Refusal(node, f"the constraint `{constraint}` of `asm` is not supported")
    return found


def _text(node: Node, text: str, names: list[str], order: list[int]) -> str:
    """With pyptx's `$1` for C's `%1`. `order` has C's number for each of pyptx's."""

    def replaced(found: re.Match[str]) -> str:
        word = found[0]
        if word in ("$", "%%", "%="):
            return {"$": "$$", "%%": "%", "%=": "${:uid}"}[word]
        name = word.strip("%[]")
        if not (name in names or (name.isdecimal() and int(name) < len(order))):
            raise Refusal(node, f"this `asm` has no operand `{word}`")
        return f"${order.index(int(name) if name.isdecimal() else names.index(name))}"

    return json.dumps(re.sub(r"\$|%%|%=|%\d+|%\[\w+\]", replaced, text))


def translate(s: Scope, node: Node) -> None:
    is_volatile, literal, rest = _printed(s, node).groups()
    text = ast.literal_eval(f"b{literal}").decode(errors="replace")
    if not text.strip():  # it only keeps C++'s compiler from moving code
        s.generics.excuse(node)
        return
    found = _OPERAND.findall(rest)
    if len(found) != len(node.operands):
        raise Refusal(node, "this `asm` cannot be read")
    constraints = [x.strip('"') for _, x in found]
    written, changed, read = (
        [i for i, x in enumerate(constraints) if (x[0] if x[0] in "=+" else "") == sign]
        for sign in ("=", "+", "")
    )
    args = [_text(node, text, [name for name, _ in found], written + changed + read)]
    for i in changed + read:
        operand = node.operands[i]
        if constraints[i] in ("n", "i"):
            args.append(f"int({exact(operands.value(s, operand)).text})")
        else:
            value = _into_register(s, operand, _register(operand, constraints[i]))
            args.append(f"px.inout({value.text})" if i in changed else value.text)
    results = [(node.operands[i], _register(node, constraints[i])) for i in written + changed]
    if written:
        types = [values.type_name(type) for _, type in results[: len(written)]]
        args.append(f"returns={types[0] if len(results) == 1 else arrays.tuple_text(types)}")
    if results and not is_volatile and not re.search(r'"memory"|\[', rest + text):
        args.append("pure=True")
    s.has_effects = True
    with s.braces():
        names = [s.name("result") for _ in results]
        call = f"px.asm({', '.join(args)})"
        s.emit(f"{', '.join(names)} = {call}" if names else call)
        for name, (operand, type) in zip(names, results, strict=True):
            value = _same_bits(operand, sized(name, type), operand.type)
            assignments.write(s, operand, operands.place(s, operand), value)
