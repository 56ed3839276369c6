"""Structs become NamedTuples, which are copied as C copies them, since they never change."""

from __future__ import annotations

import re
from typing import NamedTuple

from pyptx.translate import values
from pyptx.translate.ctype import BYTE, CType, from_clang, is_stateless, word
from pyptx.translate.namespace import Namespace, identifier
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node, Refusal

_WIDEST = 8  # the bytes of the largest number


class Field(NamedTuple):
    name: str  # in Python
    type: CType
    offset: int  # in bytes
    owner: CType
    node: Node | None = None  # None for padding, and for the bits of a union

    @property
    def default(self) -> Node | None:
        """The value that its declaration gives it."""
        if not (self.node and self.node.kind == "FIELD_DECL" and self.node.operands):
            return None
        last = self.node.operands[-1]
        is_length = self.type.kind == "array" and last.bare.kind != "INIT_LIST_EXPR"
        return None if is_length or last.span[0] < self.node.cursor.location.offset else last


class Structs(Namespace):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._fields: dict[CType, list[Field]] = {}

    def type_name(self, type: CType, use: Node) -> str:
        if type.is_number:
            return values.type_name(type)
        self.fields(type, use)
        return self.global_name(Node(type.declaration))

    def fields(self, type: CType, use: Node) -> list[Field]:
        if type.kind != "struct":
            raise Refusal(use, f"the type `{type.name or type.kind}` is not supported here")
        if type not in self._fields:
            node = Node(type.declaration)
            fields = self._padded(type, self._declared(type, node, use), use)
            fields = [
                x._replace(name=f"{x.name}_{i}") if x.name in (y.name for y in fields[:i]) else x
                for i, x in enumerate(fields)
            ]
            lines = [f"    {x.name}: {self._annotation(x.type, x, use)}" for x in fields]
            name = self.global_name(node, struct_name(type))
            self.definitions[name] = node, [f"class {name}(NamedTuple):", *lines]
            self._fields[type] = fields
        return self._fields[type]

    def _declared(self, type: CType, node: Node, use: Node) -> list[Field]:
        members = node.fields
        for member in members:
            self.faults.require_sound(member)
        if node.is_invalid:
            raise self.faults.refusal(node, f"`{type.name}` has an error")
        if type.size < 1:
            raise Refusal(use, f"`{type.name}` is declared, but not defined")
        written = _written(node)
        if any(x.kind == "DESTRUCTOR" and x.body and x.body.children for x in written):
            raise Refusal(use, f"`{type.name}` has a destructor, which is not supported")
        if any(x.cursor.is_virtual_method() for x in written if x.kind == "CXX_METHOD"):
            raise Refusal(use, f"`{type.name}` has a virtual method, which is not supported")
        if any(x.cursor.is_bitfield() for x in members):
            raise Refusal(use, f"`{type.name}` has a bit field, which is not supported")
        if is_overlaid(node):
            unit = word(min(type.align, _WIDEST))
            return [Field("bits", _array(unit, type.size // unit.size), 0, type)]
        if node.kind == "UNION_DECL":
            members = members[:1]
        return _bases(type, written, use) + [_field(type, x) for x in members]

    def _padded(self, type: CType, declared: list[Field], use: Node) -> list[Field]:
        """With fields that fill the gaps which only an alignment attribute leaves."""
        fields = []
        end, widest = 0, 1
        for field in [*declared, Field("", BYTE, type.size, type)]:
            align = self.alignment(field.type, use) if field.name else widest
            widest = max(widest, align)
            if field.offset % align or field.offset < end:
                raise Refusal(use, f"`{type.name}` is packed, which is not supported")
            if field.offset != end + -end % align:
                fields.append(Field(f"padding_{end}", _array(BYTE, field.offset - end), end, type))
            fields.append(field)
            end = field.offset + field.type.size
        return fields[:-1]

    def alignment(self, type: CType, use: Node) -> int:
        """In a kernel, which knows nothing of C's alignment attributes."""
        if type.element.kind != "struct":
            return type.element.align
        return max(self.alignment(x.type, use) for x in self.fields(type.element, use))

    def _annotation(self, type: CType, field: Field, use: Node) -> str:
        if type.kind == "array":
            items = [self._annotation(type.target, field, use)] * (type.length or 0)
            return f"tuple[{', '.join(items)}]"
        use = field.node or use
        if type.kind != "pointer":
            return self.type_name(type, use)
        if type.target == field.owner or type.target.kind == "pointer":
            raise Refusal(use, "a pointer in memory is not supported")
        return f"px.Array[{self.type_name(pointee(type), use)}, 1]"


def has_pointers(type: CType) -> bool:
    """If so, it cannot be in memory: a kernel's arrays hold only numbers."""
    if type.element.kind != "struct":
        return type.element.kind == "pointer"
    record = Node(type.element.declaration)
    bases = [x for x in _written(record) if x.kind == "CXX_BASE_SPECIFIER"]
    return any(has_pointers(x.type) for x in (*bases, *record.fields))


def _written(record: Node) -> list[Node]:
    """Its declarations. clang lists those of an instance only in its template."""
    return record.children or (record.template or record).children


def pointee(type: CType) -> CType:
    return BYTE if type.target.kind == "void" else type.target


def is_overlaid(record: Node) -> bool:
    """Whether it is a union of different types. One of a single type only has several names."""
    return record.kind == "UNION_DECL" and len({x.type for x in record.fields}) > 1


def _array(item: CType, length: int) -> CType:
    return CType("array", item, length, size=length * item.size, align=item.align)


def _field(owner: CType, node: Node) -> Field:
    offset = node.cursor.get_field_offsetof() // 8
    type, name = node.type, node.name
    if not name.isidentifier() and type.kind == "struct":  # it is anonymous
        record = Node(type.declaration)
        name = record.fields[0].name if record.fields else ""
        name = name if name.isidentifier() else f"at_{offset}"
        if record.kind == "UNION_DECL" and not is_overlaid(record):
            type = record.fields[0].type
    name = identifier(name).lstrip("_")
    is_taken = name in ("count", "index") or not name.isidentifier()  # a tuple has those methods
    return Field(identifier(f"{name}_" if is_taken else name), type, offset, owner, node)


def _bases(type: CType, written: list[Node], use: Node) -> list[Field]:
    bases = [x for x in written if x.kind == "CXX_BASE_SPECIFIER"]
    bases = [x for x in bases if not is_stateless(from_clang(x.cursor.type))]
    if len(bases) > 1 or any(x.type.kind != "struct" for x in bases):
        raise Refusal(use, f"`{type.name}` has several bases, or one that is a template's")
    return [Field("base", x.type, 0, type, x) for x in bases]


def struct_name(type: CType) -> str:
    name = re.sub(r"\((?:unnamed|anonymous) (\w+) at [^)]*\)", r"\1", type.name)
    name = re.sub(r"^struct |(\w+|\(anonymous namespace\))::|>$|\b__", "", name)
    return "_".join(re.findall(r"\w+", name))
