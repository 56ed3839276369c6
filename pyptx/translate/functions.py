"""One function, or one instance of a template."""

from __future__ import annotations

import re
from collections.abc import Collection

from pyptx.translate import assignments, declarations, expressions, operands, parameters, statements
from pyptx.translate.ctype import BOOL, CType, is_stateless
from pyptx.translate.places import member
from pyptx.translate.program import Function, Parameter, Program
from pyptx.translate.scope import Language, Scope
from pyptx.translate.structs import struct_name
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import THIS
from pyptx.translate.values import Value

_LANGUAGE = Language(expressions.evaluate, expressions.find_place, statements.statement)
_SIZE = re.compile(r"px\.(shared|local|unroll)\(.*|\w+ (//|%) \w+")
_COSTLY = re.compile(r"\b(?:c_\w+|while|unroll)\b")


def _function_setting(s: Scope, parameter: Node) -> str:
    """For a kernel's parameter that is a function: the function, or else its name in C++."""
    uses = (x for x in s.node.walk() if x.is_substituted and s.generics.name(x) == parameter.name)
    if not (given := next((x.substitute for x in uses), None)):
        return "None"
    function = s.program.call(given, s.node)
    if not function.settings:
        return function.name
    return f'"{function.name}<{", ".join(function.settings.values()).replace(chr(34), "")}>"'


def _settings(s: Scope, function: Function, signed: Collection[str]) -> None:
    node = function.node
    for i, parameter in enumerate(s.program.template_parameters(node)):
        name = s.name(parameter.name or f"_setting_{i}")
        if type := node.template_type(i):
            is_empty = is_stateless(type)
            text = f'"{struct_name(type)}"' if is_empty else s.program.type_name(type, node)
        elif node.template_argument_kind(i) == "Declaration":
            text = _function_setting(s, parameter)
        else:
            type = parameter.type
            number = node.cursor.get_template_argument_value(i)
            number = type.wrap(number) if type.is_integer else number
            text = str(bool(number) if type == BOOL else number)
            # Sizes are what they mostly are, and a guard says so. Then `/` can be `//`.
            if type.is_integer and number >= 0:
                bounds = type.bounds if name in signed else (0, type.bounds[1])
                s.generics.values[parameter.name] = Value(name, type, "constant", bounds=bounds)
        function.settings[name] = text


def _initializers(s: Scope, node: Node) -> None:
    """Of a constructor: for members, for the base, or by another constructor."""
    whole = s.places[THIS]
    fields = s.program.fields(whole.type, node)
    for before, start in zip(node.children, node.children[1:], strict=False):
        if not start.is_expression:
            continue
        if before.kind == "MEMBER_REF" and before.referenced:
            target = operands.field_of(s, start, whole, before.referenced)
        elif start.type == whole.type:
            target = whole
        elif fields[0].name == "base" and start.type == fields[0].type:
            target = member(whole, fields[0])
        else:
            continue
        if not is_stateless(target.type):
            assignments.write(s, start, target, operands.initial(s, start, target.type))


def _decorator(s: Scope) -> str:
    options = ["wraparound=False"]
    head = s.program.source.text(s.node.pattern).partition("{")[0]
    found = re.search(r"__launch_bounds__\s*\(([^()]*)\)", head)
    bounds = [x.strip() for x in found[1].split(",")] if found else []
    for name, text in zip(("max_threads", "min_blocks"), bounds, strict=False):
        if text.isdecimal():
            options.append(f"{name}={text}")
        elif macro := s.program.macro(text):
            options.append(f"{name}={macro.text}")
        else:
            break
    return f"@px.kernel({', '.join(options)})"


def _globals(s: Scope, function: Function) -> list[str]:
    """Adds a parameter for each. Gives the lines that a kernel starts with instead."""
    is_kernel = s.node.has("global")
    lines = []
    for variable in s.globals.values():
        name = s.program.global_name(variable)
        type = variable.type
        if is_kernel and variable.has("shared"):
            lines.append(declarations.storage(s, variable, name, is_named=False))
            continue
        array = parameters.annotation(s, variable, type if type.shape else CType("pointer", type))
        function.parameters.append(Parameter(name, array if is_kernel else "", array))
        if is_kernel and (start := variable.initializer) and start.kind != "CALL_EXPR":
            text = " ".join(s.program.source.text(start).split())
            lines.append(f"# In C++, {name} starts as {text}.")
    return lines


def translate(program: Program, function: Function) -> None:
    _fill_in(program, function, ())
    code = "\n".join(function.lines)
    sizes = re.findall(r"\w+", " ".join(x[0] for x in _SIZE.finditer(code)))
    if numbers := {x for x in function.free if function.settings[x].isdecimal()}.difference(sizes):
        _allow_negative(program, function, numbers)


def _allow_negative(program: Program, function: Function, numbers: set[str]) -> None:
    """Translates again without taking these for sizes, and keeps that if it is as plain."""
    again = Function(function.node, function.name, function.result, function.variant)
    callees = list(function.callees)
    try:
        _fill_in(program, again, numbers)
    except Refusal:
        again.lines = []
    before, after = (_COSTLY.findall("\n".join(x.lines)) for x in (function, again))
    if again.lines and after == before and again.free == function.free:
        function.lines, function.held, function.signed = again.lines, again.held, numbers
        del function.callees[: len(callees)]
    else:
        function.callees = callees


def _fill_in(program: Program, function: Function, signed: Collection[str]) -> None:
    node = function.node
    program.faults.require_sound(node.pattern)
    if node.cursor.type.is_function_variadic() or not node.body:
        raise Refusal(node, "a function with `...`, or without a body, is not supported")
    is_kernel = node.has("global")
    s = Scope(_LANGUAGE, program, node)
    s.result = function.result
    s.is_shifted, aliased = function.variant
    s.cursor = node.body.span[0]
    _settings(s, function, signed)
    function.parameters = parameters.bind_this(s, node, None in aliased)
    for number, parameter in enumerate(node.arguments):
        function.parameters += parameters.bind(s, node, parameter, number, number in aliased)
    is_constructor = node.kind == "CONSTRUCTOR" and not is_stateless(function.result)
    if is_constructor:
        _initializers(s, node)
    statements.statement(s, node.body)
    if is_constructor:
        statements.return_this(s)
    if is_kernel:  # only a texture has no example yet
        unused = program.textures.get("", "None")
        function.parameters = [
            x._replace(example=x.example or program.textures.get(x.name, unused))
            for x in function.parameters
        ]
    annotation = "px.Const" if is_kernel else ""
    function.parameters += [Parameter(x, annotation, y) for x, y in function.settings.items()]
    function.lines = _globals(s, function) + s.lines
    if function.result.is_number:
        function.annotation = program.type_name(function.result, node)
    if not program.is_specialized(node):
        function.free = s.generics.free()
    function.held = {text: min(kinds) for text, kinds in s.held.items() if len(kinds) == 1}
    function.globals = s.globals
    function.has_effects = s.has_effects
    function.trusts_alignment = s.trusts_alignment
    function.decorator = _decorator(s) if is_kernel else ""
