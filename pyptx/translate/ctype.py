"""C's types, as far as the translation tells them apart."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

_SCALARS = {
    **{"BOOL": "bool", "VOID": "void", "NULLPTR": "null"},
    **{"HALF": "f16", "BFLOAT16": "bf16", "FLOAT": "f32", "DOUBLE": "f64"},
    **dict.fromkeys(("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"), "i"),
    **dict.fromkeys(("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"), "u"),
}
_POINTER_BYTES = 8
FLOATS = ("f16", "bf16", "f32", "f64")


@dataclass(frozen=True)
class CType:
    # A scalar's name in pyptx, "pointer", "reference", "array", "struct", "function", "texture",
    # "tensor", whose `length` is its number of axes, or "other".
    kind: str
    inner: CType | None = None
    length: int | None = None
    name: str = ""  # of a struct, or of a type that is not supported
    size: int = field(default=0, compare=False)
    align: int = field(default=1, compare=False)
    is_const: bool = field(default=False, compare=False)
    is_volatile: bool = field(default=False, compare=False)
    declaration: Any = field(default=None, compare=False)

    @property
    def is_integer(self) -> bool:
        return self.kind == "bool" or (self.kind[0] in "iu" and self.kind[1:].isdigit())

    @property
    def is_float(self) -> bool:
        return self.kind in FLOATS

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.is_float

    @property
    def is_opaque(self) -> bool:
        """Whether it is a Python object, which can only be passed around."""
        return self.kind in ("function", "texture", "tensor")

    @property
    def is_signed(self) -> bool:
        return self.kind[0] == "i"

    @property
    def bits(self) -> int:
        return 1 if self.kind == "bool" else int(self.kind.lstrip("iubf"))

    @property
    def bounds(self) -> tuple[int, int]:
        low = -(1 << self.bits - 1) if self.is_signed else 0
        return low, low + (1 << self.bits) - 1

    @property
    def target(self) -> CType:
        assert self.inner
        return self.inner

    @property
    def element(self) -> CType:
        """What lies under all its array dimensions."""
        return self.target.element if self.kind == "array" else self

    @property
    def shape(self) -> list[int | None]:
        return [self.length, *self.target.shape] if self.kind == "array" else []

    def wrap(self, number: int) -> int:
        if self.kind == "bool":
            return int(number != 0)
        low = self.bounds[0]
        return (number - low) % (1 << self.bits) + low


BOOL, INT, UINT, LONG, VOID = (CType(name) for name in ("bool", "i32", "u32", "i64", "void"))


def word(size: int) -> CType:
    """The unsigned integer of that many bytes."""
    return CType(f"u{8 * size}", size=size, align=size)


BYTE = word(1)


def promoted(type: CType) -> CType:
    return INT if type.is_integer and type.bits < INT.bits else type


def usual(a: CType, b: CType) -> CType:
    """C's usual arithmetic conversions."""
    return max(promoted(a), promoted(b), key=lambda x: (x.is_float, x.bits, not x.is_signed))


def _kind(type: Any) -> str:
    if type.spelling.split()[-1:] == ["__bf16"]:  # libclang does not expose it
        return "BFLOAT16"
    try:
        return str(type.kind.name)
    except ValueError:  # newer than the binding
        return "UNEXPOSED"


def from_clang(written: Any) -> CType:
    type = written.get_canonical()
    kind = _kind(type)
    flags = {"is_const": type.is_const_qualified(), "is_volatile": type.is_volatile_qualified()}
    if kind == "ENUM":
        return qualified(from_clang(type.get_declaration().enum_type), flags)
    if name := _SCALARS.get(kind):
        size = max(type.get_size(), 1)
        name = f"{name}{8 * size}" if len(name) == 1 else name
        return CType(name, size=size, align=size, **flags)
    if kind == "FUNCTIONPROTO":
        return CType("function", name=type.spelling)
    if kind in ("POINTER", "LVALUEREFERENCE", "RVALUEREFERENCE"):
        name = "pointer" if kind == "POINTER" else "reference"
        inner = from_clang(type.get_pointee())
        if inner.kind == "function" and not inner.declaration:  # Python has only the function
            return inner
        return CType(name, inner, size=_POINTER_BYTES, align=_POINTER_BYTES, **flags)
    if kind in ("CONSTANTARRAY", "INCOMPLETEARRAY"):
        inner = from_clang(type.element_type)
        flags = {name: x or getattr(inner, name) for name, x in flags.items()}
        length = type.element_count if kind == "CONSTANTARRAY" else None
        size = (length or 0) * inner.size
        return CType("array", qualified(inner, flags), length, "", size, inner.align, **flags)
    if kind == "RECORD":
        found = type.get_declaration()
        name = found.type.spelling
        if name.startswith("__tensor<"):
            inner = from_clang(type.get_template_argument_type(0))
            return CType("tensor", inner, int(re.findall(r"\d+", name)[-1]), "an accessor")
        kind = "function" if name.startswith("(lambda at ") else "struct"
        kind = "texture" if name == "__texture" else kind
        sizes = {"size": type.get_size(), "align": type.get_align()}
        return CType(kind, name=name, declaration=found, **sizes, **flags)
    return CType("other", name=type.spelling)


def qualified(type: CType, flags: dict[str, Any]) -> CType:
    inner = qualified(type.target, flags) if type.kind == "array" else type.inner
    return replace(type, inner=inner, **{name: x for name, x in flags.items() if x})


def is_stateless(type: CType) -> bool:
    """Such a struct, as a cooperative group is, needs no variable and no argument."""
    if type.kind != "struct" or type.size != 1:
        return False
    fields = type.declaration.type.get_fields()
    bases = (x for x in type.declaration.get_children() if x.kind.name == "CXX_BASE_SPECIFIER")
    return not list(fields) and all(is_stateless(from_clang(x.type)) for x in bases)
