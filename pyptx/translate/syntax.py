"""libclang's cursors as a tree of plain nodes."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from typing import Any

from clang import cindex

from pyptx.translate.ctype import CType, from_clang

BUILT_IN = "/pyptx/include/"  # where clang takes the headers in `include` to be
_BINARY = (
    ". .* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
)
_UNARY = ". x++ x-- ++x --x & * + - ~ ! __real __imag __extension__"
_INVALID, _EXPRESSIONS = range(70, 100), range(100, 200)  # kinds of cursors
_ARGUMENTS = {1: "Type", 2: "Declaration", 4: "Integral"}  # of templates
_NEXT_SIBLING = 1  # what a visitor asks for
_IN_MACRO = 1 << 31  # of a position
_INTEGER, _FLOAT = 1, 2  # kinds of evaluated results


@cache
def _function(name: str, result: type | None, *rest: type, first: type = cindex.Cursor) -> Any:
    """One that the Python binding lacks."""
    function = cindex.conf.lib[f"clang_{name}"]  # a copy, so that the binding keeps its own types
    function.restype, function.argtypes = result, [first, *rest]
    return function


def _collect(child: cindex.Cursor, _parent: cindex.Cursor, found: list[cindex.Cursor]) -> int:
    found.append(child)
    return _NEXT_SIBLING


_COLLECT = cindex.callbacks["cursor_visit"](_collect)  # the binding would make one for each node


class Refusal(Exception):  # noqa: N818 (it is an outcome, and no fault)
    def __init__(self, node: Node, reason: str, line: int = 0) -> None:
        super().__init__(f"{node.file}:{line or node.line}: {reason}")
        self.reason = reason
        self.is_builtin = node.is_builtin


class Node:
    def __init__(self, cursor: Any) -> None:
        self.cursor = cursor
        try:
            self.kind: str = cursor.kind.name
        except ValueError:  # newer than the binding
            self.kind = f"KIND_{cursor._kind_id}"

    @cached_property
    def children(self) -> list[Node]:
        found: list[cindex.Cursor] = []
        cindex.conf.lib.clang_visitChildren(self.cursor, _COLLECT, found)
        for cursor in found:
            cursor._tu = self.cursor._tu
        return list(map(Node, found))

    @cached_property
    def operands(self) -> list[Node]:
        return [x for x in self.children if x.is_expression]

    @property
    def is_expression(self) -> bool:
        return self.cursor._kind_id in _EXPRESSIONS

    @cached_property
    def type(self) -> CType:
        known: dict[bytes, CType] = vars(self.cursor._tu).setdefault("types", {})
        if (identity := bytes(self.cursor.type.data)) not in known:
            known[identity] = from_clang(self.cursor.type)
        return known[identity]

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
        return not self.file or self.file.startswith(BUILT_IN)

    @cached_property
    def position(self) -> int:
        """Of its token. Each use of a macro has its own, and instances keep their template's."""
        return int(self.cursor.location.int_data)

    @property
    def is_from_macro(self) -> bool:
        return bool(self.position & _IN_MACRO)

    @property
    def is_substituted(self) -> bool:
        """Whether it is a template's parameter, which clang has replaced with its value."""
        return self.kind == "DECL_REF_EXPR" and not self.name and len(self.operands) == 1

    @property
    def substitute(self) -> Node | None:
        """Of a template's parameter: the function that stands in its place, if one does."""
        found = (x.referenced for x in self.walk() if x.kind == "DECL_REF_EXPR" and x.name)
        return next((x for x in found if x and x.kind in ("FUNCTION_DECL", "CXX_METHOD")), None)

    @property
    def callee(self) -> Node | None:
        """Of a call; also if a template's parameter names the function."""
        if not self.referenced and self.operands and self.operands[0].bare.is_substituted:
            return self.operands[0].bare.substitute
        return self.referenced

    def template_argument_kind(self, number: int) -> str:
        read = _function("Cursor_getTemplateArgumentKind", ctypes.c_int, ctypes.c_uint)
        return _ARGUMENTS.get(read(self.cursor, number), "")

    def template_type(self, number: int) -> CType | None:
        """Of an instance of a function: that argument, if it is a type."""
        if self.template_argument_kind(number) != "Type":
            return None
        return from_clang(self.cursor.get_template_argument_type(number))

    @cached_property
    def printed(self) -> str:
        """Of a declaration: its text as clang has understood it, with macros expanded."""
        policy = _function("getCursorPrintingPolicy", ctypes.c_void_p)(self.cursor)
        printer = _function("getCursorPrettyPrinted", cindex._CXString, ctypes.c_void_p)
        text = cindex._CXString.from_result(printer(self.cursor, policy))
        _function("PrintingPolicy_dispose", None, first=ctypes.c_void_p)(policy)
        return str(text)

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
    def pattern(self) -> Node:
        """Of a function: the one that was written, of which this may be an instance."""
        origin = self.template and (self.template.definition or self.template)
        if not origin or (self.body and origin.body and self.body.span != origin.body.span):
            return self  # it is no instance, or a specialization
        return origin.pattern

    @cached_property
    def initializer(self) -> Node | None:
        return self._related(_function("Cursor_getVarDeclInitializer", cindex.Cursor)(self.cursor))

    def _related(self, cursor: Any) -> Node | None:
        if cursor is None or cursor._kind_id in _INVALID:
            return None
        cursor._tu = self.cursor._tu
        # One node serves all mentions, so that clang is asked about a declaration only once.
        known: dict[bytes, Node] = vars(cursor._tu).setdefault("nodes", {})
        if (identity := bytes(cursor)) not in known:
            known[identity] = Node(cursor)
        return known[identity]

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

    @property
    def does_nothing(self) -> bool:
        """Of a function, such as one that only keeps a compiler from warning of unused names."""
        body = self.definition.body if self.definition and self.kind == "FUNCTION_DECL" else None
        return bool(body and not body.children and self.result.kind == "void")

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
            return _function(f"EvalResult_{name}", returns, first=ctypes.c_void_p)(result)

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

    @property
    def is_known(self) -> bool:
        """Whether it is only its `constant`. clang also finds one for `sync() || true`."""
        return self.constant is not None and not self._may_act()

    def _may_act(self) -> bool:
        if self.kind == "CXX_UNARY_EXPR":  # `sizeof` does not evaluate its operand
            return False
        if self.kind == "CALL_EXPR" and self.constant is None:
            callee = self.referenced
            if not callee or not (
                callee.cursor.is_default_method() or "constexpr" in callee.printed.partition("(")[0]
            ):
                return True
        is_change = self.operator == "=" or self.operator.strip("x") in ("++", "--")
        is_change |= self.kind == "COMPOUND_ASSIGNMENT_OPERATOR"
        return is_change or any(x._may_act() for x in self.operands)

    def has(self, attribute: str) -> bool:
        """`attribute` is "global", "device", "shared" or "constant"."""
        return any(x.kind == f"CUDA{attribute.upper()}_ATTR" for x in self.children)

    @property
    def is_own_member(self) -> bool:
        """Whether it is `x` for `this->x`."""
        return self.kind == "MEMBER_REF_EXPR" and not self.operands

    @property
    def is_wrapper(self) -> bool:
        """Parentheses, or something implicit such as a conversion."""
        return self.kind in ("PAREN_EXPR", "UNEXPOSED_EXPR") and len(self.operands) == 1

    @property
    def bare(self) -> Node:
        return self.operands[0].bare if self.is_wrapper else self

    @property
    def is_converted(self) -> bool:
        """Whether an implicit step gives it another type, so that a reference is to a copy."""
        outer, inner = (x.cursor.type.get_canonical()._kind_id for x in (self, self.bare))
        return bool(outer != inner)

    @cached_property
    def is_reference_cast(self) -> bool:
        """Any other cast of something in memory has an implicit step that reads it."""
        if not self.kind.endswith("_CAST_EXPR") or self.type.kind == "void" or not self.operands:
            return False
        inner = self.operands[-1]
        while inner.kind == "PAREN_EXPR":
            inner = inner.operands[0]
        target = inner.referenced
        if inner.kind in ("DECL_REF_EXPR", "MEMBER_REF_EXPR"):
            return bool(target and target.kind in ("VAR_DECL", "PARM_DECL", "FIELD_DECL"))
        if inner.kind == "CALL_EXPR":
            return bool(target and target.result.kind == "reference")
        is_dereference = inner.kind == "UNARY_OPERATOR" and inner.operator == "*"
        return inner.kind == "ARRAY_SUBSCRIPT_EXPR" or is_dereference or inner.is_reference_cast

    @cached_property
    def result(self) -> CType:
        """Of a function."""
        if self.kind == "CONSTRUCTOR" and self.parent:
            return self.parent.type
        return from_clang(self.cursor.result_type)

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.children)


def unsupported(node: Node) -> Refusal:
    if node.kind in ("GOTO_STMT", "LABEL_STMT"):
        return Refusal(node, "`goto` and its labels are not supported")
    kind = re.sub(r"^CXX_|_(EXPR|STMT|DECL)$", "", node.kind).lower().replace("_", " ")
    return Refusal(
        node, f"`{kind}` is not supported" if "unexposed" not in kind else "this is not supported"
    )
