"""The instances of a file's kernel templates: those that it uses, and guesses at others."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pyptx import Error
from pyptx.translate.generics import parameters_of
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node

_FLOATS = ("float", "double", "__half", "__nv_bfloat16")
_INTEGERS = ("int", "unsigned int")
# For the first, second and later numbers of a template. Tiles mostly come before their parts.
_SIZES = (
    (32, 8, 8, 4),
    (256, 64, 16, 4),
    (128, 128, 16, 8),
    (16, 16, 16, 2),
    (4, 4, 4, 4),
    (1,) * 4,
)
_MOST_USED, _MOST_GUESSED = 64, 48
_PROBE = "pyptx_probe_"
Place = tuple[str, int]  # of a template, which is the same after the file is parsed again
Arguments = tuple[str, ...]  # in C++


@dataclass
class Instances:
    used: list[Node] = field(default_factory=list)
    guessed: list[Node] = field(default_factory=list)


def place_of(template: Node) -> Place:
    return template.file, template.cursor.location.offset


def _mentions(source: Source, names: set[str]) -> Iterator[Node]:
    """Of those functions, in code that is compiled: so also in the host's own templates."""
    callers = set(names)
    kinds = ("MACRO_DEFINITION", "FUNCTION_TEMPLATE", "CLASS_TEMPLATE")
    templates = [x for x in source.top if x.kind in kinds]
    while new := {x.name for x in templates if callers & source.words(x).keys()} - callers:
        callers |= new
    pending = [x for x in source.top if x.kind not in kinds and not x.kind.startswith("MACRO")]
    pending = [x for x in reversed(pending) if callers & source.words(x).keys()]
    seen = set()
    while pending:
        for node in pending.pop().walk():
            target = node.referenced if node.kind in ("DECL_REF_EXPR", "CALL_EXPR") else None
            if node.kind == "DECL_REF_EXPR" and _name(node) in names:
                yield node
            elif target and target.template and target.key not in seen and not target.is_builtin:
                seen.add(target.key)
                if target.definition and not target.has("global"):
                    pending.append(target.definition)


def _name(mention: Node) -> str:
    unresolved = (x.name for x in mention.children if x.kind == "OVERLOADED_DECL_REF")
    return next(unresolved, mention.name)


def _arguments(instance: Node, template: Node) -> Arguments | None:
    found = []
    for i, parameter in enumerate(parameters_of(template)):
        kind = instance.template_argument_kind(i)
        if kind == "Type":
            found.append(instance.cursor.get_template_argument_type(i).get_canonical().spelling)
        elif kind == "Integral":
            found.append(_number(parameter, instance.cursor.get_template_argument_value(i)))
        else:
            return None
    return tuple(found)


def _number(parameter: Node, number: float) -> str:
    type = parameter.cursor.type.get_canonical()
    if parameter.type.kind == "bool":
        return "true" if number else "false"
    return f"({type.spelling}){number}" if type.kind.name == "ENUM" else str(number)


def _written(source: Source, template: Node, mentions: Sequence[Node]) -> list[Arguments]:
    """As the text has them. A launch that needs a missing header makes no instance."""
    constants = {
        source.text(x): str(x.constant)
        for mention in mentions
        for x in mention.operands
        if isinstance(x.constant, int)
    }
    texts = (source.data(x).decode() for x in {source.path, template.file})
    pattern = rf"\b{re.escape(template.name)}\s*<((?:[^<>;{{}}#]|<[^<>;{{}}#]*>)+)>"
    lists = (x.replace("\\\n", " ") for text in texts for x in re.findall(pattern, text))
    lists = (x for x in lists if x.count("(") == x.count(")") and not re.search("/[/*]|[\"']", x))
    found = (tuple(" ".join(y.split()) for y in x.split(",")) for x in lists)
    return list(dict.fromkeys(tuple(constants.get(y, y) for y in x) for x in found))


