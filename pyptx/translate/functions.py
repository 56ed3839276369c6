"""One function, or one instance of a template."""

from __future__ import annotations

import re
from dataclasses import replace

from pyptx.translate import assignments, declarations, expressions, operands, places, statements
from pyptx.translate.ctype import BYTE, PARAMETER_MARK, CType, from_clang, is_stateless
from pyptx.translate.places import ZERO, Part, Pointer, Variable
from pyptx.translate.program import Function, Program
from pyptx.translate.scope import Language, Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import THIS, by_reference, root, sides
from pyptx.translate.values import Value, sized

_LANGUAGE = Language(expressions.evaluate, expressions.find_place, statements.statement)


def _template(s: Scope, function: Function) -> list[str]:
    node = function.node
    if not node.template or node.template.kind != "FUNCTION_TEMPLATE":
        return []
    for i, parameter in enumerate(s.program.template_parameters(node.template)):
        name = s.name(parameter.name)
        if parameter.kind == "TEMPLATE_TYPE_PARAMETER":
            type = from_clang(node.cursor.get_template_argument_type(i))
            s.type_names.setdefault(type, name)
            function.settings[name] = s.program.type_name(type, node).rstrip(PARAMETER_MARK)
        else:
            type = parameter.type
            number = node.cursor.get_template_argument_value(i)
            s.constants[parameter.name] = Value(name, type, "constant", bounds=type.bounds)
            function.settings[name] = str(bool(number) if type.kind == "bool" else number)
    return list(function.settings)


def _annotation(s: Scope, node: Node, type: CType) -> str:
    if type.kind not in ("pointer", "array"):
        return s.program.type_name(type, node)
    target = BYTE if type.target.kind == "void" else type.target
    if target.element.kind == "pointer":
        raise Refusal(node, "a pointer to a pointer is not supported")
    return f"px.Array[{s.program.type_name(target.element, node)}, {len(target.shape) + 1}]"


def _parameter(s: Scope, function: Function, node: Node, number: int) -> list[str]:
    """Binds it, and gives its names in Python. A pointer may be an array and an offset."""
    type = node.type
    key = node.key
    target = type.target if type.kind == "reference" else type
    if is_stateless(target):
        return []
    name = s.name(node.name or f"_unused_{number}")
    is_shared = by_reference(function.node, node)
    annotation = _annotation(s, node, CType("pointer", target) if is_shared else target)
    function.examples.append(annotation)
    if PARAMETER_MARK not in annotation:
        declared = f"{name}: {annotation}"
    elif "Array" in annotation:
        declared = f"{name}: px.Array"
    else:  # no annotation can name a template's parameter, so the body converts
        declared = name
        if target.is_number:
            s.emit(f"{name} = {annotation}({name})")
    if type.kind in ("pointer", "array") or is_shared:
        array = declared if function.node.has("global") else name
        return [array, *_pointer(s, function, node, name, number)]
    if key in s.usage.boxed:
        s.lines += [f"{name}, {name}[0] = px.local(1, {annotation}), {name}"]
        s.places[key] = declarations.in_memory(name, target)
    elif s.usage.assigned[key]:
        s.places[key] = declarations.changing(name, target, s.usage.assigned[key])
    else:
        s.places[key] = Part(Variable(sized(name, target)), target)
    return [declared]


def _pointer(s: Scope, function: Function, node: Node, name: str, number: int) -> list[str]:
    type = node.type
    key = node.key
    target = BYTE if type.target.kind == "void" else type.target
    if type.kind == "reference":
        offset = declarations.offset_named(s.name(f"{name}_at"))
        s.places[key] = places.dereference(Pointer(name, replace(offset, held="signed"), target))
        return [offset.text]
    if key in s.usage.boxed and any(
        x.operator == "&"
        and x.operands[0].bare.kind == "DECL_REF_EXPR"
        and root(x.operands[0]) == key
        for x in s.node.walk()
        if x.kind == "UNARY_OPERATOR"
    ):
        raise Refusal(node, "a pointer to a pointer is not supported")
    is_changed = any(sides(x)[0].bare.kind == "DECL_REF_EXPR" for x in s.usage.assigned[key])
    is_whole = function.node.has("global") or s.program.takes_whole_arrays(function.node, number)
    offset = (
        ZERO if is_whole and not is_changed else declarations.offset_named(s.name(f"{name}_at"))
    )
    if is_whole and is_changed:
        s.emit(f"{offset.text} = 0")
    is_steady = not (is_changed and declarations.is_rebound(s, key))
    s.places[key] = Part(
        Variable(Pointer(name, offset, target, False, is_steady), is_changed),
        CType("pointer", target),
    )
    reads = sum(
        x.kind == "UNARY_OPERATOR" and x.operator == "*" and root(x.operands[0]) == key
        for x in s.node.walk()
    )
    if reads < s.usage.mentions[key]:
        function.stepped.add(number)
    return [] if is_whole else [f"{offset.text}: px.i64"]


