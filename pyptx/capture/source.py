"""Finds the source of a loaded function, and proves that it is that function's source.

Text is accepted only if compiling it gives the function's own code object, so a file edited
after import can never change what a kernel means. To have the old text at hand in that case,
the user's modules are read whenever a kernel is defined.
"""

from __future__ import annotations
import __future__

import ast
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import time
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple, cast

from pyptx.capture.origins import STANDARD_LIBRARY
from pyptx.errors import CompileError, Span

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_LARGEST_SNAPSHOT = 1 << 20
FUTURE_FLAGS = __future__.annotations.compiler_flag
_IMPORT_TIME = time.time()

_snapshots: dict[str, dict[tuple[int, int], str]] = {}  # each version seen of each file
_modules_seen: set[str] = set()


class Definition(NamedTuple):
    node: FunctionNode
    file: str
    lines: list[str]
    outer_variables: frozenset[str]  # of the functions around it, whether or not it captures them

    def span(self, node: ast.AST, caller: Span | None = None) -> Span:
        number: int = getattr(node, "lineno", self.node.lineno)
        text = self.lines[number - 1]
        start = getattr(node, "col_offset", 0)
        on_one_line = getattr(node, "end_lineno", None) == number
        stop = getattr(node, "end_col_offset", 0) if on_one_line else len(text.encode())
        if not text.isascii():  # `ast` counts UTF-8 bytes
            start, stop = (len(text.encode()[:n].decode(errors="ignore")) for n in (start, stop))
        return Span(self.file, number, start, stop, text, caller)


def remember_sources(function: FunctionType) -> None:
    """Keep today's text of the function's file, and of the user's other modules."""
    _snapshot(function.__code__.co_filename)
    if len(sys.modules) == len(_modules_seen):
        return
    modules = sys.modules.copy()
    for name in modules.keys() - _modules_seen:
        is_plain = type(modules[name]) is type(sys)  # a lazy module would load if touched
        path = vars(modules[name]).get("__file__") if is_plain else None
        if isinstance(path, str) and path.endswith(".py") and not name.startswith("pyptx."):
            if not path.startswith(STANDARD_LIBRARY) and "-packages" not in path:
                _snapshot(path, _LARGEST_SNAPSHOT)
    _modules_seen.clear()
    _modules_seen.update(modules)


def add_text(path: str, text: str) -> None:
    """Offer text that came from another process. Like any other, it is checked before use."""
    _snapshots.setdefault(path, {})[-1, hash(text)] = text


def _snapshot(path: str, limit: int = sys.maxsize) -> None:
    try:
        status = os.stat(path)
        version = (status.st_mtime_ns, status.st_size)
        if version not in _snapshots.get(path, ()) and 0 < status.st_size <= limit:
            with open(path, "rb") as file:
                _snapshots.setdefault(path, {})[version] = importlib.util.decode_source(file.read())
    except (OSError, ValueError, SyntaxError):
        pass  # not a readable Python file: `_texts` has other places to look


def _texts(function: FunctionType) -> Iterator[str]:
    path = function.__code__.co_filename
    if path not in _snapshots:
        _snapshot(path)
    known = list(_snapshots.get(path, {}).values())
    yield from reversed(known)
    _snapshot(path)
    yield from list(_snapshots.get(path, {}).values())[len(known) :]
    if lines := linecache.getlines(path, function.__globals__):
        yield "".join(line if line.endswith("\n") else line + "\n" for line in lines)
    interactive = getattr(linecache, "_getlines_from_code", None)  # later 3.13 releases
    if interactive and (lines := interactive(function.__code__)):
        yield "".join(lines)
    if path == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) >= len(sys.argv):
        import textwrap

        command = sys.orig_argv[-len(sys.argv)]
        yield command
        yield textwrap.dedent(command.partition("c")[2] if command.startswith("-") else command)


def text_of(function: FunctionType) -> str:
    """The lines that the function most likely came from. Nothing is parsed or checked."""
    code = function.__code__
    last = max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno)
    return "\n".join(_lines(next(_texts(function), ""))[code.co_firstlineno - 1 : last])


@lru_cache(maxsize=64)
def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


