"""What a file's functions share: constants, structs, and one another, each made at first use."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable
from dataclasses import replace

from pyptx.translate import declarations, functions, values
from pyptx.translate.ctype import CType, from_clang
from pyptx.translate.functions import Function
from pyptx.translate.scope import identifier
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import Usage, sides
from pyptx.translate.values import Value, literal

_OPERATORS = dict(
    zip(
        "+ - * / % += -= *= /= == != < > [] () =".split(),
        "add sub mul div rem iadd isub imul idiv eq ne lt gt item call assign".split(),
        strict=True,
    )
)
_NUMPY = {"i": "int", "u": "uint", "f": "float"}
_NUMBER = r"(?:0[xX][\da-fA-F]+|[\d.]+(?:[eE][-+]?\d+)?)[uUlLfF]*"
_STEADY_KINDS = ("VAR_DECL", "PARM_DECL")


class Program:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.definitions: dict[str, tuple[Node, list[str]]] = {}  # of constants and structs
        self.functions: dict[Hashable, Function | Refusal] = {}
        self.global_names = {identifier(x.name) for x in source.top if x.name and _is_global(x)}
        self._names: dict[Hashable, str] = {}
        self._fields: dict[CType, list[Node]] = {}
        self._open: list[Function] = []

    def global_name(self, node: Node, wanted: str = "") -> str:
        if node.key not in self._names:
            stem = name = identifier(wanted or node.name)
            count = 1
            while name in self._names.values():
                name = f"{stem}_{(count := count + 1)}"
            self._names[node.key] = name
            self.global_names.add(name)
        return self._names[node.key]

    def _define(self, node: Node, text: str, type: CType, number: float) -> Value:
        self.definitions.setdefault(name := self.global_name(node), (node, [f"{name} = {text}"]))
        return replace(literal(number, type), text=name, level=values.ATOM, number=None)

    def constant(self, node: Node) -> Value | None:
        type = node.type
        if node.kind == "ENUM_CONSTANT_DECL":
            return self._define(node, str(number := node.cursor.enum_value), type, number)
        is_fixed = node.kind == "VAR_DECL" and type.is_const and type.is_number
        if not is_fixed or node.constant is None:
            return None
        if node.is_builtin:
            return literal(node.constant, type)
        return self._define(node, literal(node.constant, type).text, type, node.constant)

    def _macro_text(self, name: str) -> str | None:
        """In Python, if it is one number, or arithmetic on such macros inside parentheses."""
        if len(found := self.source.macros.get(name, [])) != 1:
            return None
        node = found[0]
        tokens = [x.spelling for x in node.cursor.get_tokens() if x.kind.name != "COMMENT"][1:]
        text = " ".join(tokens)
        if self.source.text(node)[len(name) :].startswith("(") or not re.fullmatch(
            rf"(- )?{_NUMBER}|\(.*\)|\w+", text
        ):
            return None
        return text

    def macro(self, name: str, use: Node | None = None) -> Value | None:
        """A macro that is a constant keeps its name, and its formula if Python agrees on it."""
        if not (text := self._macro_text(name)):
            return None
        node, known = self.source.macros[name][0], dict[str, object]()
        formula = re.sub(r"(?<=[\d.])[uUlL]+\b", "", text)
        for word in re.findall(r"\b[A-Za-z_]\w*", formula):
            if (
                inner := self.macro(word) if word != name and self._macro_text(word) else None
            ) is not None:
                known[word] = inner.bounds[0]
        number = _integer_formula(formula, known)
        if use is None:
            is_known = number is not None and not re.search(r"\b0\d", formula)
            return (
                self._define(node, _tidy(formula), CType("i64"), number or 0) if is_known else None
            )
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
        return (
            result
            if self.definitions[result.text][1][0].endswith((plain, _tidy(formula)))
            else None
        )

    def macro_at(self, node: Node) -> Value | None:
        use = self.source.macro_uses.get((node.file, node.span[0]))
        if not use or use.span != node.span or not (text := self._macro_text(use.name)):
            return None
        is_whole = node.kind == "PAREN_EXPR" or not text.startswith("(")
        has_variable = any(
            x.kind in ("DECL_REF_EXPR", "CALL_EXPR", "CXX_UNARY_EXPR") for x in node.walk()
        )
        return (
            self.macro(use.name, node)
            if is_whole and not has_variable and _is_one_group(text)
            else None
        )

    def constant_array(self, node: Node) -> str | None:
        """`__constant__` numbers become a NumPy array, which a kernel captures."""
        type, start = node.type, node.initializer
        if not (node.has("constant") or (type.is_const and start)) or not type.element.is_number:
            return None
        name, kind = self.global_name(node), type.element.kind
        dtype = "np.bool_" if kind == "bool" else f"np.{_NUMPY[kind[0]]}{kind[1:]}"
        shape = declarations.shape_text(None, node)
        if not start:
            lines = [f"# Fill {name} in place before a launch, where C++ calls cudaMemcpyToSymbol."]
            lines.append(f"{name} = np.zeros({shape}, {dtype})")
        else:
            items = (
                declarations.leaves(node, type, list(start.bare.operands))
                if type.shape
                else [start]
            )
            numbers = [x.constant if x else 0 for x in items]
            if None in numbers or (type.shape and start.bare.kind != "INIT_LIST_EXPR"):
                raise Refusal(node, f"the values of `{node.name}` are not a list of constants")
            texts = ", ".join(literal(x or 0, type.element).text for x in numbers)
            lines = [
                f"{name} = np.array([{texts}], {dtype})"
                + f".reshape{shape}" * (len(type.shape) > 1)
            ]
        self.definitions.setdefault(name, (node, lines))
        return name

    def field_name(self, name: str) -> str:
        name = identifier(name).lstrip("_")
        return name + "_" * (name in ("count", "index"))

    def type_name(self, type: CType, use: Node) -> str:
        if type.is_number:
            return values.type_name(type)
        self.fields(type, use)
        return self.global_name(Node(type.declaration)) + "\0" * type.is_parameter

    def fields(self, type: CType, use: Node) -> list[Node]:
        if type.kind != "struct":
            raise Refusal(use, f"the type `{type.name or type.kind}` is not supported here")
        if type not in self._fields:
            self._fields[type] = self._struct(type, Node(type.declaration), use)
        return self._fields[type]

    def _struct(self, type: CType, node: Node, use: Node) -> list[Node]:
        fields, written = node.fields, (node.children or (node.template or node).children)
        odd = ("CXX_BASE_SPECIFIER", "DESTRUCTOR", "UNION_DECL")
        if node.kind == "UNION_DECL" or not fields or any(x.kind in odd for x in written):
            raise Refusal(use, f"`{type.name}` is not a plain struct")
        if any(x.cursor.is_bitfield() or (x.operands and not x.type.shape) for x in fields):
            raise Refusal(use, f"`{type.name}` has a bit field or a default value")
        if not node.is_builtin:
            functions.require_sound(self, replace_span(node, fields))
        name = self.global_name(node, _struct_name(type))
        lines = [f"    {self.field_name(x.name)}: {self._field_type(x.type, x)}" for x in fields]
        end, widest = 0, 1
        for member in fields:
            align = _natural_alignment(member.type, self)
            end, widest = end + -end % align, max(widest, align)
            if member.cursor.get_field_offsetof() != 8 * end:
                lines.insert(0, "")
            end += member.type.size
        if "" in lines or end + -end % widest != type.size:
            raise Refusal(use, f"`{type.name}` has padding that only an alignment attribute gives")
        self.definitions[name] = (
            node,
            [f"class {name}(NamedTuple):", *(x.replace("\0", "") for x in lines)],
        )
        return fields

    def _field_type(self, type: CType, field: Node) -> str:
        if type.kind == "array":
            return (
                f"tuple[{', '.join([self._field_type(type.target, field)] * (type.length or 0))}]"
            )
        if type.kind == "pointer" and type.target != getattr(field.parent, "type", None):
            return f"px.Array[{self.type_name(type.target, field)}, 1]"
        return self.type_name(type, field)

    def template_parameters(self, template: Node) -> list[Node]:
        found = [
            x
            for x in template.children
            if x.kind.startswith("TEMPLATE_") and x.kind != "TEMPLATE_REF"
        ]
        is_plain = all(x.kind == "TEMPLATE_TYPE_PARAMETER" or x.type.is_integer for x in found)
        if not is_plain or "..." in self.source.text(template).partition("{")[0]:
            raise Refusal(template, "a template's parameters must be types and integers")
        if any(x.template and x.template.key == template.key and x.body for x in self.source.top):
            raise Refusal(template, "a template with a specialization is not supported")
        return found

    def shares_upward(self, function: Node) -> bool:
        return not function.has("global") and not function.template

    def takes_whole_arrays(self, function: Node, number: int) -> bool:
        """Whether every call passes the start of an array, so that no offset is needed."""
        name, count = function.name, len(function.arguments)
        for owner in (x for x in self.source.top if _is_global(x) and name in self.source.words(x)):
            for call in owner.walk():
                is_call = call.kind == "CALL_EXPR" and name in (
                    call.name,
                    *(y.name for x in call.operands[:1] for y in x.walk()),
                )
                if is_call and not (
                    len(call.arguments) == count and self._is_start(owner, call.arguments[number])
                ):
                    return False
        return (
            not any(
                name in self.source.words(x) for each in self.source.macros.values() for x in each
            )
            and function.kind == "FUNCTION_DECL"
            and not name.startswith("operator")
        )

    def _is_start(self, owner: Node, argument: Node) -> bool:
        target = argument.bare.referenced if argument.bare.kind == "DECL_REF_EXPR" else None
        if target is None or target.kind not in _STEADY_KINDS:
            return False
        if target.kind == "VAR_DECL":
            return bool(target.cursor.type.get_canonical().kind.name.endswith("ARRAY"))
        is_changed = any(
            sides(x)[0].bare.kind == "DECL_REF_EXPR" for x in Usage(owner).assigned[target.key]
        )
        return owner.has("global") and not is_changed

    def function(self, callee: Node, use: Node) -> Function:
        if callee.key not in self.functions:
            self._translate(callee, use)
        if isinstance(found := self.functions[callee.key], Refusal):
            raise found
        if any(x is found for x in self._open) and (
            found.node.template or self._has_globals(found)
        ):
            raise Refusal(use, "recursion with templates or shared variables is not supported")
        for caller in self._open[-1:]:
            caller.callees.append(found)
        return found

    def _has_globals(self, function: Function) -> bool:
        targets = (x.referenced for x in function.node.walk() if x.kind == "DECL_REF_EXPR")
        return any(
            x and x.kind == "VAR_DECL" and (x.has("shared") or x.has("device")) and not x.is_builtin
            for x in targets
        )

    def _translate(self, callee: Node, use: Node) -> None:
        if not (node := callee.definition):
            raise Refusal(use, f"`{callee.name}` is not defined in this file")
        is_constructor = node.kind == "CONSTRUCTOR" and node.parent
        result = (
            node.parent.type
            if is_constructor and node.parent
            else from_clang(node.cursor.result_type)
        )
        family = (
            node.template if node.template and node.template.kind == "FUNCTION_TEMPLATE" else node
        )
        if family is not node and any(family.key == x.family for x in self._open):
            raise Refusal(use, "a template that calls itself is not supported")
        function = Function(node, self.global_name(family, self._function_name(node)), result)
        self.functions[callee.key], function.family = function, family.key
        self._open.append(function)
        try:
            functions.translate(self, function)
        except Refusal as refusal:
            self.functions[callee.key] = refusal
        finally:
            self._open.pop()

    def _function_name(self, node: Node) -> str:
        name = node.name
        if name.startswith("operator"):
            types = [x.type.inner or x.type for x in node.arguments]
            words = [
                _OPERATORS.get(name[8:].strip(), "operator"),
                *(x.name or x.kind for x in types),
            ]
            name = "_".join(dict.fromkeys(words))
        if node.kind == "FUNCTION_DECL" or not node.parent:
            return name
        return (
            f"make_{name}"
            if node.kind == "CONSTRUCTOR"
            else f"{_struct_name(node.parent.type)}_{name}"
        )


def _struct_name(type: CType) -> str:
    return re.sub(r"^struct |\w+::|>$", "", type.name)


def replace_span(node: Node, fields: list[Node]) -> Node:
    """The node, as if it were only its fields."""
    part = Node(node.cursor)
    part.span = fields[0].span[0], fields[-1].span[1]
    return part


def _natural_alignment(type: CType, program: Program) -> int:
    element = type.element
    if element.kind != "struct":
        return element.size
    return max(_natural_alignment(x.type, program) for x in program._fields[element])


def _is_global(node: Node) -> bool:
    return node.kind.endswith(("_DECL", "_TEMPLATE", "METHOD", "CONSTRUCTOR", "MACRO_DEFINITION"))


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
