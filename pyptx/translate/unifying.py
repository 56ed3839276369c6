"""One line that means, for each of a template's instances, what that instance's own line does."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

Row = tuple[str, ...]  # an instance's arguments, in Python
_SCALAR = re.compile(r"px\.(?:[iuf]|bf)(\d+)")
_MODULES = ("px", "np", "math")
_BOTH = {"True", "False"}
_MOST_CHOICES = 3  # in a conditional expression


def condition(names: Sequence[str], rows: Sequence[Row], others: Sequence[Row]) -> str:
    """One that holds for `rows`, and for none of `others`; without those, for no other row."""
    columns = [list(dict.fromkeys(column)) for column in zip(*rows, strict=True)]
    if others:
        for name, i, column in zip(names, itertools.count(), columns, strict=False):
            if all(row[i] not in column for row in others):
                return _is_among(name, column)
    if len(list(itertools.islice(itertools.product(*columns), len(rows) + 1))) != len(set(rows)):
        return _irregular(names, rows)
    tests = []
    for i, (name, column) in enumerate(zip(names, columns, strict=True)):
        if any(row[i] not in column for row in others) if others else set(column) != _BOTH:
            tests.append(_is_among(name, column))
    return " and ".join(tests)


def _irregular(names: Sequence[str], rows: Sequence[Row]) -> str:
    """For rows that are not every mix of some values: a few groups that are, or else a list."""
    groups: dict[frozenset[Row], list[Row]] = {}
    for row in rows:
        groups.setdefault(frozenset(x[1:] for x in rows if x[0] == row[0]), []).append(row)
    if 1 < len(groups) <= _MOST_CHOICES < len(rows):
        return " or ".join(f"({condition(names, x, [])})" for x in groups.values())
    listed = "".join(f"({', '.join(row)}), " for row in rows)
    return f"({', '.join(names)}) in ({listed})"


def _is_among(name: str, choices: list[str]) -> str:
    if choices == ["True"]:
        return name
    if choices == ["False"]:
        return f"not {name}"
    if choices == ["None"]:
        return f"{name} is None"
    if len(choices) == 1:
        return f"{name} == {choices[0]}"
    return f"{name} in ({', '.join(choices)})"


class _DiffersError(Exception):
    pass


class _Piece(NamedTuple):
    line: bytes  # since `ast` counts in bytes
    node: ast.expr | ast.stmt | ast.keyword | ast.arg

    @property
    def text(self) -> str:
        return self.line[self.node.col_offset : self.node.end_col_offset].decode()

    @property
    def parts(self) -> list[_Piece]:
        found = _placed(self.node)
        return [_Piece(self.line, x) for x in sorted(found, key=lambda x: x.col_offset)]

    @property
    def frame(self) -> list[str]:
        """The text around its parts."""
        edges = [x for y in self.parts for x in (y.node.col_offset, y.node.end_col_offset)]
        edges = [self.node.col_offset, *edges, self.node.end_col_offset]
        return [self.line[a:b].decode() for a, b in zip(edges[::2], edges[1::2], strict=True)]

    @property
    def conversion(self) -> str:
        """The type, if it is a call such as `px.f32(x)`."""
        is_call = isinstance(self.node, ast.Call) and len(self.parts) == 2
        return self.parts[0].text if is_call and _SCALAR.fullmatch(self.parts[0].text) else ""


def _placed(node: ast.AST) -> list[ast.expr | ast.stmt | ast.keyword | ast.arg]:
    found = []
    for x in ast.iter_child_nodes(node):
        found += [x] if isinstance(x, ast.expr | ast.stmt | ast.keyword | ast.arg) else _placed(x)
    return found


class Unifier:
    def __init__(
        self,
        names: Sequence[str],
        held: Mapping[Row, Mapping[str, str]],
        global_names: Collection[str],
        taken: Collection[str],
    ) -> None:
        """`held` has the type of each expression of each instance."""
        self._names = names
        self._held = held
        self._global_names = global_names
        self._taken = taken
        self.aliases: dict[str, str] = {}  # the names that it has made up, by their values

    def line(self, versions: Mapping[Row, str]) -> str | None:
        """None if the versions differ in more than types, constants and conversions."""
        rows, first = list(versions), next(iter(versions.values()))
        if len(set(versions.values())) == 1:
            return first
        known = dict(self.aliases)
        try:
            pieces = [_parsed(x) for x in versions.values()]
            if len({type(x.node) for x in pieces}) > 1:
                pieces = list(map(_spelled_out, pieces))
            text = self._unified(rows, pieces)
        except (_DiffersError, SyntaxError):
            self.aliases = known
            return None
        comment = pieces[0].line[pieces[0].node.end_col_offset :].decode()
        text = re.sub(r"^if   ", "elif ", text).removesuffix(" pass")
        return text + comment

    def _unified(self, rows: Sequence[Row], pieces: Sequence[_Piece]) -> str:
        texts = [x.text for x in pieces]
        if len(set(texts)) == 1:
            return texts[0]
        if any(x.conversion for x in pieces) and isinstance(pieces[0].node, ast.expr):
            return self._converted(rows, pieces)
        if all(map(self._is_constant, pieces)):
            return self._chosen(rows, texts)
        kinds = {type(x.node) for x in pieces}
        if len(kinds) > 1 or kinds & {ast.JoinedStr}:
            raise _DiffersError
        if len({tuple(re.sub(r"[()]", "", y) for y in x.frame) for x in pieces}) > 1:
            raise _DiffersError
        parts = [self._unified(rows, x) for x in zip(*(x.parts for x in pieces), strict=True)]
        return "".join(x + y for x, y in zip(pieces[0].frame, [*parts, ""], strict=True))

    def _converted(self, rows: Sequence[Row], pieces: Sequence[_Piece]) -> str:
        """Where a version has no conversion, it gets one to the type that it has anyway."""
        types, operands = [], []
        for row, piece in zip(rows, pieces, strict=True):
            type = piece.conversion or f"px.{self._held[row].get(piece.text)}"
            if not _SCALAR.fullmatch(type):
                raise _DiffersError
            types.append(type)
            operands.append(piece.parts[1] if piece.conversion else piece)
        numbers = {x.text.removesuffix(".0") for x in operands}
        if len(numbers) == 1 and re.fullmatch(r"\d{1,2}", min(numbers)):  # as 1 and 1.0 are alike
            operands = [operands[0]] * len(operands)
        return f"{self._chosen(rows, types)}({self._unified(rows, operands)})"

    def _is_constant(self, piece: _Piece) -> bool:
        node = piece.node
        if isinstance(node, ast.Attribute):
            return isinstance(node.value, ast.Name) and node.value.id in _MODULES
        if isinstance(node, ast.UnaryOp):
            return isinstance(node.operand, ast.Constant)
        is_global = isinstance(node, ast.Name) and node.id in self._global_names
        return is_global or isinstance(node, ast.Constant)

    def _chosen(self, rows: Sequence[Row], texts: list[str]) -> str:
        if len(set(texts)) == 1:
            return texts[0]
        for name, column in zip(self._names, zip(*rows, strict=True), strict=True):
            if list(column) == texts:
                return name
            types = [_SCALAR.fullmatch(x) for x in column]
            if [x and str(int(x[1]) // 8) for x in types] == texts:
                return f"{name}.itemsize"
        is_type = _SCALAR.fullmatch(texts[0])
        texts = self._by_parameters(rows, texts) if is_type else texts
        groups = {x: [row for row, y in zip(rows, texts, strict=True) if y == x] for x in texts}
        if len(groups) > _MOST_CHOICES:
            raise _DiffersError
        *choices, last = sorted(groups, key=lambda x: len(groups[x]))
        tests = (
            f"{x} if {condition(self._names, groups[x], [y for y in rows if y not in groups[x]])}"
            for x in choices
        )
        choice = " else ".join([*tests, last])
        if not is_type:
            return f"({choice})"
        names = (f"T{i}" for i in itertools.count(2))
        used = {*self._taken, *self._global_names, *self.aliases.values()}
        return self.aliases.setdefault(choice, next(x for x in names if x not in used))

    def _by_parameters(self, rows: Sequence[Row], types: list[str]) -> list[str]:
        """With a parameter's name for its own type, wherever that leaves fewer to choose from."""
        for name, column in zip(self._names, zip(*rows, strict=True), strict=True):
            named = [name if x == y else x for x, y in zip(types, column, strict=True)]
            types = min(types, named, key=lambda x: len(set(x)))
        return types


def _spelled_out(piece: _Piece) -> _Piece:
    """`x += y` as `x = x + y`."""
    if not isinstance(node := piece.node, ast.AugAssign):
        return piece
    target, operand = piece.parts
    symbol = piece.frame[1].strip(" =(")
    plain = f"{target.text} {symbol} {operand.text}"
    is_whole = ast.dump(getattr(ast.parse(plain, mode="eval").body, "right", node)) == ast.dump(
        node.value
    )
    value = plain if is_whole else f"{target.text} {symbol} ({operand.text})"
    return _parsed(f"{target.text} = {value}")


def _parsed(line: str) -> _Piece:
    """The head of a block gets a body, and loses its comment."""
    line = re.sub(r"^elif ", "if   ", line)
    try:
        tree = ast.parse(line)
    except SyntaxError:
        line = re.sub(r":(  # .*)?$", ": pass", line, count=1)
        tree = ast.parse(line)
    if len(tree.body) != 1:
        raise _DiffersError
    return _Piece(line.encode(), tree.body[0])
