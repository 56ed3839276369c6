"""Parses a file as device code, whichever of its headers are missing."""

from __future__ import annotations

import atexit
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from clang import cindex

from pyptx import Error, c_text
from pyptx.translate import headers
from pyptx.translate.syntax import BUILT_IN, Node

_EMPTY = "/pyptx/empty"  # the folder of the stand-ins for missing headers
_FLAGS = (
    "-xcuda --cuda-device-only --cuda-gpu-arch=sm_80 -nocudainc -nocudalib -nostdinc -std=c++17 "
    "--target=x86_64-linux-gnu -ferror-limit=0 -fno-spell-checking -Wno-everything "
    "-Wdeprecated-declarations -Wno-register -Wno-c++11-narrowing "
    "-Xclang -fnative-half-type -Xclang -fnative-half-arguments-and-returns "
    f"-Xclang -fno-recovery-ast-type -include {BUILT_IN}all.h -I{BUILT_IN}cuda -idirafter {_EMPTY}"
)
_KEEP_GOING = 0x200
_LEXEMES = re.compile(c_text.LEXEME.encode(), c_text.LEXEME_FLAGS)
_KERNEL_USE = re.compile(r"'(.*)' is deprecated: kernel")
_NOT_FOUND = re.compile(r"'(.*)' file not found")


@atexit.register
def _stop_freeing() -> None:
    """The binding's objects would outlive its library, and complain."""
    for cls in (cindex.Index, cindex.TranslationUnit, cindex.Diagnostic):
        cls.__del__ = lambda self: None


@cache
def _index() -> cindex.Index:
    """It must outlive every file that it has parsed."""
    return cindex.Index.create()


class Comment(NamedTuple):
    start: int
    end: int
    lines: list[str]


def _read(path: str) -> bytes:
    """As UTF-8, which is all that clang reads."""
    try:
        data = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}", "name a CUDA C++ file") from None
    return c_text.decode(data, path).encode()


def _comment_lines(text: str) -> list[str]:
    if text.startswith("/*"):
        inside = text[2:-2].strip("*!")
        lines = [re.sub(r"^\s*\*+(?= |$)", "", x) for x in inside.splitlines()]
    else:
        inside = re.sub(r"^//+!?<?", "", text)
        lines = inside.splitlines()
    lines = ["".join(c for c in x.expandtabs(4).strip() if c.isprintable()) for x in lines]
    return "\n".join(lines).strip("\n").split("\n") if re.search(r"\w", inside) else []


