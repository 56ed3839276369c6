"""Loops. A `for` becomes a `range` if its bound and its step cannot change while it runs."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import replace

from pyptx.translate import assignments, blocks, declarations, operands, places, values
from pyptx.translate.ctype import BOOL, INT, LONG, CType, usual
from pyptx.translate.places import Element, Part, Variable
from pyptx.translate.scope import Loop, Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import Usage, root
from pyptx.translate.values import Value, exact, literal


def loop(s: Scope, node: Node, pragma: str | None) -> None:
    if node.kind == "DO_STMT":
        _do(s, *node.children)
        return
    if node.kind == "CXX_FOR_RANGE_STMT":
        _over_array(s, *node.children[-3:])
        return
    # A condition may declare a variable, as in `while (int left = n - i)`.
    variable = next((x for x in node.children if x.kind == "VAR_DECL"), None)
    start, test, step = _header(s, node)
    with s.braces():
        if start and test and step and not variable:
            if _counted(s, node, start, test, step, pragma):
                return
        if start:
            s.language.statement(s, start)
        _while(s, variable, test, step, node.children[-1])


def _over_array(s: Scope, variable: Node, source: Node, body: Node) -> None:
    is_array = source.type.kind == "array" and source.bare.kind != "INIT_LIST_EXPR"
    if not (is_array and isinstance(array := operands.place(s, source), Element)):
        raise Refusal(source, "a `for` can only go over an array")
    with s.braces():
        index = Value(s.name("i"), INT, "int", bounds=(0, INT.bounds[1]))
        item = places.item(array, index)
        with s.capture() as first:
            if variable.type.kind == "reference" and variable.type.target == item.type:
                s.places[variable.key] = item
            elif variable.key in s.usage.boxed or not isinstance(
                value := operands.read(s, source, item), Value
            ):
                raise Refusal(variable, "make this loop's variable a reference")
            else:
                type = variable.type.inner or variable.type
                declarations.bind(s, variable, values.convert(value, type))
        count = (
            source.type.length if array.path else places.length(array.base, len(array.indices)).text
        )
        s.block(f"for {index.text} in range({count}):", first + _body(s, body, []))


def _header(s: Scope, node: Node) -> list[Node | None]:
    """clang leaves out the parts that are empty, so the semicolons must tell which is which."""
    parts = [x for x in node.children[:-1] if x.kind != "VAR_DECL"]
    if node.kind == "WHILE_STMT":
        return [None, parts[0], None]
    if len(parts) in (0, 3):
        return [*parts] or [None] * 3
    if s.program.source.text(node).startswith("for"):
        tokens = (x for x in node.cursor.get_tokens() if x.kind.name == "PUNCTUATION")
        ends = [x.extent.start.offset for x in tokens if x.spelling == ";"]
        found = {sum(end < x.span[0] for end in ends[:2]): x for x in parts}
    else:  # in a macro, only the kinds of the parts can tell
        found = {0 if x.kind == "DECL_STMT" else 1 if x.type == BOOL else -1: x for x in parts}
        if -1 in found and 1 in found and found[-1] is parts[-1]:
            found[2] = found.pop(-1)
        if -1 in found or len(found) < len(parts):
            raise Refusal(node, "a `for` with an empty part inside a macro is not supported")
    return [found.get(i) for i in range(3)]


def _body(s: Scope, node: Node, before_continue: list[str]) -> list[str]:
    s.loops.append(Loop([*before_continue, "continue"]))
    lines = blocks.body(s, [node])
    s.loops.pop()
    return lines


def _exit_unless(
    s: Scope, test: Node, variable: Node | None = None
) -> tuple[list[str], Value, list[str]]:
    with s.capture() as lines:
        if variable:
            declarations.declare(s, variable)
        value = operands.condition(s, test)
    return lines, value, [*lines, f"if not {value.at(values.COMPARISON + 1)}:", "    break"]


def _while(
    s: Scope, variable: Node | None, test: Node | None, step: Node | None, body: Node
) -> None:
    head = "while True:"
    first: list[str] = []
    if test and not (test.constant and test.bare.kind.endswith(("LITERAL", "LITERAL_EXPR"))):
        lines, value, check = _exit_unless(s, test, variable)
        if lines:
            first = check
        else:
            head = f"while {value.text}:"
    with s.capture() as last:
        if step:
            assignments.discard(s, step)
    s.block(head, [*first, *_body(s, body, last), *last])


def _do(s: Scope, body: Node, test: Node) -> None:
    is_left = blocks.jumps(body, "BREAK_STMT") or blocks.jumps(body, "CONTINUE_STMT")
    if test.bare.kind.endswith(("LITERAL", "LITERAL_EXPR")) and not test.constant and not is_left:
        s.language.statement(s, body)
        return
    check = _exit_unless(s, test)[2]
    s.block("while True:", [*_body(s, body, check), *check])


def _counter(s: Scope, start: Node) -> tuple[Node, Node] | None:
    """The variable and its first value, if nothing but loops like this one uses the variable."""
    if start.kind == "DECL_STMT":
        first = start.children[0].initializer if len(start.children) == 1 else None
        return (start.children[0], first) if first else None
    variable = start.operands[0].bare.referenced if start.operator == "=" else None
    if not variable or variable.kind != "VAR_DECL" or variable.initializer:
        return None
    inside = sum(
        Usage(x).mentions[variable.key]
        for x in s.node.walk()
        if x.kind == "FOR_STMT"
        and x.children[0].operator == "="
        and root(x.children[0].operands[0]) == variable.key
    )
    is_local = isinstance(s.places.get(variable.key), Part)
    if is_local and inside == s.usage.mentions[variable.key]:
        return variable, start.operands[1]
    return None


def _is_steady(s: Scope, node: Node, key: Hashable, body: Usage) -> bool:
    if node.is_known:
        return True
    own = Usage(node)
    if (
        own.assigned
        or own.writes_memory
        or own.mentions[key]
        or any(x in body.assigned for x in own.mentions)
    ):
        return False
    in_memory = [x for x in own.mentions if isinstance(s.places.get(x), Element)]
    is_indirect = any(
        x.kind == "ARRAY_SUBSCRIPT_EXPR"
        or x.name == "operator[]"
        or x.type.kind == "pointer"
        or (
            x.referenced
            and x.kind == "DECL_REF_EXPR"
            and x.referenced.kind == "VAR_DECL"
            and x.referenced.key not in s.places
            and not x.type.is_const
        )
        for x in node.walk()
    )
    is_member = any(x.is_own_member for x in node.walk())
    changes_memory = body.writes_memory or any(
        isinstance(s.places.get(x), Element) or x not in s.places
        for x in body.assigned
        if x not in body.declared
    )
    return not (
        is_member
        or ((in_memory or is_indirect) and changes_memory)
        or any(x.type.is_volatile for x in node.walk())
    )


def _counted(s: Scope, node: Node, start: Node, test: Node, step: Node, pragma: str | None) -> bool:
    """Write the loop as one over a `range`, if it can be. Whether it was."""
    test, step = test.bare, step.bare
    body = Usage(node.children[-1])
    if not (counter := _counter(s, start)) or test.operator not in ("<", "<=", ">", ">="):
        return False
    variable, first = counter
    key = variable.key
    type = variable.type
    bound = test.operands[1]
    direction = 1 if "<" in test.operator else -1
    steps = ("x++", "++x", "+=") if direction > 0 else ("x--", "--x", "-=")
    if not (
        all(
            x.is_integer and x.bits >= INT.bits
            for x in (type, bound.type, *(x.type for x in step.operands))
        )
        and step.operator in steps
        and all(
            x.operands[0].bare.kind == "DECL_REF_EXPR" and root(x.operands[0]) == key
            for x in (test, step)
        )
        and key not in body.assigned
        and key not in s.usage.boxed
        and all(_is_steady(s, x, key, body) for x in (bound, *step.operands[1:]))
    ):
        return False
    with s.capture() as lines:
        low, high = exact(operands.value(s, first, type)), exact(operands.value(s, bound))
        stride = (
            exact(operands.value(s, step.operands[1])) if step.operands[1:] else literal(1, type)
        )
    if lines or not _is_range(type, usual(type, bound.type), low, high, stride, test.operator):
        return False
    old = s.places.get(key)
    name = getattr(old.variable.value, "text", "") if isinstance(old, Part) else ""
    if not name:
        name = s.name(variable.name if body.mentions[key] else f"_{variable.name}")
    low, high, stride = (replace(places.as_index(x), bounds=x.bounds) for x in (low, high, stride))
    bounds = (low.bounds[0], high.bounds[1]) if direction > 0 else (high.bounds[0], low.bounds[1])
    bounds = max(bounds[0], type.bounds[0]), max(min(bounds[1], type.bounds[1]), bounds[0])
    if "=" in test.operator:
        high = places.add("+", high, literal(direction, LONG))
    stride = stride if direction > 0 else values.negation("-", stride)
    text, held = _range(low, high, stride, pragma)
    s.places[key] = Part(Variable(Value(name, type, held, bounds=bounds)), type)
    s.block(f"for {name} in {text}:", _body(s, node.children[-1], []))
    if old:
        s.places[key] = old
    return True


def _range(start: Value, stop: Value, step: Value, pragma: str | None) -> tuple[str, str]:
    """What the loop goes over, and how its variable is then held."""
    if step.number != 1:
        args = [start, stop, step]
    elif start.number != 0:
        args = [start, stop]
    else:
        args = [stop]
    text = f"range({', '.join(x.text for x in args)})"
    unroll = re.search(r"#\s*pragma\s+unroll\W*(\d*)", pragma or "")
    if unroll and unroll[1]:
        return f"px.unroll({text}, by={unroll[1]})", "int"
    if unroll and all(x.held == "constant" for x in args):
        return f"px.unroll({text})", "constant"
    return text, "int"


def _is_range(
    type: CType, compared: CType, low: Value, high: Value, step: Value, symbol: str
) -> bool:
    """Whether C's conversions and unsigned wrapping leave the count as `range` makes it."""
    if step.bounds[1] <= 0 or (
        max(low.bounds[1], step.bounds[1]) > LONG.bounds[1]
        and "u64" in (low.held, step.held)
        and symbol[0] == ">"
    ):
        return False
    if symbol[0] == ">":
        return (compared.is_signed and type.is_signed) or (
            symbol == ">" and step.number == 1 and not type.is_signed and high.bounds[0] >= 0
        )
    return compared.is_signed or low.bounds[0] >= 0
