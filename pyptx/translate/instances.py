"""The instances of a file's kernel templates: those that it uses, and guesses at others."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pyptx import Error
from pyptx.translate.generics import IF_CONSTEXPR, parameters_of
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node

_FLOATS = ("float", "double", "__half", "__nv_bfloat16")
_INTEGERS = ("int", "unsigned int")
_USUAL = ("float", "double", *_INTEGERS)
# For the first, second and later numbers of a template. The small ones compile soonest.
_SIZES = ((2, 2, 2, 2), (32, 8, 8, 4), (256, 64, 16, 4), (128, 128, 16, 8), (16, 16, 16, 2))
_MOST_USED, _MOST_GUESSED = 64, 48
_MOST_MIXED = 2  # parameters; with more, all get the same type, as each mix takes time
_MOST_NEAR = 24  # guesses that fill in a launch in the text
_CONSTANT = re.compile(r"\bconst(?:expr)? [\w ]+ (\w+) *= *(\w+);")
_KEYWORDS = set("true false float double half int unsigned long short char".split())
_PROBE = "pyptx_probe_"
Place = tuple[str, int]  # of a template, which is the same after the file is parsed again
Arguments = tuple[str, ...]  # in C++
Probe = tuple[str, Literal["used", "usual", "guessed"]]  # an instance's address, and its list


@dataclass
class Instances:
    used: list[Node] = field(default_factory=list)
    usual: list[Node] = field(default_factory=list)  # kept whatever code they need
    guessed: list[Node] = field(default_factory=list)
    skipped: int = 0  # how many more the file uses


def place_of(template: Node) -> Place:
    return template.file, template.cursor.location.offset


def _split(text: str) -> Arguments:
    """At the commas that no bracket holds."""
    parts = [""]
    depth = 0
    for character in text.replace("(anonymous namespace)::", ""):
        depth += (character in "(<[") - (character in ")>]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return tuple(" ".join(x.split()) for x in parts if x.strip())


def _number(parameter: Node, number: float) -> str:
    type = parameter.cursor.type.get_canonical()
    if parameter.type.kind == "bool":
        return "true" if number else "false"
    return f"({type.spelling}){number}" if type.kind.name == "ENUM" else str(number)


def _used(source: Source, template: Node) -> list[Arguments]:
    start = f"{template.name}<"
    return [_split(x[len(start) : -1]) for x in source.used_kernels if x.startswith(start)]


def _written(source: Source, template: Node) -> list[Arguments]:
    """As the text has them. A launch that needs a missing header makes no instance."""
    pattern = rf"\b{re.escape(template.name)}\s*<((?:[^<>;{{}}#/\"']|<[^<>;{{}}#/\"']*>)+)>"
    found = []
    for file in dict.fromkeys((source.path, template.file)):
        text = source.data(file).decode().replace("\\\n", " ")
        for use in re.finditer(pattern, text):
            constants = dict(_CONSTANT.findall(text, 0, use.start()))
            if use[1].count("(") == use[1].count(")"):
                found.append(tuple(constants.get(x, x) for x in _split(use[1])))
    return list(dict.fromkeys(found))


def _stated(source: Source, template: Node) -> list[tuple[str, str]]:
    """The arguments and parameters of each explicit instantiation. clang warns of none."""
    start = rf"^\s*template\s+(?:__global__\s+)?void\s+(?:\w+::)*{re.escape(template.name)}"
    pattern = rf"{start}\s*(<[^;(){{}}]*>)?\s*\(([^;(){{}}#/]*)\)\s*;"
    texts = (source.data(x).decode() for x in dict.fromkeys((source.path, template.file)))
    return [x for text in texts for x in re.findall(pattern, text, re.M)][:_MOST_USED]


def _understood(source: Source, arguments: Arguments) -> Arguments:
    """Without those that name something of the host function, such as its own `scalar_t`."""
    names = {x.name for x in source.top} | _KEYWORDS
    return tuple(x if set(re.findall(r"\b[A-Za-z_]\w*", x)) <= names else "" for x in arguments)


def _thresholds(text: str) -> list[int]:
    """Numbers on each side of those that an `if constexpr` compares with."""
    tests = IF_CONSTEXPR.findall(text)
    numbers = dict.fromkeys(int(x) for test in tests for x in re.findall(r"\b\d{1,6}\b", test))
    return list(dict.fromkeys(y for x in numbers for y in (x, 2 * x or 1, x // 2)))


def _choices(source: Source, template: Node, known: Arguments, is_used: bool) -> list[Arguments]:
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
        numbers.append(first | guess | enums | {i: x for i, x in enumerate(known) if x})
    base = numbers[0]
    if set(base) != set(range(len(parameters))):
        return []
    flipped = {i: "true" if base[i] == "false" else "false" for i in flags}
    numbers += [base | {i: x} for i, x in flipped.items()] + [base | flipped]
    numbers += [
        base | {i: _number(parameters[i], x)}
        for x in _thresholds(source.text(template))
        for i in sizes
    ]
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


def _usual(source: Source, template: Node, first: Arguments) -> list[Arguments]:
    """`first` with each mix of the usual types and of those that the text names."""
    written = [_understood(source, x) for x in _written(source, template)]
    choices = []
    for i, parameter in enumerate(parameters_of(template)[: len(first)]):
        named = [x[i] for x in written if x[i:] and x[i]]
        is_type = parameter.kind == "TEMPLATE_TYPE_PARAMETER"
        choices.append(list(dict.fromkeys([*_USUAL, *named])) if is_type else [first[i]])
    if sum(len(x) > 1 for x in choices) > _MOST_MIXED:
        return [tuple(type if x[1:] else x[0] for x in choices) for type in _USUAL]
    return list(itertools.islice(itertools.product(*choices), _MOST_GUESSED))


def _qualified(node: Node) -> str:
    outer = node.parent
    while outer and not (outer.kind == "NAMESPACE" and outer.name.isidentifier()):
        outer = outer.parent
    return f"{_qualified(outer)}::{node.name}" if outer else node.name


def _probes(source: Source, template: Node) -> list[Probe]:
    count = len(parameters_of(template))
    used = _used(source, template)[:_MOST_USED]
    if used:
        guesses = _choices(source, template, used[0], True)
    else:
        used = _written(source, template)[:_MOST_USED]
        starts = dict.fromkeys(_understood(source, x[:count]) for x in used)
        guesses = [y for x in [*starts][:2] for y in _choices(source, template, x, False)]
        guesses = [*guesses[:_MOST_NEAR], (), *_choices(source, template, (), False)]
    first = next(filter(None, guesses), ())
    name = _qualified(template)

    def address(arguments: Arguments) -> str:
        return f"&{name}<{', '.join(arguments)}>"

    found: list[Probe] = [
        (f"(void (*)({y}))&{name}{x}", "used") for x, y in _stated(source, template)
    ]
    found += [(address(x), "used") for x in used]
    found += [(address(x), "guessed") for x in guesses[:_MOST_GUESSED]]
    found += [(address(x), "usual") for x in _usual(source, template, first)]
    return found


def _made(source: Source) -> dict[int, Node]:
    """The instance that each probe names, if there is one."""
    found = {}
    for probe in source.top:
        if probe.name.startswith(_PROBE) and probe.initializer and not probe.is_invalid:
            uses = (x.referenced for x in probe.initializer.walk() if x.kind == "DECL_REF_EXPR")
            if (instance := next(uses, None)) and instance.has("global"):
                found[int(probe.name.removeprefix(_PROBE))] = instance
    return found


def find(
    source: Source, templates: Sequence[Node], wanted: Sequence[str]
) -> dict[Place, Instances]:
    """Parses the file again. `wanted` are instances that the user names, as C++ would."""
    found = {place_of(x): Instances(skipped=len(_used(source, x)[_MOST_USED:])) for x in templates}
    probes: list[Probe] = [("&" + " ".join(x.split()), "used") for x in wanted]
    probes += [probe for x in templates for probe in _probes(source, x)]
    if probes:
        source.parse("\n".join(f"auto {_PROBE}{i} = {x};" for i, (x, _) in enumerate(probes)))
    made = _made(source)
    for i, (_, kind) in enumerate(probes):
        instance = made.get(i)
        template = instance.template if instance else None
        own = found.get(place_of(template.definition or template)) if template else None
        if not (instance and own) and i < len(wanted):
            hint = "name a kernel template and its arguments, as in --instance 'scale<float, 4>'"
            raise Error(f"`{wanted[i]}` is no instance of a kernel in {source.path}", hint)
        if instance and own:
            chosen = {"used": own.used, "usual": own.usual, "guessed": own.guessed}[kind]
            if all(instance.key != x.key for x in own.used + chosen):
                chosen.append(instance)
    return found
