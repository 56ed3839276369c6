"""A file's functions, each translated at its first use."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pyptx.translate.constants import Constants
from pyptx.translate.ctype import CType
from pyptx.translate.generics import parameters_of
from pyptx.translate.namespace import is_global
from pyptx.translate.source import Source
from pyptx.translate.structs import Structs, struct_name
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import Slot, Usage, sides

_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "rem", "&": "and", "|": "or"},
    **{"==": "eq", "!=": "ne", "<": "lt", ">": "gt", "<=": "le", ">=": "ge", "^": "xor"},
    **{"[]": "item", "()": "call", "=": "assign", "++": "increment", "--": "decrement"},
    **{"+=": "iadd", "-=": "isub", "*=": "imul", "/=": "idiv"},
}
_LONGEST_WORD = 24  # that a name takes from a template's argument
_STEADY_KINDS = ("VAR_DECL", "PARM_DECL")


class Parameter(NamedTuple):
    name: str
    annotation: str = ""
    example: str = ""  # of its argument, to compile a kernel with


class Variant(NamedTuple):
    """What a call passes, where that needs a translation of its own."""

    is_shifted: bool = False  # its pointers' arrays may start anywhere
    aliased: frozenset[Slot] = frozenset()  # references that are only read, yet are not copied


_PLAIN = Variant()


@dataclass
class Function:
    node: Node
    name: str
    result: CType
    variant: Variant = _PLAIN
    trusts_alignment: bool = False
    has_effects: bool = True
    globals: dict[Hashable, Node] = field(default_factory=dict)
    parameters: list[Parameter] = field(default_factory=list)
    decorator: str = ""
    annotation: str = ""  # of its result
    lines: list[str] = field(default_factory=list)
    callees: list[Function] = field(default_factory=list)
    # The rest is for an instance of a template.
    settings: dict[str, str] = field(default_factory=dict)  # its arguments, in Python
    free: set[str] = field(default_factory=set)  # the settings that may have any other value
    signed: set[str] = field(default_factory=set)  # those of them that may be negative too
    held: dict[str, str] = field(default_factory=dict)  # the type of each expression in `lines`

    def reached(self, seen: set[int] | None = None) -> Iterator[Function]:
        """All that it calls, each after its own callees, and then itself."""
        seen = set() if seen is None else seen
        if id(self) not in seen:
            seen.add(id(self))
            for callee in self.callees:
                yield from callee.reached(seen)
            yield self


class Program(Constants, Structs):
    def __init__(self, source: Source, fill_in: Callable[[Program, Function], None]) -> None:
        """`fill_in` translates a function's parameters and body."""
        super().__init__(source)
        self._fill_in = fill_in
        self._functions: dict[Hashable, Function | Refusal] = {}
        self._open: list[Function] = []
        # An example for each texture, by its name; and for "", the last that was used.
        self.textures: dict[str, str] = {}
        self._whole: dict[Hashable, bool] = {}
        self._specialized = {x.template.key for x in source.top if x.body and x.template}

    def template_parameters(self, function: Node) -> list[Node]:
        """Those that Python is given. Without any, an instance is a function of its own."""
        template = function.template
        if not (template and template.kind == "FUNCTION_TEMPLATE") or function.is_builtin:
            return []
        found = parameters_of(template.definition or template)
        kinds = ["Type", "Integral", *(["Declaration"] if function.has("global") else [])]
        if function.kind != "FUNCTION_DECL" or not all(
            function.template_argument_kind(i) in kinds for i in range(len(found))
        ):
            return []
        types = (function.template_type(i) for i in range(len(found)))
        is_named = (x is None or x.is_number or (x.kind == "struct" and x.size > 0) for x in types)
        return found if all(is_named) else []

    def is_specialized(self, function: Node) -> bool:
        return bool(function.template and function.template.key in self._specialized)

    def shares_upward(self, function: Node) -> bool:
        return not function.has("global") and not function.template

    def takes_whole_arrays(self, function: Node, number: int) -> bool:
        """Whether every call passes the start of an array, so that no offset is needed."""
        key = function.name, len(function.arguments), number
        if function.is_builtin or function.kind != "FUNCTION_DECL" or "operator" in function.name:
            return False
        if key not in self._whole:
            users = (x for x in self.source.top if is_global(x) and key[0] in self.source.words(x))
            self._whole[key] = all(self._passes_starts(x, *key) for x in users)
        return self._whole[key]

    def _passes_starts(self, owner: Node, name: str, count: int, number: int) -> bool:
        calls = [
            x
            for x in owner.walk()
            if x.kind == "CALL_EXPR"
            and name in (x.name, *(z.name for y in x.operands[:1] for z in y.walk()))
        ]
        # Any other mention is in a macro, or makes a pointer to the function.
        if self.source.words(owner)[name] != len(calls) + (owner.name == name):
            return False
        return owner.kind != "MACRO_DEFINITION" and all(
            len(x.arguments) == count and self._is_start(owner, x.arguments[number]) for x in calls
        )

    def _is_start(self, owner: Node, argument: Node) -> bool:
        target = argument.bare.referenced if argument.bare.kind == "DECL_REF_EXPR" else None
        if target is None or target.kind not in _STEADY_KINDS:
            return False
        if target.kind == "VAR_DECL":
            return target.type.kind == "array"
        usage = Usage(owner)
        is_changed = any(
            sides(x)[0].bare.kind == "DECL_REF_EXPR" for x in usage.assigned[target.key]
        )
        is_own = any(x.key == target.key for x in owner.children if x.kind == "PARM_DECL")
        return owner.has("global") and is_own and not is_changed

    def function(self, callee: Node, use: Node, variant: Variant = _PLAIN) -> Function:
        key = callee.key, variant
        if key not in self._functions:
            self._translate(callee, use, variant)
        if isinstance(found := self._functions[key], Refusal):
            raise Refusal(use, f"in `{callee.name}`, {found.reason}") if found.is_builtin else found
        if any(x is found for x in self._open) and (
            found.node.template or self._has_globals(found)
        ):
            raise Refusal(use, "recursion with templates or shared variables is not supported")
        return found

    def call(self, callee: Node, use: Node, variant: Variant = _PLAIN) -> Function:
        """The function, for the one that is being translated to call."""
        found = self.function(callee, use, variant)
        self._open[-1].callees.append(found)
        return found

    def _has_globals(self, function: Function) -> bool:
        targets = (x.referenced for x in function.node.walk() if x.kind == "DECL_REF_EXPR")
        return any(
            x and x.kind == "VAR_DECL" and (x.has("shared") or x.has("device")) and not x.is_builtin
            for x in targets
        )

    def _translate(self, callee: Node, use: Node, variant: Variant) -> None:
        node = callee.definition
        if not (node and node.body):
            if callee.pattern.body:
                raise self._instance_error(callee, use)
            raise Refusal(use, f"`{callee.name}` is not defined in this file")
        key = callee.key, variant
        function = Function(node, "", node.result, variant)
        if not (is_generic := bool(self.template_parameters(node))):
            function.name = self.name_for(key, self._function_name(node) + _suffix(node))
        self._functions[key] = function
        self._open.append(function)
        try:
            self._fill_in(self, function)
        except Refusal as refusal:
            self._functions[key] = refusal
        finally:
            self._open.pop()
        if is_generic and node.template:  # the instances that are called alike are one function
            family = node.template.key, variant, *(x.name for x in function.parameters)
            function.name = self.name_for(family, self._function_name(node))

    def _instance_error(self, callee: Node, use: Node) -> Refusal:
        found = self.faults.refusal(callee.pattern, f"this `{callee.name}` does not compile")
        return Refusal(use, f"in `{callee.name}`, {found.reason}") if found.is_builtin else found

    def _function_name(self, node: Node) -> str:
        name = node.name.lstrip("_") if node.is_builtin else node.name
        if node.kind == "CONVERSION_FUNCTION":
            name = f"as_{_word(node.result)}"
        elif symbol := re.fullmatch(r"operator(\W+)", name):
            types = (_word(x.type) for x in node.arguments)
            name = "_".join(dict.fromkeys([_OPERATORS.get(symbol[1], "operator"), *types]))
        if node.kind == "FUNCTION_DECL" or not node.parent:
            return name
        owner = _word(node.parent.type)
        return f"make_{owner}" if node.kind == "CONSTRUCTOR" else f"{owner}_{name.lstrip('_')}"


def _word(type: CType) -> str:
    if type.inner:
        return _word(type.inner)
    return struct_name(type) if type.kind == "struct" else type.kind


def _suffix(function: Node) -> str:
    """Tells an instance from the others, by those of its arguments that have a short name."""
    words = []
    for i in range(max(function.cursor.get_num_template_arguments(), 0)):
        if type := function.template_type(i):
            words.append(_word(type))
        elif function.template_argument_kind(i) == "Integral" and not function.is_builtin:
            words.append(str(function.cursor.get_template_argument_value(i)))
    given = (x.substitute for x in function.walk() if x.is_substituted) if function.template else ()
    words += (x.name for x in given if x)
    return "".join(f"_{x}" for x in dict.fromkeys(words) if len(x) <= _LONGEST_WORD)
