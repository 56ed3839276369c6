"""Macros, enumerators and constant variables, which become constants of the module."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from pyptx.translate import arrays, values
from pyptx.translate.ctype import CType
from pyptx.translate.namespace import Namespace, identifier
from pyptx.translate.structs import struct_name
from pyptx.translate.syntax import Node
from pyptx.translate.values import Value, literal

_NUMPY = {"i": "int", "u": "uint", "f": "float"}
_DTYPES = {"bool": "np.bool_", "bf16": "px.bf16"}
_VARIABLES = ("VAR_DECL", "UNEXPOSED_DECL")  # the second is an instance of a variable template
_NUMBER = r"(?:0[xX][\da-fA-F]+|[\d.]+(?:[eE][-+]?\d+)?)[uUlLfF]*"


class Constants(Namespace):
    def _define(self, node: Node, text: str, type: CType, number: float) -> Value:
        owner = node.parent
        is_member = owner and owner.type.kind == "struct" and node.kind == "VAR_DECL"
        name = self.global_name(
            node, f"{struct_name(owner.type)}_{node.name}" if owner and is_member else ""
        )
        self.definitions.setdefault(name, (node, [f"{name} = {text}"]))
        return replace(literal(number, type), text=name, level=values.ATOM, number=None)

    def constant(self, node: Node) -> Value | None:
        type = node.type
        if node.kind == "ENUM_CONSTANT_DECL":
            number = node.cursor.enum_value
        elif node.kind in _VARIABLES and type.is_const and type.is_number:
            number = None if type.is_volatile else node.constant
        else:
            return None
        if number is None:
            return None
        if node.is_builtin or node.kind == "UNEXPOSED_DECL":
            return literal(number, type)
        return self._define(node, literal(number, type).text, type, number)

    def _macro_text(self, name: str) -> str | None:
        """In Python, if it is one number, or arithmetic on such macros inside parentheses."""
        if len(found := self.source.macros.get(name, [])) != 1:
            return None
        node = found[0]
        tokens = [x.spelling for x in node.cursor.get_tokens() if x.kind.name != "COMMENT"][1:]
        text = " ".join(tokens)
        has_parameters = self.source.text(node)[len(name) :].startswith("(")
        is_one_operand = re.fullmatch(rf"(- )?{_NUMBER}|\(.*\)|\w+", text)
        return text if is_one_operand and not has_parameters else None

    def macro(self, name: str, use: Node | None = None) -> Value | None:
        """A macro that is a constant keeps its name, and its formula if Python agrees on it."""
        if not (text := self._macro_text(name)):
            return None
        node = self.source.macros[name][0]
        known: dict[str, object] = {}
        formula = re.sub(r"(?<=[\d.])[uUlL]+\b", "", text)
        for word in re.findall(r"\b[A-Za-z_]\w*", formula):
            if word != name and (inner := self.macro(word)):
                known[word] = inner.bounds[0]
        number = _integer_formula(formula, known)
        if use is None:
            has_octal = re.search(r"\b0\d", formula)
            if number is None or has_octal:
                return None
            return self._define(node, _tidy(formula), CType("i64"), number)
        if use.constant is None or not use.type.is_number or text.count("(") != text.count(")"):
            return None
        is_same = (
            use.type.is_integer
            and number == use.constant
            and all(identifier(x) == x for x in known)
        )
        plain = literal(use.constant, use.type, "0x" in text.lower()).text
        result = self._define(
            node, _tidy(formula) if is_same and known else plain, use.type, use.constant
        )
        _, lines = self.definitions[result.text]  # an earlier use may have defined it otherwise
        return result if lines[0].endswith((plain, _tidy(formula))) else None

    def macro_at(self, node: Node) -> Value | None:
        use = self.source.macro_uses.get((node.file, node.span[0])) if node.is_from_macro else None
        if not use or use.span != node.span or not (text := self._macro_text(use.name)):
            return None
        is_whole = node.kind == "PAREN_EXPR" or not text.startswith("(")
        has_variable = any(
            x.kind in ("DECL_REF_EXPR", "CALL_EXPR", "CXX_UNARY_EXPR") for x in node.walk()
        )
        if is_whole and not has_variable and _is_one_group(text):
            return self.macro(use.name, node)
        return None

    def constant_array(self, node: Node) -> str | None:
        """`__constant__` numbers become a NumPy array, which a kernel captures."""
        type = node.type
        start = node.initializer
        if not (node.has("constant") or (type.is_const and start)) or not type.element.is_number:
            return None
        name = self.global_name(node)
        kind = type.element.kind
        dtype = _DTYPES.get(kind) or f"np.{_NUMPY[kind[0]]}{kind[1:]}"
        shape = arrays.shape_text(type.shape or [1])
        if not start:
            lines = [f"# Fill {name} in place before a launch, where C++ calls cudaMemcpyToSymbol."]
            lines.append(f"{name} = np.zeros({shape}, {dtype})")
        else:
            items = arrays.leaves(node, type, list(start.bare.operands)) if type.shape else [start]
            numbers = [x.constant if x else 0 for x in items]
            if None in numbers or (type.shape and start.bare.kind != "INIT_LIST_EXPR"):
                what = "a list of constants in braces" if type.shape else "a constant"
                raise self.faults.refusal(node, f"the value of `{node.name}` is not {what}")
            texts = ", ".join(literal(x or 0, type.element).text for x in numbers)
            reshape = f".reshape{shape}" if len(type.shape) > 1 else ""
            lines = [f"{name} = np.array([{texts}], {dtype}){reshape}"]
        self.definitions.setdefault(name, (node, lines))
        return name


def _is_one_group(text: str) -> bool:
    """`(a) + (b)` is not."""
    depths = [text[:i].count("(") - text[:i].count(")") for i in range(1, len(text))]
    return not text.startswith("(") or all(depths)


def _tidy(formula: str) -> str:
    try:
        return ast.unparse(ast.parse(formula.replace("/", "//"), mode="eval"))
    except SyntaxError:
        return formula


def _integer_formula(formula: str, known: dict[str, object]) -> int | None:
    if not re.fullmatch(r"[\w\s()+\-*/]*", re.sub(r"<< \d\d?\b", "", formula)) or "* *" in formula:
        return None
    try:
        tree = ast.parse(formula.replace("/", "//"), mode="eval")
        if any(isinstance(x, (ast.Call, ast.Pow)) for x in ast.walk(tree)):
            return None
        number = eval(compile(tree, "", "eval"), {"__builtins__": {}}, known)
    except (SyntaxError, NameError, ArithmeticError, TypeError):
        return None
    return number if type(number) is int else None
