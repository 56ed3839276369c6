"""Statements, and the comments between them."""

from __future__ import annotations

import re

from pyptx.translate import assignments, declarations, loops, operands, pointers, storing, values
from pyptx.translate.blocks import LOOPS, body, comments_until, jumps
from pyptx.translate.places import Pointer
from pyptx.translate.scope import Loop, Scope, indented
from pyptx.translate.syntax import Node, Refusal, unsupported
from pyptx.translate.values import exact

_LABELS = ("CASE_STMT", "DEFAULT_STMT")
_JUMPS = ("BREAK_STMT", "CONTINUE_STMT", "RETURN_STMT")
_IGNORED = (
    "TYPEDEF_DECL",
    "TYPE_ALIAS_DECL",
    "STRUCT_DECL",
    "ENUM_DECL",
    "USING_DIRECTIVE",
    "USING_DECLARATION",
    "NAMESPACE_ALIAS",
    "STATIC_ASSERT",
)


def statement(s: Scope, node: Node) -> None:
    kind = node.kind
    comments_until(s, node.span[0])
    if kind == "COMPOUND_STMT":
        with s.braces():
            for inner in node.children:
                statement(s, inner)
            comments_until(s, node.span[1] - 1)
        while s.lines[-1:] == [""]:
            s.lines.pop()
    elif kind in LOOPS:
        loops.loop(s, node, None)
    elif kind == "UNEXPOSED_STMT" and len(node.children) == 1 and node.children[0].kind in LOOPS:
        loops.loop(s, node.children[0], s.program.source.text(node).partition("\n")[0])
    elif kind == "IF_STMT":
        _if(s, node)
    elif kind == "SWITCH_STMT":
        _switch(s, node)
    else:
        _simple(s, node)
        line_end = s.program.source.data(s.node.file).find(b"\n", node.span[1])
        rest = s.program.source.data(s.node.file)[node.span[1] : line_end]
        comments_until(s, line_end if re.match(rb"[ \t;]*/[/*]", rest) else node.span[1])


def _simple(s: Scope, node: Node) -> None:
    if node.is_expression:
        assignments.discard(s, node)
    elif node.kind == "DECL_STMT":
        for inner in node.children:
            if inner.kind == "VAR_DECL":
                with s.statement(inner):
                    declarations.declare(s, inner)
            elif inner.kind not in _IGNORED:
                raise unsupported(inner)
    elif node.kind == "RETURN_STMT":
        _return(s, node)
    elif node.kind == "BREAK_STMT":
        s.emit("break")
    elif node.kind == "CONTINUE_STMT":
        if (before := s.loops[-1].before_continue) is None:
            raise Refusal(
                node, "`continue` in a switch that has `break` inside a case is not supported"
            )
        s.lines += [*before, "continue"]
    elif node.kind != "NULL_STMT" and not (
        node.kind == "UNEXPOSED_STMT" and "fallthrough" in s.program.source.text(node)
    ):
        raise unsupported(node)


def _return(s: Scope, node: Node) -> None:
    type = s.result
    source = node.operands[0] if node.operands else None
    if source is None or type.kind == "void":
        for inner in node.operands:
            assignments.discard(s, inner)
        s.emit("return self" if s.node.kind == "CONSTRUCTOR" else "return")
    elif type.kind in ("pointer", "reference"):
        found: Pointer
        if type.kind == "pointer":
            found = operands.pointer(s, source)
        else:
            found = pointers.address(s, node, operands.place(s, source))
        if found.is_field and type.kind == "pointer":
            raise Refusal(node, "a pointer to a struct's field cannot be returned")
        s.emit(f"return {found.base}, px.i64({found.offset.text})")
    else:
        s.emit(f"return {storing.passed(operands.value(s, source, type)).text}")


def _if(s: Scope, node: Node) -> None:
    test, then, *otherwise = node.children
    if not test.is_expression or len(otherwise) > 1:
        raise Refusal(node, "a declaration in an `if` is not supported")
    if s.program.source.text(node).split()[1:2] == ["constexpr"] and any(
        x.type.bits > 1 for x in s.constants.values()
    ):
        raise Refusal(node, "`if constexpr` in a template of numbers is not supported: use `if`")
    head = f"if {operands.condition(s, test).text}:"
    s.block(head, body(s, [then]))
    if otherwise and (lines := body(s, otherwise)):
        is_chain = otherwise[0].kind == "IF_STMT" and lines[0].startswith("if ")
        if is_chain and all(re.match(r"\s|elif |else:|$", line) for line in lines[1:]):
            s.lines += [f"el{lines[0]}", *lines[1:]]
        else:
            s.block("else:", lines)


def _cases(node: Node) -> list[tuple[list[Node | None], list[Node]]]:
    """Each run of labels, with all that it does up to its jump. None stands for `default`."""
    sequence: list[Node] = []
    starts: dict[int, list[Node | None]] = {}
    for inner in node.children if node.kind == "COMPOUND_STMT" else [node]:
        while inner.kind in _LABELS:
            label = inner.children[0] if inner.kind == "CASE_STMT" else None
            starts.setdefault(len(sequence), []).append(label)
            inner = inner.children[-1]
        if nested := _own_labels(inner):
            raise Refusal(nested[0], "a case inside another statement is not supported")
        sequence += inner.children if inner.kind == "COMPOUND_STMT" else [inner]
    found = []
    for start, labels in starts.items():
        end = next((i + 1 for i in range(start, len(sequence)) if sequence[i].kind in _JUMPS), None)
        run = sequence[start:end]
        found.append((labels, run[:-1] if run and run[-1].kind == "BREAK_STMT" else run))
    return sorted(found, key=lambda case: None in case[0])


def _own_labels(node: Node) -> list[Node]:
    if node.kind in _LABELS:
        return [node]
    if node.kind == "SWITCH_STMT" or node.is_expression:
        return []
    return [x for inner in node.children for x in _own_labels(inner)]


def _switch(s: Scope, node: Node) -> None:
    if len(node.children) != 2:
        raise Refusal(node, "a declaration in a `switch` is not supported")
    subject = exact(operands.value(s, node.children[0]))
    cases = _cases(node.children[1])
    needs_loop = any(jumps(x, "BREAK_STMT") for _, run in cases for x in run)
    s.loops.append(Loop(None) if needs_loop or not s.loops else s.loops[-1])
    labels = [
        [exact(operands.value(s, x, subject.type)) if x else None for x in each]
        for each, _ in cases
    ]
    is_match = all(x is None or x.number is not None for each in labels for x in each)
    if not is_match and not subject.text.isidentifier():
        subject = s.kept(subject, "selector")
    with s.capture() as lines:
        for i, (each, (_, run)) in enumerate(zip(labels, cases, strict=True)):
            texts = [x.at(values.COMPARISON + 1) for x in each if x]
            if None in each:
                head = "case _:" if is_match else "else:"
            elif is_match:
                head = f"case {' | '.join(texts)}:"
            else:
                test = f"== {texts[0]}" if len(texts) == 1 else f"in ({', '.join(texts)})"
                head = f"{'elif' if i else 'if'} {subject.text} {test}:"
            s.block(head, body(s, run))
    s.loops.pop()
    if is_match and lines:
        lines = [f"match {subject.text}:", *indented(lines)]
    if needs_loop:
        s.block("while True:  # so that `break` leaves the switch", [*lines, "break"])
    else:
        s.lines += lines
    s.cursor = max(s.cursor, node.span[1])
