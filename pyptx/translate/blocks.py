"""Runs of statements: their lines, the comments between them, and the jumps that leave them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node

LOOPS = ("FOR_STMT", "WHILE_STMT", "DO_STMT", "CXX_FOR_RANGE_STMT")


def comments_until(s: Scope, end: int) -> None:
    """Write the comments and the empty lines that come before this offset."""
    data = s.program.source.data(s.node.file)
    end = min(end, s.node.span[1])
    for comment in s.program.source.comments(s.node.file):
        if s.cursor <= comment.start < end:
            _gap(s, data[s.cursor : comment.start])
            is_beside = data[data.rfind(b"\n", 0, comment.start) : comment.start].strip()
            if (
                is_beside
                and len(comment.lines) == 1
                and s.lines
                and s.lines[-1]
                and "#" not in s.lines[-1]
            ):
                s.lines[-1] += f"  # {comment.lines[0]}"
            else:
                s.lines += [f"# {line}".rstrip() for line in comment.lines]
            s.cursor = comment.end
    _gap(s, data[s.cursor : end])
    s.cursor = max(s.cursor, end)


def _gap(s: Scope, text: bytes) -> None:
    if re.search(rb"\n[ \t\r]*\n", text) and s.lines and s.lines[-1]:
        s.emit("")


def body(s: Scope, nodes: Sequence[Node]) -> list[str]:
    with s.capture() as lines, s.braces():
        for node in nodes:
            s.language.statement(s, node)
    return lines


def jumps(node: Node, kind: str) -> list[Node]:
    """The `break`s or `continue`s in a statement that leave it."""
    is_sealed = node.kind in LOOPS or (node.kind == "SWITCH_STMT" and kind == "BREAK_STMT")
    if node.kind == kind:
        return [node]
    if is_sealed or node.is_expression:
        return []
    return [x for inner in node.children for x in jumps(inner, kind)]
