"""C's types, as far as the translation tells them apart."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

_SCALARS = {
    **{"BOOL": "bool", "VOID": "void", "NULLPTR": "null", "FLOAT": "f32", "DOUBLE": "f64"},
    **dict.fromkeys(("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"), "i"),
    **dict.fromkeys(("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"), "u"),
}
_UNEXPOSED = 1  # libclang's kind for a template's parameter
_FLOAT16 = 32  # a kind that its Python binding lacks
_POINTER_BYTES = 8
# Follows the name of a type that stands for a template's parameter, until its function is written.
PARAMETER_MARK = "\0"


@dataclass(frozen=True)
class CType:
    kind: str  # a scalar's name in pyptx, "pointer", "reference", "array", "struct" or "other"
    inner: CType | None = None
    length: int | None = None
    name: str = ""  # of a struct, or of a type that is not supported
    size: int = field(default=0, compare=False)
    is_const: bool = field(default=False, compare=False)
    is_volatile: bool = field(default=False, compare=False)
    is_parameter: bool = field(default=False, compare=False)  # spelled as a template's `T`
    declaration: Any = field(default=None, compare=False)

    @property
    def is_integer(self) -> bool:
        return self.kind == "bool" or (self.kind[0] in "iu" and self.kind[1:].isdigit())

    @property
    def is_float(self) -> bool:
        return self.kind in ("f16", "f32", "f64")

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.is_float

    @property
    def is_signed(self) -> bool:
        return self.kind[0] == "i"

    @property
    def bits(self) -> int:
        return 1 if self.kind == "bool" else int(self.kind[1:])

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
BYTE = CType("u8", size=1)


def promoted(type: CType) -> CType:
    return INT if type.is_integer and type.bits < INT.bits else type


def usual(a: CType, b: CType) -> CType:
    """C's usual arithmetic conversions."""
    return max(promoted(a), promoted(b), key=lambda x: (x.is_float, x.bits, not x.is_signed))


def from_clang(written: Any) -> CType:
    type = written.get_canonical()
    kind = "FLOAT16" if type._kind_id == _FLOAT16 else type.kind.name
    shared: dict[str, Any] = {
        "is_const": type.is_const_qualified(),
        "is_volatile": type.is_volatile_qualified(),
        "is_parameter": written._kind_id == _UNEXPOSED,
    }
    if kind == "ENUM":
        return from_clang(type.get_declaration().enum_type)
    if kind in _SCALARS or kind == "FLOAT16":
        name = _SCALARS.get(kind, "f16")
        size = max(type.get_size(), 1)
        return CType(f"{name}{8 * size}" if len(name) == 1 else name, size=size, **shared)
    source = written if written._kind_id == type._kind_id else type
    if kind in ("POINTER", "LVALUEREFERENCE", "RVALUEREFERENCE"):
        name = "pointer" if kind == "POINTER" else "reference"
        return CType(name, from_clang(source.get_pointee()), size=_POINTER_BYTES, **shared)
    if kind in ("CONSTANTARRAY", "INCOMPLETEARRAY"):
        inner = from_clang(source.element_type)
        flags = {x: shared[x] or getattr(inner, x) for x in ("is_const", "is_volatile")}
        length = type.element_count if kind == "CONSTANTARRAY" else None
        return CType("array", qualified(inner, flags), length, size=type.get_size(), **flags)
    if kind == "RECORD":
        found = type.get_declaration()
        name = found.type.spelling
        return CType("struct", name=name, size=type.get_size(), declaration=found, **shared)
    return CType("other", name=type.spelling)


def qualified(type: CType, flags: dict[str, Any]) -> CType:
    inner = qualified(type.target, flags) if type.kind == "array" else type.inner
    return replace(type, inner=inner, **{name: x for name, x in flags.items() if x})


def is_stateless(type: CType) -> bool:
    """Such a struct, as a cooperative group is, needs no variable and no argument."""
    if type.kind != "struct" or type.size != 1:
        return False
    return not list(type.declaration.type.get_fields())
