"""Translates a file's kernels, keeps those that pyptx compiles, and writes the module."""

from __future__ import annotations

import ast
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyptx as px
from pyptx.translate import functions, headers, helpers, templates
from pyptx.translate.program import Function, Program
from pyptx.translate.scope import indented
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node, Refusal

_IMPORTS = {
    "math": "import math",
    "NamedTuple": "from typing import NamedTuple\n",
    "np": "import numpy as np",
    "px": "import pyptx as px",
}
_HELPERS = {re.findall(r"\w+", x)[1]: x.strip() for x in helpers.SOURCE.split("\n\n\n")}


class Translation(NamedTuple):
    text: str
    kernels: list[str]
    refusals: list[str]  # each with its kernel, file, line and reason
    notes: list[str]


def _comments_above(source: Source, node: Node) -> list[str]:
    if node.is_builtin:
        return []
    data = source.data(node.file)
    lines: list[str] = []
    start = data.rfind(b"\n", 0, node.span[0]) + 1
    for comment in reversed(source.comments(node.file)):
        is_alone = not data[data.rfind(b"\n", 0, comment.start) + 1 : comment.start].strip()
        if (
            comment.end <= start
            and is_alone
            and re.fullmatch(rb"[ \t\r]*\n?[ \t]*", data[comment.end : start])
        ):
            start = comment.start
            lines = [f"# {x}".rstrip() for x in comment.lines] + lines
    return lines


def _comment_beside(source: Source, node: Node) -> str:
    if node.is_builtin:
        return ""
    data = source.data(node.file)
    for comment in source.comments(node.file):
        if comment.start >= node.span[1] and re.fullmatch(
            rb"[ \t;,]*", data[node.span[1] : comment.start]
        ):
            return f"  # {' '.join(comment.lines)}" if comment.lines else ""
    return ""


def _definition(program: Program, node: Node, lines: list[str]) -> str:
    source = program.source
    if lines[0].startswith("class "):
        fields = node.fields
        lines = [
            lines[0],
            *(x + _comment_beside(source, y) for x, y in zip(lines[1:], fields, strict=True)),
        ]
        return "\n".join(["", "", *_comments_above(source, node), *lines, "", ""])
    return "\n".join([*_comments_above(source, node), *lines]) + _comment_beside(source, node)


def _function(source: Source, instances: Sequence[Function]) -> str:
    first = instances[0]
    node = first.node.template if first.settings and first.node.template else first.node
    head = f"def {first.name}({', '.join(first.parameters)}){first.annotation}:"
    notes = [
        f"# {x.name}: {text.removeprefix('  # ')}"
        for x in first.node.arguments
        if (text := _comment_beside(source, x))
    ]
    body = [line.rstrip() for line in indented(notes + templates.merged(instances))]
    decorators = [first.decorator] if first.decorator else []
    return "\n".join(["", "", *_comments_above(source, node), *decorators, head, *body])


def _words(code: str) -> set[str]:
    return {x.id for x in ast.walk(ast.parse(code)) if isinstance(x, ast.Name)}


def _module(program: Program, kernels: Sequence[Function]) -> str:
    families: dict[str, list[Function]] = {}

    def visit(function: Function, path: tuple[Function, ...]) -> None:
        if all(x is not function for x in (*path, *families.get(function.name, ()))):
            for callee in function.callees:
                visit(callee, (*path, function))
            families.setdefault(function.name, []).append(function)

    for kernel in kernels:
        visit(kernel, ())
    code = "\n".join(_function(program.source, each) for each in families.values())
    constants: dict[str, str] = {}
    structs: dict[str, str] = {}
    for name, (node, lines) in program.definitions.items():
        group = structs if lines[0].startswith("class ") else constants
        group[name] = _definition(program, node, lines)
    available = constants | structs
    available |= {name: f"\n\n{x}" for name, x in _HELPERS.items()}
    used: set[str] = set()
    pending = [code]
    while pending:
        new = _words(pending.pop()) - used
        used |= new
        pending += [available[name] for name in new & available.keys()]
    imports = [line for name, line in _IMPORTS.items() if name in used | {"px"}]
    return "\n".join(
        [*imports, "", *(x for name, x in available.items() if name in used), code, ""]
    )