class _Parsed:
    def __init__(self, text: str, flags: int) -> None:
        self._flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.tree = ast.parse(text)
        self.codes = self.compile(self.tree.body)

    def compile(self, statements: list[ast.stmt]) -> list[CodeType]:
        module = ast.Module(statements, [])
        codes = [compile(module, "<source>", "exec", self._flags, dont_inherit=True)]
        for code in codes:
            codes += [const for const in code.co_consts if isinstance(const, CodeType)]
        return codes

    def around(self, code: CodeType) -> frozenset[str]:
        """The variables of the functions that enclose `code`."""
        outer = [x for x in self.codes if code.co_qualname.startswith(f"{x.co_qualname}.<locals>.")]
        return frozenset(name for x in outer for name in (*x.co_varnames, *x.co_cellvars))


@lru_cache(maxsize=64)
def _parse(text: str, flags: int) -> _Parsed | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python gave them when it first read this text
        try:
            return _Parsed(text, flags)
        except (SyntaxError, ValueError):
            return None


def _first_line(node: ast.AST) -> int:
    return min(getattr(n, "lineno", 0) for n in (node, *getattr(node, "decorator_list", ())))


def _candidates(node: ast.AST, code: CodeType) -> Iterator[FunctionNode]:
    line = code.co_firstlineno
    for child in ast.iter_child_nodes(node):
        if _first_line(child) <= line <= (getattr(child, "end_lineno", None) or line):
            if isinstance(child, FunctionNode) and _first_line(child) == line:
                if getattr(child, "name", "<lambda>") == code.co_name:
                    yield child
            yield from _candidates(child, code)


def _covers(node: FunctionNode, code: CodeType) -> bool:
    """Whether this is the lambda that `code` came from, of several on a line."""
    body = node.body
    assert isinstance(body, ast.expr)
    extent = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    places = [
        ((line or 0, column or 0), (end_line or 0, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
    if not places:  # Python 3.12 gives no position to a constant that is returned
        return _compiles_to(cast(ast.Lambda, node), code)
    return all(extent[0] <= a and b <= extent[1] for a, b in places)


def _compiles_to(node: ast.Lambda, code: CodeType) -> bool:
    constants = compile(ast.Expression(node), "<source>", "eval").co_consts
    own = [x for x in constants if isinstance(x, CodeType)][-1]  # its defaults come first
    return own.replace(co_flags=code.co_flags, co_linetable=code.co_linetable) == code


def _was_instrumented(function: FunctionType) -> bool:
    """Whether an import hook (pytest's, say) rewrote the code of a file that is unchanged."""
    loader = function.__globals__.get("__loader__")
    if loader is None or type(loader) is importlib.machinery.SourceFileLoader:
        return False
    path = function.__code__.co_filename
    versions = list(_snapshots.get(path, ()))
    try:
        untouched = os.stat(path).st_ctime < _IMPORT_TIME
    except OSError:
        untouched = False
    return len(versions) == 1 and (untouched or "@pytest_ar" in function.__globals__)


_definitions: dict[tuple[CodeType, str], Definition] = {}


def find_definition(function: FunctionType) -> Definition:
    code = function.__code__
    key = (code, code.co_filename)
    if key not in _definitions:
        _definitions[key] = _search(function)
    return _definitions[key]


def _search(function: FunctionType) -> Definition:
    code, found_text = function.__code__, False
    for text in _texts(function):
        found_text = True
        if (parsed := _parse(text, code.co_flags & FUTURE_FLAGS)) is None:
            continue
        nodes = list(_candidates(parsed.tree, code))
        if len(nodes) > 1:
            nodes = [node for node in nodes if _covers(node, code)][-1:]
        if not nodes:
            continue
        # Notebooks compile statement by statement, which changes how imported names are called.
        alone = [s for s in parsed.tree.body if _first_line(s) <= code.co_firstlineno][-1:]
        if code in parsed.codes or code in parsed.compile(alone) or _was_instrumented(function):
            return Definition(nodes[0], code.co_filename, _lines(text), parsed.around(code))
    name, path = function.__qualname__, code.co_filename
    if found_text and not path.startswith("<"):
        raise CompileError(
            f"{path} has changed since `{name}` was loaded from it",
            "reload the module with importlib.reload, or restart Python",
        )
    raise CompileError(
        f"the source of `{name}` (from {path}) is not available",
        "define it in a file, a notebook, IPython or Python 3.13's REPL; "
        "write generated code to a file and import that",
    )
