"""Statements, and the comments between them."""

from __future__ import annotations

import re
from itertools import zip_longest

from pyptx.translate import (
    assembly,
    assignments,
    calls,
    declarations,
    lambdas,
    loops,
    operands,
    pointers,
    printing,
    storing,
    values,
)
from pyptx.translate.blocks import LOOPS, body, comments_until, jumps
from pyptx.translate.ctype import BOOL
from pyptx.translate.generics import EMPTY
from pyptx.translate.places import Part, Variable
from pyptx.translate.scope import Loop, Scope, indented
from pyptx.translate.structs import pointee
from pyptx.translate.syntax import Node, Refusal, unsupported
from pyptx.translate.usage import THIS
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
    "UNION_DECL",
    "CLASS_DECL",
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
    elif kind == "UNEXPOSED_STMT" and len(node.children) == 1:  # it has an attribute
        statement(s, node.children[0])
    elif kind == "IF_STMT":
        _if(s, node)
    elif kind == "SWITCH_STMT":
        with s.braces():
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
            with s.statement(inner):
                _declaration(s, inner)
    elif node.kind == "ASM_STMT":
        assembly.translate(s, node)
    elif node.kind == "RETURN_STMT":
        _return(s, node)
    elif node.kind == "BREAK_STMT":
        s.emit("break")
    elif node.kind == "CONTINUE_STMT":
        s.lines += s.loops[-1].continuing
    elif node.kind != "NULL_STMT":
        raise unsupported(node)


def _declaration(s: Scope, node: Node) -> None:
    start = node.initializer if node.kind == "VAR_DECL" else None
    if start and start.bare.kind == "LAMBDA_EXPR" and node.type.kind == "function":
        s.places[node.key] = Part(Variable(lambdas.define(s, start.bare, node.name)), node.type)
    elif node.kind == "VAR_DECL":
        declarations.declare(s, node)
    elif node.kind == "STATIC_ASSERT":
        _static_assert(s, node)
    elif node.kind == "UNEXPOSED_DECL" and node.name.startswith("["):
        declarations.unpack(s, node)
    elif node.kind not in _IGNORED:
        raise unsupported(node)


def _static_assert(s: Scope, node: Node) -> None:
    """clang has checked it for this instance. Python checks it for other numbers."""
    test = node.operands[0]
    if test.constant == 0:
        raise s.program.faults.refusal(node, "this `static_assert` fails")
    if s.generics.depends(test):
        holds = declarations.known(s, test, BOOL)
        messages = [printing.quoted(x) for x in node.operands[1:] if x.kind == "STRING_LITERAL"]
        if holds.number is None:
            has_calls = re.search(r"\w\(", holds.text)  # CPython would make them otherwise
            text = holds.text if has_calls else f"px.static({holds.text})"
            s.emit(", ".join([f"assert {text}", *messages]))


def return_this(s: Scope) -> None:
    made = operands.read(s, s.node, s.places[THIS])
    assert isinstance(made, values.Value)
    s.emit(f"return {made.text}")


def _return(s: Scope, node: Node) -> None:
    type = s.result
    source = node.operands[0] if node.operands else None
    if source is None and type.kind == "struct":  # in a constructor
        return_this(s)
    elif source is None or type.kind == "void":
        for inner in node.operands:
            assignments.discard(s, inner)
        s.emit("return")
    elif type.kind in ("pointer", "reference"):
        if type.kind == "pointer":
            found = pointers.recast(s, node, operands.pointer(s, source), pointee(type))
        else:
            found = calls.reference(s, source)
        s.emit(f"return {found.base}, px.i64({found.offset.text})")
    else:
        s.emit(f"return {storing.passed(operands.value(s, source, type)).text}")


def _arms(node: Node) -> tuple[list[Node], Node, list[Node]]:
    """Of an `if`: what it declares first, its test, and its arms."""
    parts = node.children
    count = next(i for i, x in enumerate(parts) if x.is_expression)
    if parts[count].type.kind not in ("bool", "other"):  # as in `if (i++; i < n)`
        count += 1
    return parts[:count], parts[count], parts[count + 1 :]


def _arm(s: Scope, test: Node, arm: Node | None, written: Node) -> list[str]:
    """An instance lacks the arm of an `if constexpr` that it does not take."""
    is_empty = arm and arm.kind in EMPTY and not arm.children
    if arm and not (is_empty and (written.children or arm.kind != written.kind)):
        return body(s, [arm])
    s.generics.excuse(written)
    s.cursor = max(s.cursor, written.span[1])
    return [s.generics.hole(test)]


def _if(s: Scope, node: Node) -> None:
    first, test, arms = _arms(node)
    with s.braces():
        for inner in sorted(first, key=lambda x: x.kind == "VAR_DECL"):
            (_declaration if inner.kind == "VAR_DECL" else statement)(s, inner)
        written = _arms(s.generics.written_if(node))[2]
        is_known = test.is_known
        if is_known and s.node.template and not s.generics.depends(test):
            _decided(s, arms, written, 0 if test.constant else 1)
            return
        holds = declarations.known(s, test, BOOL) if is_known else operands.condition(s, test)
        if is_known and holds.number is not None:
            _decided(s, arms, written, 0 if holds.number else 1)
            return
        then, *others = (_arm(s, test, *x) for x in zip_longest(arms, written))
    s.block(f"if {holds.text}:", then)
    if others and (lines := others[0]):
        is_chain = written[1].kind == "IF_STMT" and lines[0].startswith("if ")
        if is_chain and all(re.match(r"\s|elif |else:|$", line) for line in lines[1:]):
            s.lines += [f"el{lines[0]}", *lines[1:]]
        else:
            s.block("else:", lines)


def _decided(s: Scope, arms: list[Node], written: list[Node], taken: int) -> None:
    """An `if` whose test is the same wherever this instance's translation is used."""
    for i, each in enumerate(written):
        if i == taken:
            s.lines += body(s, arms[i : i + 1])
        else:
            s.generics.excuse(each)
            s.cursor = max(s.cursor, each.span[1])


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
    *declared, selector, block = node.children
    if (
        b";" in s.program.source.code(node.file)[node.span[0] : block.span[0]]
    ):  # libclang does not show that statement
        raise Refusal(node, "move the statement in this `switch (...; ...)` before it")
    for variable in declared:
        _declaration(s, variable)
    subject = exact(operands.value(s, selector))
    cases = _cases(block)
    needs_loop = any(jumps(x, "BREAK_STMT") for _, run in cases for x in run)
    flag = s.name("continues") if needs_loop and jumps(block, "CONTINUE_STMT") else ""
    s.loops.append(Loop([f"{flag} = True", "break"]) if flag or not s.loops else s.loops[-1])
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
        lines = ["while True:  # so that `break` leaves the switch", *indented([*lines, "break"])]
    if flag:
        lines = [f"{flag} = False", *lines, f"if {flag}:", *indented(s.loops[-1].continuing)]
    s.lines += lines
    s.cursor = max(s.cursor, node.span[1])
