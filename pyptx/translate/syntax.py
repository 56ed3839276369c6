"""libclang's cursors as a tree of plain nodes."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from typing import Any

from clang import cindex

from pyptx.translate.ctype import CType, from_clang

PRELUDE = "/pyptx/prelude.h"
_BINARY = (
    ". .* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
)
_UNARY = ". x++ x-- ++x --x & * + - ~ ! __real __imag __extension__"
_INVALID, _EXPRESSIONS = range(70, 100), range(100, 200)  # kinds of cursors
_INTEGER, _FLOAT = 1, 2  # kinds of evaluated results


@cache
def _function(name: str, result: type | None, argument: type = cindex.Cursor) -> Any:
    """One that the Python binding lacks."""
    function = getattr(cindex.conf.lib, f"clang_{name}")
    function.restype, function.argtypes = result, [argument]
    return function


class Refusal(Exception):  # noqa: N818 (it is an outcome, and no fault)
    def __init__(self, node: Node, reason: str, line: int = 0) -> None:
        super().__init__(f"{node.file}:{line or node.line}: {reason}")


class Node:
    def __init__(self, cursor: Any) -> None:
        self.cursor = cursor
        try:
            self.kind: str = cursor.kind.name
        except ValueError:  # newer than the binding
            self.kind = f"KIND_{cursor._kind_id}"

    @cached_property
    def children(self) -> list[Node]:
        return list(map(Node, self.cursor.get_children()))

    @cached_property
    def operands(self) -> list[Node]:
        return [x for x in self.children if x.is_expression]

    @property
    def is_expression(self) -> bool:
        return self.cursor._kind_id in _EXPRESSIONS

    @cached_property
    def type(self) -> CType:
        return from_clang(self.cursor.type)

    @cached_property
    def name(self) -> str:
        return str(self.cursor.spelling)

    @cached_property
    def file(self) -> str:
        return str(self.cursor.location.file or "")

    @property
    def included_file(self) -> str:
        """Of an `#include`; empty if it was not found."""
        try:
            return str(self.cursor.get_included_file().name or "")
        except AssertionError:  # the binding's way to say so
            return ""

    @property
    def line(self) -> int:
        return int(self.cursor.location.line)

    @cached_property
    def span(self) -> tuple[int, int]:
        extent = self.cursor.extent
        return extent.start.offset, extent.end.offset

    @property
    def is_builtin(self) -> bool:
        return self.file in (PRELUDE, "")

    @cached_property
    def key(self) -> Hashable:
        """The same for every mention of one declaration."""
        first = self.cursor.canonical
        return first.hash, first.location.offset, first.spelling

    @cached_property
    def referenced(self) -> Node | None:
        return self._related(self.cursor.referenced)

    @cached_property
    def definition(self) -> Node | None:
        return self._related(self.cursor.get_definition())

    @cached_property
    def parent(self) -> Node | None:
        return self._related(self.cursor.semantic_parent)

    @cached_property
    def template(self) -> Node | None:
        return self._related(cindex.conf.lib.clang_getSpecializedCursorTemplate(self.cursor))

    @cached_property
    def initializer(self) -> Node | None:
        return self._related(_function("Cursor_getVarDeclInitializer", cindex.Cursor)(self.cursor))

    def _related(self, cursor: Any) -> Node | None:
        if cursor is None or cursor._kind_id in _INVALID:
            return None
        cursor._tu = self.cursor._tu
        return Node(cursor)

    @cached_property
    def arguments(self) -> list[Node]:
        """Of a call; or the parameters of a function."""
        return list(map(Node, self.cursor.get_arguments()))

    @property
    def fields(self) -> list[Node]:
        return list(map(Node, self.cursor.type.get_fields()))

    @property
    def body(self) -> Node | None:
        return next((x for x in self.children if x.kind == "COMPOUND_STMT"), None)

    @cached_property
    def operator(self) -> str:
        if not self.kind.endswith("OPERATOR") or self.kind == "CONDITIONAL_OPERATOR":
            return ""
        arity, names = ("Unary", _UNARY) if self.kind == "UNARY_OPERATOR" else ("Binary", _BINARY)
        number = _function(f"getCursor{arity}OperatorKind", ctypes.c_int)(self.cursor)
        return names.split()[int(number)]

    @property
    def is_invalid(self) -> bool:
        return bool(_function("isInvalidDeclaration", ctypes.c_uint)(self.cursor))

    @cached_property
    def constant(self) -> int | float | None:
        if not (result := _function("Cursor_Evaluate", ctypes.c_void_p)(self.cursor)):
            return None

        def read(name: str, returns: type | None) -> Any:
            return _function(f"EvalResult_{name}", returns, ctypes.c_void_p)(result)

        kind = read("getKind", ctypes.c_int)
        number = None
        if kind == _INTEGER and read("isUnsignedInt", ctypes.c_uint):
            number = read("getAsUnsigned", ctypes.c_ulonglong)
        elif kind == _INTEGER:
            number = read("getAsLongLong", ctypes.c_longlong)
        elif kind == _FLOAT:
            number = read("getAsDouble", ctypes.c_double)
        read("dispose", None)
        return number

    def has(self, attribute: str) -> bool:
        """`attribute` is "global", "device", "shared" or "constant"."""
        return any(x.kind == f"CUDA{attribute.upper()}_ATTR" for x in self.children)

    @property
    def is_wrapper(self) -> bool:
        """Parentheses, or something implicit such as a conversion."""
        return self.kind in ("PAREN_EXPR", "UNEXPOSED_EXPR") and len(self.operands) == 1

    @property
    def bare(self) -> Node:
        return self.operands[0].bare if self.is_wrapper else self

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.children)


def unsupported(node: Node) -> Refusal:
    kind = re.sub(r"^CXX_|_(EXPR|STMT|DECL)$", "", node.kind).lower().replace("_", " ")
    return Refusal(
        node, f"`{kind}` is not supported" if "unexposed" not in kind else "this is not supported"
    )
