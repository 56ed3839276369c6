"""The text of a module: its kernels, and all that they use."""

from __future__ import annotations

import ast
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyptx as px
from pyptx.translate import helpers, merging
from pyptx.translate.program import Function, Program
from pyptx.translate.scope import indented
from pyptx.translate.source import Source
from pyptx.translate.syntax import Node

_IMPORTS = {
    "math": "import math",
    "NamedTuple": "from typing import NamedTuple\n",
    "np": "import numpy as np",
    "px": "import pyptx as px",
}
_HELPERS = {re.findall(r"\w+", x)[1]: x.strip() for x in helpers.SOURCE.split("\n\n\n")}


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
    if not lines[0].startswith("class "):
        return "\n".join([*_comments_above(source, node), *lines]) + _comment_beside(source, node)
    comments = (_comment_beside(source, x.node or node) for x in program.fields(node.type, node))
    fields = (x + y for x, y in zip(lines[1:], comments, strict=True))
    return "\n".join(["", "", *_comments_above(source, node), lines[0], *fields, "", ""])


def _function(program: Program, instances: Sequence[Function]) -> str:
    source = program.source
    first = instances[0]
    head, lines = merging.merged(instances, program.global_names)
    notes = [
        f"# {x.name}: {text.removeprefix('  # ')}"
        for x in first.node.arguments
        if (text := _comment_beside(source, x))
    ]
    body = [line.rstrip() for line in indented(notes + lines)]
    decorators = [first.decorator] if first.decorator else []
    return "\n".join(
        ["", "", *_comments_above(source, first.node.pattern), *decorators, head, *body]
    )


def families(kernels: Sequence[Function]) -> dict[str, list[Function]]:
    """The instances of each function, which comes after those that it calls."""
    found: dict[str, list[Function]] = {}
    seen: set[int] = set()
    for function in (x for kernel in kernels for x in kernel.reached(seen)):
        found.setdefault(function.name, []).append(function)
    return found


def require_compatible(program: Program, old: Sequence[Function], new: Sequence[Function]) -> None:
    """Raises a Refusal unless the instances of the templates that they share can be merged."""
    before = families(old)
    for name, each in families([*old, *new]).items():
        if len(each) > len(before.get(name, each)):
            merging.merged(each, program.global_names)


def functions(program: Program, kernels: Sequence[Function]) -> str:
    return "\n".join(_function(program, each) for each in families(kernels).values())


def _words(code: str) -> set[str]:
    return {x.id for x in ast.walk(ast.parse(code)) if isinstance(x, ast.Name)}


def module(program: Program, kernels: Sequence[Function]) -> str:
    code = functions(program, kernels)
    definitions = program.definitions
    order = sorted(definitions, key=lambda name: definitions[name][1][0].startswith("class "))
    texts: dict[str, str] = {}
    used: set[str] = set()
    # A launch needs the types of a kernel's arguments, even if no annotation names them.
    examples = (x.example for each in kernels for x in each.parameters)
    pending = [code, *(x for x in examples if not x.startswith("px.Texture"))]
    while pending:
        for name in _words(pending.pop()) - used:
            used.add(name)
            if name in definitions:
                texts[name] = _definition(program, *definitions[name])
            elif name in _HELPERS:
                texts[name] = f"\n\n{_HELPERS[name]}"
            pending.append(texts.get(name, ""))
    imports = [line for name, line in _IMPORTS.items() if name in used | {"px"}]
    return "\n".join(
        [*imports, "", *(texts[x] for x in (*order, *_HELPERS) if x in texts), code, ""]
    )


def formatted(code: str) -> str:
    """Only fixes that keep the meaning, NaNs included, are made. Other lints get a `noqa`."""
    fixes = "check --fix --unsafe-fixes --exit-zero --select I,SIM102,SIM103,SIM202,SIM210,UP034"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "translated.py")
        path.write_bytes(code.encode())
        for step in (fixes, "format", "check --add-noqa", "format"):
            command = [sys.executable, "-m", "ruff", *step.split(), "--isolated", path.name]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if result.returncode:
                raise px.Error(f"ruff failed: {result.stderr}", "install pyptx-jit[translate]")
        return path.read_text("utf-8")
