"""Structs become NamedTuples, which are copied as C copies them, since they never change."""

from __future__ import annotations

import re

from pyptx.translate import values
from pyptx.translate.ctype import PARAMETER_MARK, CType
from pyptx.translate.namespace import Namespace, identifier
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node, Refusal


class Structs(Namespace):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._fields: dict[CType, list[Node]] = {}

    def field_name(self, name: str) -> str:
        name = identifier(name).lstrip("_")
        return f"{name}_" if name in ("count", "index") else name  # a tuple's own methods

    def type_name(self, type: CType, use: Node) -> str:
        if type.is_number:
            return values.type_name(type)
        self.fields(type, use)
        return values.marked(self.global_name(Node(type.declaration)), type)

    def fields(self, type: CType, use: Node) -> list[Node]:
        if type.kind != "struct":
            raise Refusal(use, f"the type `{type.name or type.kind}` is not supported here")
        if type not in self._fields:
            self._fields[type] = self._struct(type, Node(type.declaration), use)
        return self._fields[type]

    def _struct(self, type: CType, node: Node, use: Node) -> list[Node]:
        fields = node.fields
        written = node.children or (node.template or node).children
        odd = ("CXX_BASE_SPECIFIER", "DESTRUCTOR", "UNION_DECL")
        if node.kind == "UNION_DECL" or not fields or any(x.kind in odd for x in written):
            raise Refusal(use, f"`{type.name}` is not a plain struct")
        if any(x.cursor.is_bitfield() or (x.operands and not x.type.shape) for x in fields):
            raise Refusal(use, f"`{type.name}` has a bit field or a default value")
        if not node.is_builtin:
            self.source.require_sound(_only_fields(node, fields))
        name = self.global_name(node, struct_name(type))
        lines = [f"    {self.field_name(x.name)}: {self._field_type(x.type, x)}" for x in fields]
        if not self._has_natural_layout(type, fields):
            raise Refusal(use, f"`{type.name}` has padding that only an alignment attribute gives")
        self.definitions[name] = (
            node,
            [f"class {name}(NamedTuple):", *(x.replace(PARAMETER_MARK, "") for x in lines)],
        )
        return fields

    def _has_natural_layout(self, type: CType, fields: list[Node]) -> bool:
        end = 0
        widest = 1
        for member in fields:
            align = _natural_alignment(member.type, self)
            widest = max(widest, align)
            end += -end % align
            if member.cursor.get_field_offsetof() != 8 * end:  # it is in bits
                return False
            end += member.type.size
        return end + -end % widest == type.size

    def _field_type(self, type: CType, field: Node) -> str:
        if type.kind == "array":
            return (
                f"tuple[{', '.join([self._field_type(type.target, field)] * (type.length or 0))}]"
            )
        if type.kind == "pointer" and type.target != getattr(field.parent, "type", None):
            return f"px.Array[{self.type_name(type.target, field)}, 1]"
        return self.type_name(type, field)


def struct_name(type: CType) -> str:
    return re.sub(r"^struct |\w+::|>$", "", type.name)


def _only_fields(node: Node, fields: list[Node]) -> Node:
    """The node, as if it were only its fields."""
    part = Node(node.cursor)
    part.span = fields[0].span[0], fields[-1].span[1]
    return part


def _natural_alignment(type: CType, program: Structs) -> int:
    element = type.element
    if element.kind != "struct":
        return element.size
    return max(_natural_alignment(x.type, program) for x in program._fields[element])