def _try_out(program: Program, instances: Sequence[Function]) -> None:
    """Raises a Refusal unless pyptx compiles the kernel."""
    first = instances[0]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "translated.py")
        path.write_text(_module(program, instances), "utf-8")
        try:
            namespace = runpy.run_path(str(path))
            types: list[Any] = [eval(text, namespace) for text in first.examples]
            cooperative = "px.sync_grid()" in path.read_text("utf-8")
            namespace[first.name].compile(*types, arch="sm_90", cooperative=cooperative)
        except px.Error as error:
            raise Refusal(first.node, f"pyptx cannot compile the result: {error.message}") from None


def _kernel(program: Program, node: Node, instances: list[Node] | None) -> list[Function]:
    program.source.require_sound(node)
    found, refusals = [], []
    for instance in [node] if instances is None else instances:
        try:
            found.append(program.function(instance, node))
        except Refusal as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[0] if refusals else Refusal(node, "no instance of this template compiles")
    _try_out(program, found)
    return found


def _formatted(code: str) -> str:
    """Only fixes that keep the meaning, NaNs included, are made. Other lints get a `noqa`."""
    fixes = "check --fix --unsafe-fixes --exit-zero --select I,SIM102,SIM103,SIM202,SIM210"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "translated.py")
        path.write_bytes(code.encode())
        for step in (fixes, "format", "check --add-noqa", "format"):
            command = [sys.executable, "-m", "ruff", *step.split(), "--isolated", path.name]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if result.returncode:
                raise px.Error(f"ruff failed: {result.stderr}", "install pyptx-jit[translate]")
        return path.read_text("utf-8")


def _is_kernel(source: Source, node: Node) -> bool:
    """clang drops the attribute and the body of some declarations that have an error."""
    if node.kind not in ("FUNCTION_DECL", "FUNCTION_TEMPLATE"):
        return False
    is_defined = node.body or source.data(node.file)[node.span[1] :].lstrip().startswith(b"{")
    return bool(is_defined) and (node.has("global") or "__global__" in source.words(node))


def translate(path: str, options: Sequence[str] = ()) -> Translation:
    """`options` are clang's -D and -I."""
    source = Source(path, options)
    generic = [x for x in source.top if x.kind == "FUNCTION_TEMPLATE" and _is_kernel(source, x)]
    instances = templates.instantiate(source, generic)
    program = Program(source, functions.translate)
    done: list[Function] = []
    refusals = []
    for node in (x for x in source.top if _is_kernel(source, x)):
        try:
            found = _kernel(
                program,
                node,
                instances.get((node.file, node.line)) if node.kind == "FUNCTION_TEMPLATE" else None,
            )
            _module(program, done + found)  # which merges the templates that they share
            done += found
        except Refusal as refusal:
            refusals.append(f"{refusal} (so `{node.name}` is left out)")
        except RecursionError:
            refusals.append(
                f"{Refusal(node, 'it nests too deeply')} (so `{node.name}` is left out)"
            )
    hosts = [
        x.name
        for x in source.top
        if x.kind == "FUNCTION_DECL"
        and x.body
        and x.file == source.path
        and not (x.has("device") or _is_kernel(source, x))
    ]
    notes = []
    if hosts:
        notes.append(f"Host code was skipped: {', '.join(dict.fromkeys(hosts))}.")
    if missing := headers.missed(source):
        notes.append(
            f"These headers were not found, and were taken as empty: {', '.join(missing)}."
        )
    opening = source.comments(source.path)
    if source.top:
        first_code = min((x.span[0] for x in source.top if x.file == source.path), default=0)
        opening = [x for x in opening if x.end <= first_code]
    code = _module(program, done)
    head = [
        f"# {line}".rstrip()
        for x in opening
        if not (x.lines and f"# {x.lines[0]}\n" in code)
        for line in x.lines
    ]
    remarks = ["".join(filter(str.isprintable, f"# {line}")) for line in (*notes, *refusals)]
    name = re.sub(r'["\\]|[^ -~]', "_", Path(path).name)
    text = "\n".join(
        [
            # It comes first, since Python takes "coding: x" in an opening comment for an encoding.
            f'"""The kernels of {name}, translated by `pyptx translate`."""',
            "",
            *head,
            "",
            *remarks,
            "",
            code,
        ]
    )
    return Translation(_formatted(text), list(dict.fromkeys(x.name for x in done)), refusals, notes)
