"""A file's kernels, also those whose declaration clang could not make sense of."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pyptx.translate.faults import Faults
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node, Refusal

_FUNCTIONS = ("FUNCTION_DECL", "FUNCTION_TEMPLATE")
_HEAD = re.compile(rb"[^;{}]*\{")  # of a definition
_CALLED = re.compile(r"\b(?!__\w+__\b)(\w+)\s*\(")


def _is_defined(source: Source, node: Node) -> bool:
    """clang drops the attribute and the body of some declarations that have an error."""
    if node.kind not in _FUNCTIONS:
        return False
    return bool(node.body) or source.data(node.file)[node.span[1] :].lstrip().startswith(b"{")


def _is_marked(source: Source, node: Node) -> bool:
    return node.has("global") or not source.kernel_marks.isdisjoint(source.words(node))


def _may_be_marked(source: Source, node: Node) -> bool:
    """As `KERNEL void f()` may, if that macro is in a missing header and nothing calls `f`."""
    text = source.text(node)
    words = re.findall(r"\w+", text.partition("(")[0])
    unknown = {y for x in source.errors for y in re.findall(r"type name '(\w+)'", x.spelling)}
    if "void" not in words or unknown.isdisjoint(words[: words.index("void")]):
        return False
    code = source.code(node.file).decode()
    is_called = len(re.findall(rf"\b{re.escape(node.name)}\s*\(", code)) > 1
    return not (is_called or node.has("device") or "<<<" in text)


def kernels(source: Source) -> list[Node]:
    return [
        x
        for x in source.top
        if _is_defined(source, x) and not x.template
        if _is_marked(source, x) or _may_be_marked(source, x)
    ]


def host_functions(source: Source) -> list[str]:
    others = kernels(source)
    return [
        x.name
        for x in source.top
        if x.kind == "FUNCTION_DECL" and x.body and x.file == source.path
        if not (x.has("device") or x.has("global") or x in others)
    ]


def _skipped(source: Source, use: Node) -> str:
    for error in reversed(source.errors):
        at = error.location
        if str(at.file) == use.file and at.offset < use.span[0]:
            return f"clang has skipped this, after an error in line {at.line}: {error.spelling}"
    return "a kernel that is defined in this place is not supported"


def lost_kernels(source: Source, faults: Faults) -> Iterator[tuple[str, Refusal]]:
    """After some errors clang skips whole definitions, so only their `__global__` tells of them."""
    functions = [x for x in source.top if _is_defined(source, x) and _is_marked(source, x)]
    for use in source.macro_uses.values():
        if use.name not in source.kernel_marks:
            continue
        start, end = use.span
        own = " ".join(map(source.text, source.macros.get(use.name, ())))
        if "{" not in own:  # else the macro has the whole kernel
            if not (head := _HEAD.match(source.code(use.file), end)):
                continue
            end = head.end()
        if not any(x.file == use.file and x.span[0] < end and start < x.span[1] for x in functions):
            names = _CALLED.findall(source.code(use.file)[start:end].decode())
            name = next((x for x in names if x not in source.macros), use.name)
            yield name, faults.refusal(use, _skipped(source, use), end)