class Source:
    def __init__(self, path: str, options: Sequence[str] = ()) -> None:
        self.path = f"./{path}" if path.startswith("-") else path
        self._options = options
        self.missing_headers: list[str] = []
        self._data = {self.path: _read(path) + b"\n\n"}
        self._data |= {BUILT_IN + name: data for name, data in headers.built_in().items()}
        self._words: dict[tuple[str, tuple[int, int]], Counter[str]] = {}
        self._code: dict[str, bytes] = {}
        self._comments: dict[str, list[Comment]] = {}
        self.parse()

    def parse(self, extra: str = "") -> None:
        """`extra` is code to read after the file's own."""
        self.first_extra_line = self._data[self.path].count(b"\n") + 1
        self._run_clang(extra)
        while self._supply_headers():
            self._run_clang(extra)
        self._require_included()
        for name in ("macros", "macro_uses", "kernel_marks"):
            vars(self).pop(name, None)

    def _run_clang(self, extra: str) -> None:
        files = self._data | {self.path: self._data[self.path] + extra.encode()}
        files |= {f"{_EMPTY}/{name}": b"" for name in self.missing_headers}
        flags = cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD | _KEEP_GOING
        try:
            self._unit = _index().parse(
                self.path, [*_FLAGS.split(), *self._options], list(files.items()), flags
            )
            self.top = [x for x in _flattened(Node(self._unit.cursor)) if not x.is_builtin]
            self.includes = [x for x in self.top if x.kind == "INCLUSION_DIRECTIVE"]
            self._headers = [x.included_file for x in self.includes]
        except cindex.TranslationUnitLoadError:
            raise Error(f"clang cannot parse {self.path}", "check -D and -I") from None
        except UnicodeError:
            raise Error(f"a path or an option for {self.path} is not UTF-8", "rename it") from None
        diagnostics = list(self._unit.diagnostics)
        self.errors = [x for x in diagnostics if x.severity >= x.Error]
        uses = (_KERNEL_USE.fullmatch(x.spelling) for x in diagnostics)
        self.used_kernels = list(dict.fromkeys(x[1] for x in uses if x))  # such as "scale<int, 4>"

    def _supply_headers(self) -> bool:
        """Decode the headers that clang found, and make up the rest. Whether it must run again."""
        has_changed = False
        for header in self._headers:
            if header and header not in self._data and not header.startswith(_EMPTY):
                self._data[header] = _read(header)
                has_changed |= self._data[header] != Path(header).read_bytes()
        if has_changed:  # which headers are wanted may depend on one that clang could not read
            return True
        for error in self.errors:
            absent = _NOT_FOUND.fullmatch(error.spelling)
            if absent and absent[1] not in self.missing_headers:
                self.missing_headers.append(absent[1])
                has_changed = True
        return has_changed

    def _require_included(self) -> None:
        """After an error in an `#include`, clang goes on without the header."""
        for error in self.errors:
            if not error.location.file or "file not found" in error.spelling:
                continue
            file, line = str(error.location.file), error.location.line
            data = self.data(file)
            start = data.rfind(b"\n", 0, error.location.offset) + 1
            if re.match(rb"[ \t]*#\s*include", data[start : start + 100]):
                raise Error(f"{file}:{line}: {error.spelling}", "correct this #include")

    def data(self, file: str) -> bytes:
        if file not in self._data:  # a header that is also known by another path
            self._data[file] = _read(file)
        return self._data[file]

    def text(self, node: Node) -> str:
        return self.data(node.file)[slice(*node.span)].decode()

    def comments(self, file: str) -> list[Comment]:
        if file not in self._comments:
            found = (x for x in _LEXEMES.finditer(self.data(file)) if x[1])
            self._comments[file] = [
                Comment(*x.span(), _comment_lines(x[1].decode())) for x in found
            ]
        return self._comments[file]

    @cached_property
    def macros(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.top:
            if node.kind == "MACRO_DEFINITION":
                found.setdefault(node.name, []).append(node)
        return found

    @cached_property
    def macro_uses(self) -> dict[tuple[str, int], Node]:
        return {(x.file, x.span[0]): x for x in self.top if x.kind == "MACRO_INSTANTIATION"}

    @cached_property
    def kernel_marks(self) -> set[str]:
        """`__global__`, and the macros that have it."""
        found = {"__global__"}
        macros = [x for each in self.macros.values() for x in each]
        while new := {x.name for x in macros if not found.isdisjoint(self.words(x))} - found:
            found |= new
        return found

    def code(self, file: str) -> bytes:
        """With spaces in place of its comments and strings."""
        if file not in self._code:
            self._code[file] = _LEXEMES.sub(lambda x: b" " * len(x[0]), self.data(file))
        return self._code[file]

    def words(self, node: Node) -> Counter[str]:
        """How often its text has each name, outside comments and strings."""
        key = node.file, node.span
        if key not in self._words:
            code = self.code(node.file)[slice(*node.span)]
            self._words[key] = Counter(re.findall(r"\w+", code.decode()))
        return self._words[key]

    @property
    def missed_headers(self) -> list[str]:
        """All but the standard ones. In quotes, even such a name may be a file of the user's."""
        quoted = {x.name for x in self.includes if not self.text(x).endswith(">")}
        return [x for x in self.missing_headers if x in quoted or not headers.is_standard(x)]


def _flattened(scope: Node) -> list[Node]:
    is_open = ("NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL")
    return [y for x in scope.children for y in (_flattened(x) if x.kind in is_open else [x])]
