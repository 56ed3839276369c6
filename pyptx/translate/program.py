"""A file's functions, each translated at its first use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from pyptx.translate.constants import Constants
from pyptx.translate.ctype import CType, from_clang
from pyptx.translate.namespace import is_global
from pyptx.translate.source import Source
from pyptx.translate.structs import Structs, struct_name
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import Usage, sides

_OPERATORS = dict(
    zip(
        "+ - * / % += -= *= /= == != < > [] () =".split(),
        "add sub mul div rem iadd isub imul idiv eq ne lt gt item call assign".split(),
        strict=True,
    )
)
_STEADY_KINDS = ("VAR_DECL", "PARM_DECL")


@dataclass
class Function:
    node: Node
    name: str
    result: CType
    family: Hashable = None  # the same for all instances of a template
    has_effects: bool = True
    globals: dict[Hashable, Node] = field(default_factory=dict)
    stepped: set[int] = field(default_factory=set)  # the pointers that it does more with than `*p`
    settings: dict[str, str] = field(default_factory=dict)  # a template's arguments, in Python
    parameters: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)  # of its arguments, to compile it with
    decorator: str = ""
    annotation: str = ""
    lines: list[str] = field(default_factory=list)
    callees: list[Function] = field(default_factory=list)


class Program(Constants, Structs):
    def __init__(self, source: Source, fill_in: Callable[[Program, Function], None]) -> None:
        """`fill_in` translates a function's parameters and body."""
        super().__init__(source)
        self._fill_in = fill_in
        self.functions: dict[Hashable, Function | Refusal] = {}
        self._open: list[Function] = []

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
        name = function.name
        count = len(function.arguments)
        for owner in (x for x in self.source.top if is_global(x) and name in self.source.words(x)):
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
        if self._open:
            self._open[-1].callees.append(found)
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
        if node.kind == "CONSTRUCTOR" and node.parent:
            result = node.parent.type
        else:
            result = from_clang(node.cursor.result_type)
        family = (
            node.template if node.template and node.template.kind == "FUNCTION_TEMPLATE" else node
        )
        if family is not node and any(family.key == x.family for x in self._open):
            raise Refusal(use, "a template that calls itself is not supported")
        name = self.global_name(family, self._function_name(node))
        function = Function(node, name, result, family.key)
        self.functions[callee.key] = function
        self._open.append(function)
        try:
            self._fill_in(self, function)
        except Refusal as refusal:
            self.functions[callee.key] = refusal
        finally:
            self._open.pop()

    def _function_name(self, node: Node) -> str:
        name = node.name
        if name.startswith("operator"):
            types = [x.type.inner or x.type for x in node.arguments]
            words = [
                _OPERATORS.get(name.removeprefix("operator").strip(), "operator"),
                *(x.name or x.kind for x in types),
            ]
            name = "_".join(dict.fromkeys(words))
        if node.kind == "FUNCTION_DECL" or not node.parent:
            return name
        if node.kind == "CONSTRUCTOR":
            return f"make_{name}"
        return f"{struct_name(node.parent.type)}_{name}"