def _this(s: Scope, node: Node) -> list[str]:
    if (
        node.kind not in ("CXX_METHOD", "CONSTRUCTOR", "CONVERSION_FUNCTION")
        or node.cursor.is_static_method()
    ):
        return []
    assert node.parent
    if is_stateless(type := node.parent.type):
        return []
    if node.kind == "CONSTRUCTOR":
        if THIS in s.usage.boxed:
            raise Refusal(
                node, "a constructor that needs the address of its object is not supported"
            )
        s.emit(f"self = {operands.zero(s, node, type).text}")
        s.places[THIS] = declarations.changing("self", type)
        return []
    if not by_reference(node, None):
        s.places[THIS] = Part(Variable(sized("self", type)), type)
        return [f"self: {s.program.type_name(type, node)}"]
    s.places[THIS] = places.Element(
        "self", (replace(declarations.offset_named("self_at"), held="signed"),), type
    )
    return ["self", "self_at"]


def _initializers(s: Scope, node: Node) -> None:
    for member, start in zip(node.children, node.children[1:], strict=False):
        if member.kind == "MEMBER_REF" and start.is_expression and member.referenced:
            type = member.referenced.type
            target = replace(s.places[THIS], path=(s.program.field_name(member.name),), type=type)
            is_pointer = type.kind == "pointer"
            value = operands.pointer(s, start) if is_pointer else operands.value(s, start, type)
            assignments.write(s, start, target, value)


def _decorator(program: Program, node: Node) -> str:
    options = ["wraparound=False"]
    head = program.source.text(node).partition("{")[0]
    found = re.search(r"__launch_bounds__\s*\(([^()]*)\)", head)
    bounds = [x.strip() for x in found[1].split(",")] if found else []
    for name, text in zip(("max_threads", "min_blocks"), bounds, strict=False):
        if text.isdecimal():
            options.append(f"{name}={text}")
        elif macro := program.macro(text):
            options.append(f"{name}={macro.text}")
    return f"@px.kernel({', '.join(options)})"


def translate(program: Program, function: Function) -> None:
    node = function.node
    program.source.require_sound(node)
    if node.cursor.type.is_function_variadic() or not node.body:
        raise Refusal(node, "a function with `...`, or without a body, is not supported")
    is_kernel = node.has("global")
    s = Scope(_LANGUAGE, program, node)
    s.result = function.result
    s.cursor = node.body.span[0]
    with s.capture():
        constants = _template(s, function)
    function.parameters = _this(s, node)
    for number, parameter in enumerate(node.arguments):
        function.parameters += _parameter(s, function, parameter, number)
    if node.kind == "CONSTRUCTOR":
        _initializers(s, node)
    statements.statement(s, node.body)
    if node.kind == "CONSTRUCTOR" and THIS in s.places:
        s.emit("return self")
    function.parameters += [f"{name}: px.Const" if is_kernel else name for name in constants]
    function.examples += function.settings.values()
    first = []
    for variable in s.globals.values():
        name = program.global_name(variable)
        type = variable.type
        if is_kernel and variable.has("shared"):
            first.append(declarations.storage(s, variable, name, is_named=False))
            continue
        array = _annotation(s, variable, type if type.shape else CType("pointer", type))
        function.parameters.append(f"{name}: {array}" if is_kernel else name)
        function.examples.append(array)
        if is_kernel and (start := variable.initializer) and start.kind != "CALL_EXPR":
            first.append(
                f"# In C++, {name} starts as {' '.join(program.source.text(start).split())}."
            )
    if function.result.is_number:
        name = program.type_name(function.result, node)
        if PARAMETER_MARK in name:  # each `return` converts, in place of an annotation
            pattern = r"^(\s*return )(.*?)(  # .*)?$"
            s.lines = [re.sub(pattern, rf"\1{name}(\2)\3", x) for x in s.lines]
        else:
            function.annotation = f" -> {name}"

    def named(text: str) -> str:
        """Put the template's parameters in place of the types that they stand for."""
        known = {
            program.type_name(type, node).rstrip(PARAMETER_MARK): x
            for type, x in s.type_names.items()
        }
        return re.sub(
            rf"([\w.]+){PARAMETER_MARK}", lambda found: known.get(found[1], found[1]), text
        )

    function.lines = [named(line) for line in first + s.lines]
    function.examples = [x.replace(PARAMETER_MARK, "") for x in function.examples]
    function.globals = s.globals
    function.has_effects = s.has_effects
    function.decorator = _decorator(program, node) if is_kernel else ""