def _thresholds(template: Node) -> list[int]:
    """Numbers on each side of those that an `if constexpr` compares with."""
    tests = re.findall(r"if constexpr (.*)", template.printed)
    numbers = dict.fromkeys(int(x) for test in tests for x in re.findall(r"\b\d{1,6}\b", test))
    return list(dict.fromkeys(y for x in numbers for y in (x, 2 * x or 1, x // 2)))


def _choices(template: Node, known: Arguments, is_used: bool) -> list[Arguments]:
    """Values for all the parameters. Each differs from the first in types, or in numbers."""
    parameters = parameters_of(template)
    types = [i for i, x in enumerate(parameters) if x.kind == "TEMPLATE_TYPE_PARAMETER"]
    flags = [i for i, x in enumerate(parameters) if x.type.kind == "bool"]
    sizes = [i for i, x in enumerate(parameters) if x.type.is_integer and i not in flags]
    first = dict.fromkeys(types, "float") | dict.fromkeys(flags, "true")
    numbers = []
    for row in _SIZES:
        guess = {i: _number(parameters[i], row[min(k, len(row) - 1)]) for k, i in enumerate(sizes)}
        enums = {i: _number(parameters[i], 0) for i in sizes if guess[i].startswith("(")}
        numbers.append(first | guess | enums | dict(enumerate(known)))
    base = numbers[0]
    if set(base) != set(range(len(parameters))):
        return []
    flipped = {i: "true" if base[i] == "false" else "false" for i in flags}
    numbers += [base | {i: x} for i, x in flipped.items()] + [base | flipped]
    numbers += [base | {i: _number(parameters[i], x)} for x in _thresholds(template) for i in sizes]
    spellings = {"__fp16": "__half", "half": "__half", "__bf16": "__nv_bfloat16"}
    own = {i: spellings.get(base[i], base[i]) for i in types}
    families = [_FLOATS, _INTEGERS] if is_used else [_FLOATS + _INTEGERS]
    changes: list[dict[int, str]] = [{}]
    for family in families:
        alike = [i for i in types if own[i] in family]
        changes += [dict.fromkeys(alike, x) for x in family]
        if len(alike) > 1 and not is_used:  # as for values and their indices
            changes += [{i: x} for x in ("int", "long") for i in alike]
    found = ((x | y) for x, y in itertools.product(numbers, changes))
    return list(dict.fromkeys(tuple(x[i] for i in sorted(x)) for x in found))


def _qualified(node: Node) -> str:
    outer = node.parent
    while outer and not (outer.kind == "NAMESPACE" and outer.name.isidentifier()):
        outer = outer.parent
    return f"{_qualified(outer)}::{node.name}" if outer else node.name


def _instance(mention: Node) -> Node | None:
    target = mention.referenced
    return target if target and target.kind == "FUNCTION_DECL" and target.template else None


def _probes(source: Source, template: Node, mentions: Sequence[Node]) -> list[tuple[str, bool]]:
    """Names of instances, each with whether the file has it."""
    used = [_arguments(x, template) for y in mentions if (x := _instance(y))]
    written = _written(source, template, mentions)
    count = len(parameters_of(template))
    complete = [x for x in used if x]
    guesses = _choices(template, complete[0], True) if complete else []
    if not used:
        starts = [x[:i] for x in written[:2] for i in range(min(len(x), count), 0, -1)]
        guesses = [y for x in starts for y in _choices(template, x, False)[:2]]
        guesses += _choices(template, (), False)
    lists = [(x, True) for x in written] + [(x, False) for x in guesses[:_MOST_GUESSED]]
    name = _qualified(template)
    return [(f"{name}<{', '.join(x)}>", is_used) for x, is_used in lists] + [(f"{name}<>", False)]


def find(
    source: Source, templates: Sequence[Node], wanted: Sequence[str]
) -> dict[Place, Instances]:
    """Parses the file again. `wanted` are instances that the user names, as C++ would."""
    found = {place_of(x): Instances() for x in templates}
    names = {x.name for x in templates}
    mentions = list(_mentions(source, names)) if names else []
    probes = [(" ".join(x.split()), True) for x in wanted]
    for template in templates:
        probes += _probes(source, template, [x for x in mentions if _name(x) == template.name])
    if not probes:
        return found
    source.parse("\n".join(f"auto {_PROBE}{i} = &{x};" for i, (x, _) in enumerate(probes)))
    made = [
        (-1, instance)
        for x in _mentions(source, names)
        if (x.file != source.path or x.line < source.first_extra_line)
        and (instance := _instance(x))
    ]
    made += [
        (int(x.name.removeprefix(_PROBE)), instance)
        for x in source.top
        if x.name.startswith(_PROBE) and x.initializer and not x.is_invalid
        for y in x.initializer.walk()
        if y.kind == "DECL_REF_EXPR" and (instance := _instance(y)) and instance.has("global")
    ]
    for i, text in enumerate(wanted):
        if i not in dict(made):
            hint = "name a kernel template and its arguments, as in --instance 'scale<float, 4>'"
            raise Error(f"`{text}` is no instance of a kernel in {source.path}", hint)
    for number, instance in sorted(made, key=lambda x: (not 0 <= x[0] < len(wanted), x[0])):
        own = (
            found.get(place_of(instance.template.definition or instance.template))
            if instance.template
            else None
        )
        if own and all(instance.key != x.key for x in own.used + own.guessed):
            if number >= 0 and not probes[number][1]:
                own.guessed.append(instance)
            elif len(own.used) < _MOST_USED + len(wanted):
                own.used.append(instance)
    return found
