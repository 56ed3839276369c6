"""One Python function for all the instances of a template. It branches only where they differ."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyptx.translate.generics import HOLE
from pyptx.translate.program import Function
from pyptx.translate.scope import indented
from pyptx.translate.syntax import Refusal
from pyptx.translate.unifying import Row, Unifier, condition


class _Clause(NamedTuple):
    head: str
    body: tuple[_Statement, ...]


_Statement = tuple[_Clause, ...]  # a line, or a block with its `elif` and `else`
_Body = tuple[_Statement, ...]


class Merged(NamedTuple):
    head: str
    lines: list[str]


def _parsed(lines: Sequence[str]) -> _Body:
    starts = [i for i, x in enumerate(lines) if not x.startswith(" ")]
    found: list[_Statement] = []
    for start, end in itertools.pairwise([*starts, len(lines)]):
        clause = _Clause(lines[start], _parsed([x[4:] for x in lines[start + 1 : end]]))
        if clause.head.startswith(("elif ", "else:")):
            found[-1] += (clause,)
        else:
            found.append((clause,))
    return tuple(found)


def _lines(body: _Body) -> list[str]:
    clauses = (clause for statement in body for clause in statement)
    return [y for x in clauses for y in (x.head, *(f"    {z}" for z in _lines(x.body)))]


def _hole(body: _Body) -> re.Match[str] | None:
    return HOLE.fullmatch(body[0][0].head) if body else None


def _is_remark(statement: _Statement) -> bool:
    return statement[0].head[:1] in ("", "#")


def _chained(statement: _Statement, length: int) -> _Statement:
    """With its `elif`s from that clause on inside an `else`, where a hole may stand for them."""
    if len(statement) <= length:
        return statement
    first, *rest = statement[length - 1 :]
    inner = (_Clause(first.head.removeprefix("el"), first.body), *rest)
    return (*statement[: length - 1], _Clause("else:", (inner,)))


def _same_length(statements: Sequence[_Statement]) -> list[_Statement]:
    length = min(map(len, statements))
    return [_chained(x, length) if length > 1 else x for x in statements]


def _completed(a: _Body, b: _Body) -> _Body | None:
    """Each one's holes filled from the other. None if they differ in anything else."""
    if _hole(a) or _hole(b):
        return b if _hole(a) else a
    others = [x for x in b if not _is_remark(x)]
    found = []
    for statement in a:
        if not _is_remark(statement):
            if not others:
                return None
            own, other = _same_length([statement, others.pop(0)])
            if [_code(x.head) for x in own] != [_code(x.head) for x in other]:
                return None
            bodies = [_completed(x.body, y.body) for x, y in zip(own, other, strict=True)]
            if None in bodies:
                return None
            statement = tuple(_Clause(x.head, y or ()) for x, y in zip(own, bodies, strict=True))
        found.append(_flat(statement))
    return None if others else tuple(found)


def _code(line: str) -> str:
    return line if '"' in line else line.partition("  # ")[0]


def _flat(statement: _Statement) -> _Statement:
    last = statement[-1]
    if last.head == "else:" and len(last.body) == 1 and last.body[0][0].head.startswith("if "):
        first, *rest = last.body[0]
        return (*statement[:-1], _Clause(f"el{first.head}", first.body), *rest)
    return statement


def _shape(statement: _Statement) -> str:
    """Roughly the same for the versions of one statement."""
    return re.sub(r"px\.\w+\d|[\d.()]", "", _code(statement[0].head))


def _columns(bodies: Sequence[_Body]) -> Iterator[list[_Body]]:
    """Cuts the bodies into pieces that correspond."""
    shapes = [list(map(_shape, x)) for x in bodies]
    matches = []
    for other in shapes:
        blocks = difflib.SequenceMatcher(None, shapes[0], other, False).get_matching_blocks()
        matches.append({i + k: j + k for i, j, size in blocks for k in range(size)})
    common = sorted(set.intersection(*map(set, matches)))
    starts = [0] * len(bodies)
    for ends in [*([x[i] for x in matches] for i in common), list(map(len, bodies))]:
        gaps = [x[start:end] for x, start, end in zip(bodies, starts, ends, strict=True)]
        if len(set(map(len, gaps))) == 1:
            for k in range(len(gaps[0])):
                yield [x[k : k + 1] for x in gaps]
        else:
            yield gaps
        yield [x[end : end + 1] for x, end in zip(bodies, ends, strict=True)]
        starts = [end + 1 for end in ends]


