"""Templates. clang types only their instances, so several are translated and compared."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from pyptx.translate.program import Function
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node, Refusal

_USUAL_TYPES = ("float", "double", "int", "unsigned")
_USUAL_NUMBERS = ("32", "8")
_MAX_INSTANCES = 48
_PROBE = "pyptx_probe_"


def _candidates(source: Source, template: Node) -> list[str]:
    """The usual arguments, and those that the file names."""
    text = source.data(source.path).decode()
    named = [x.split(",") for x in re.findall(rf"\b{template.name}\s*<([^<>;()]+)>", text)]
    choices = []
    parameters = (x for x in template.children if x.kind.endswith("_PARAMETER"))
    for i, parameter in enumerate(parameters):
        own = [" ".join(x[i].split()) for x in named if len(x) > i]
        if parameter.kind == "TEMPLATE_TYPE_PARAMETER":
            choices.append(list(dict.fromkeys([*_USUAL_TYPES, *own])))
        elif parameter.type.kind == "bool":
            choices.append(["true", "false"])
        else:
            known = [x for x in own if x.isdecimal() or x in source.macros]
            choices.append(list(dict.fromkeys([*known[:1], *_USUAL_NUMBERS])))
    return [", ".join(x) for x in itertools.islice(itertools.product(*choices), _MAX_INSTANCES)]


def _qualified(node: Node) -> str:
    outer = node.parent
    while outer and outer.kind != "NAMESPACE" and outer.parent:
        outer = outer.parent
    is_named = outer and outer.kind == "NAMESPACE" and outer.name
    return f"{_qualified(outer)}::{node.name}" if outer and is_named else node.name


def instantiate(source: Source, templates: Sequence[Node]) -> dict[tuple[str, int], list[Node]]:
    """Parses the file again. Gives the instances that compile, by their template's position."""
    probes = [(x, args) for x in templates for args in _candidates(source, x)]
    lines = (f"auto {_PROBE}{i} = &{_qualified(x)}<{args}>;" for i, (x, args) in enumerate(probes))
    found: dict[tuple[str, int], list[Node]] = {(x.file, x.line): [] for x in templates}
    owners = [(x.file, x.line) for x, _ in probes]
    if probes:
        source.parse("\n".join(lines))
    for node in source.top:
        if node.name.startswith(_PROBE) and node.initializer and not node.is_invalid:
            instance = next(
                (x.referenced for x in node.initializer.walk() if x.kind == "DECL_REF_EXPR"), None
            )
            siblings = found[owners[int(node.name.removeprefix(_PROBE))]]
            if instance and all(instance.key != x.key for x in siblings):
                siblings.append(instance)
    return found


def _test(
    names: Sequence[str], rows: Sequence[tuple[str, ...]], others: Sequence[tuple[str, ...]]
) -> str:
    """A condition that holds for `rows`, and for none of `others`."""
    columns = [list(dict.fromkeys(column)) for column in zip(*rows, strict=True)]
    is_product = len(list(itertools.product(*columns))) == len(set(rows))
    if not is_product:
        listed = "".join(f"({', '.join(row)}), " for row in rows)
        return f"({', '.join(names)}) in ({listed})"
    tests = []
    for i, (name, column) in enumerate(zip(names, columns, strict=True)):
        if others:
            is_needed = any(row[i] not in column for row in others)
        else:
            is_needed = set(column) != {"True", "False"}
        if is_needed:
            tests.append(_is_among(name, column))
    return " and ".join(tests)


def _is_among(name: str, choices: list[str]) -> str:
    if choices == ["True"]:
        return name
    if choices == ["False"]:
        return f"not {name}"
    if len(choices) == 1:
        return f"{name} == {choices[0]}"
    return f"{name} in ({', '.join(choices)})"


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" "))]


def _can_merge(versions: Sequence[str]) -> bool:
    """Whether these versions of one line are equal, or could be the arms of an `if`."""
    if len(set(versions)) == 1:
        return True
    opens_a_block = any(x.partition("  # ")[0].endswith(":") for x in versions)
    return len(set(map(_indent, versions))) == 1 and not opens_a_block


def merged(instances: Sequence[Function]) -> list[str]:
    """One body that is right for each instance's types, and for any integers."""
    first = instances[0]
    names = [name for name, x in first.settings.items() if not x.lstrip("-").isdecimal()]
    bodies: dict[tuple[str, ...], list[str]] = {}
    for each in instances:
        row = tuple(each.settings[name] for name in names)
        if bodies.setdefault(row, each.lines) != each.lines or each.parameters != first.parameters:
            raise Refusal(
                first.node,
                "the template's code depends on its arguments in a way that is not supported",
            )
    lines = []
    if first.decorator and names and (test := _test(names, list(bodies), [])):
        lines.append(f'assert px.static({test}), "it was not translated for these types"')
    texts = list(bodies.values())
    is_aligned = len(set(map(len, texts))) == 1 and all(map(_can_merge, zip(*texts, strict=True)))
    parts: list[list[tuple[str, ...]]]  # for each part of the body, every instance's lines
    if is_aligned:
        parts = [[(line,) for line in column] for column in zip(*texts, strict=True)]
    else:
        parts = [list(map(tuple, texts))]
    for versions in parts:
        groups: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for row, version in zip(bodies, versions, strict=True):
            groups.setdefault(version, []).append(row)
        if len(groups) == 1:
            lines += versions[0]
            continue
        indent = _indent(versions[0][0]) if is_aligned else ""
        for i, (version, rows) in enumerate(groups.items()):
            test = _test(names, rows, [x for x in bodies if x not in rows])
            if i == len(groups) - 1:
                lines.append(f"{indent}else:")
            else:
                lines.append(f"{indent}{'elif' if i else 'if'} {test}:")
            lines += [f"    {line}" for line in version or ["pass"]]
    return lines