class _Merger:
    def __init__(self, names: Sequence[str], unifier: Unifier) -> None:
        self._names = names
        self._unifier = unifier

    def body(self, versions: Mapping[Row, _Body]) -> _Body:
        reached = {row: x for row, x in versions.items() if not self._is_unreached(x)}
        versions = reached or versions
        rows, bodies = list(versions), list(versions.values())
        if len(set(bodies)) == 1:
            return bodies[0]
        found: list[_Statement] = []
        differing: list[_Body] = [()] * len(rows)
        for column in _columns(bodies):
            common = column[0] if all(_is_remark(y) for x in column for y in x) else None
            if common is None and all(len(x) == 1 for x in column):
                common = self._statement(rows, [x[0] for x in column])
            if common is None:
                differing = [x + y for x, y in zip(differing, column, strict=True)]
            elif common:
                found += [*self._branches(rows, differing), *common]
                differing = [()] * len(rows)
        return (*found, *self._branches(rows, differing))

    def _is_unreached(self, body: _Body) -> bool:
        """A hole is, if its test depends only on what is fixed for each row."""
        hole = _hole(body)
        return bool(hole and set(hole[1].split(", ")) <= {*self._names, ""})

    def _statement(self, rows: Sequence[Row], versions: Sequence[_Statement]) -> _Body | None:
        versions = _same_length(versions)
        is_match = versions[0][0].head.startswith("match ")
        if len(set(map(len, versions))) > 1 or (is_match and len(set(versions)) > 1):
            return None
        clauses = [dict(zip(rows, x, strict=True)) for x in zip(*versions, strict=True)]
        heads = [self._unifier.line({row: x.head for row, x in y.items()}) for y in clauses]
        if None in heads:
            return None
        bodies = [self.body({row: x.body for row, x in y.items()}) for y in clauses]
        return (_flat(tuple(_Clause(x or "", y) for x, y in zip(heads, bodies, strict=True))),)

    def _branches(self, rows: Sequence[Row], bodies: Sequence[_Body]) -> _Body:
        groups: dict[_Body, list[Row]] = {}
        for row, body in zip(rows, bodies, strict=True):
            groups.setdefault(body, []).append(row)
        clauses = []
        for i, (body, own) in enumerate(sorted(groups.items(), key=lambda x: not x[0])):
            test = condition(self._names, own, [x for x in rows if x not in own])
            head = "else:" if i == len(groups) - 1 else f"{'elif' if i else 'if'} {test}:"
            if body:
                clauses.append(_Clause(head, _parsed([x[4:] for x in indented(_lines(body))])))
        return (tuple(clauses),) if clauses else ()


def _signature(instances: Sequence[Function]) -> tuple[str, list[list[str]]]:
    """No annotation can name a template's parameter, so each body converts what differs."""
    first = instances[0]
    bodies = [x.lines for x in instances]
    texts = []
    for versions in reversed(list(zip(*(x.parameters for x in instances), strict=True))):
        name, annotation, _ = versions[0]
        if len({x.annotation for x in versions}) > 1:
            annotation = "px.Array" if annotation.startswith("px.Array") else ""
            for i, x in enumerate(versions):
                if re.fullmatch(r"px\.\w+", x.annotation):
                    bodies[i] = [f"{name} = {x.annotation}({name})", *bodies[i]]
        texts.append(f"{name}: {annotation}" if annotation else name)
    result = f" -> {first.annotation}" if first.annotation else ""
    if len({x.annotation for x in instances}) > 1:
        result = ""
        bodies = [_converting(x, y.annotation) for x, y in zip(bodies, instances, strict=True)]
    return f"def {first.name}({', '.join(reversed(texts))}){result}:", bodies


def _converting(lines: list[str], type: str) -> list[str]:
    """Each `return` converts, but for those of nested functions."""
    found = []
    nested = None
    for line in lines:
        code = line.lstrip()
        if nested is None or not line.startswith(nested):
            nested = " " * (len(line) - len(code) + 1) if code.startswith("def ") else None
            if type:
                line = re.sub(r"^( *return )(.*?)(  # .*)?$", rf"\1{type}(\2)\3", line)
        found.append(line)
    return found


def _by_row(
    instances: Sequence[Function], bodies: Sequence[_Body], names: Sequence[str]
) -> dict[Row, _Body] | None:
    found: dict[Row, _Body] = {}
    for instance, body in zip(instances, bodies, strict=True):
        row = tuple(instance.settings[name] for name in names)
        if (completed := _completed(found.get(row, body), body)) is None:
            return None
        found[row] = completed
    return found


def fixed(instances: Sequence[Function]) -> list[str]:
    """The settings that must have one of the values that were translated."""
    return [x for x in instances[0].settings if not all(x in y.free for y in instances)]


def _guards(
    instances: Sequence[Function], names: Sequence[str], rows: Sequence[Row], code: str
) -> list[str]:
    """Types need none in a helper, as its caller was translated for just these."""
    first = instances[0]
    lines = []
    has_numbers = any(re.fullmatch(r"-?\d+|True|False", x) for x in rows[0])
    if (first.decorator or has_numbers) and names and (test := condition(names, rows, [])):
        lines.append(f'assert px.static({test}), "translate again with an --instance for these"')
    sizes = [x for x, y in first.settings.items() if x not in names and y.isdecimal()]
    sizes = [x for x in sizes if not all(x in y.signed for y in instances)]
    if sizes := [x for x in sizes if re.search(rf"\b{x}\b", code)]:
        least = sizes[0] if len(sizes) == 1 else f"min({', '.join(sizes)})"
        lines.append(f'assert px.static({least} >= 0), "translate again with an --instance"')
    return lines


def merged(instances: Sequence[Function], global_names: Collection[str]) -> Merged:
    first = instances[0]
    head, texts = _signature(instances)
    if not first.settings:
        return Merged(head, first.lines)
    bodies = list(map(_parsed, texts))
    names = fixed(instances)
    if (versions := _by_row(instances, bodies, names)) is None:
        names = list(first.settings)
    if (versions := versions or _by_row(instances, bodies, names)) is None:
        raise Refusal(first.node, "two of this template's instances differ only for C++")
    held = {tuple(x.settings[name] for name in names): x.held for x in reversed(instances)}
    code = "\n".join(line for x in texts for line in x)
    unifier = Unifier(names, held, global_names, set(re.findall(r"\w+", head + code)))
    lines = _lines(_Merger(names, unifier).body(versions))
    words = set(re.findall(r"\w+", "\n".join(lines)))
    aliases = [f"{name} = {x}" for x, name in unifier.aliases.items() if name in words]
    return Merged(head, [*_guards(instances, names, list(versions), code), *aliases, *lines])
