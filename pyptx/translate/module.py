"""Translates a file's kernels, and keeps those that pyptx compiles."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pyptx.translate import finding, functions, instances, kernels, writing
from pyptx.translate.program import Function, Program
from pyptx.translate.source import Source
from pyptx.translate.syntax import Refusal


class Translation(NamedTuple):
    text: str
    kernels: list[str]
    refusals: list[str]  # each with its kernel, file, line and reason
    notes: list[str]


def _notes(source: Source, lost: Collection[str]) -> list[str]:
    hosts = [x for x in finding.host_functions(source) if x not in lost]
    notes = []
    if hosts:
        notes.append(f"Host code was skipped: {', '.join(dict.fromkeys(hosts))}.")
    if missing := ", ".join(source.missed_headers):
        notes.append(f"These headers were not found, and were taken as empty: {missing}.")
    return notes


def _text(program: Program, done: Sequence[Function], remarks: Sequence[str]) -> str:
    source = program.source
    first_code = min((x.span[0] for x in source.top if x.file == source.path), default=0)
    code = writing.module(program, done)
    opening = [
        f"# {line}".rstrip()
        for x in source.comments(source.path)
        if x.end <= first_code and not (x.lines and f"# {x.lines[0]}\n" in code)
        for line in x.lines
    ]
    comments = ["".join(filter(str.isprintable, f"# {line}")) for line in remarks]
    name = re.sub(r'["\\]|[^ -~]', "_", Path(source.path).name)
    # It comes first, since Python takes "coding: x" in an opening comment for an encoding.
    docstring = f'"""The kernels of {name}, translated by `pyptx translate`."""'
    return writing.formatted("\n".join([docstring, "", *opening, "", *comments, "", code]))


def translate(
    path: str,
    options: Sequence[str] = (),
    wanted: Sequence[str] = (),
    report: Callable[[int, int, str], None] = lambda *_: None,
) -> Translation:
    """`options` are clang's -D and -I, and `wanted` names instances of templates.

    `report` hears of each kernel and instance as it is begun: the kernel's number from 1, the
    count of kernels, and a name.
    """
    source = Source(path, options)
    generic = [x for x in finding.kernels(source) if x.kind == "FUNCTION_TEMPLATE"]
    known = instances.find(source, generic, wanted)
    program = Program(source, functions.translate)
    done: list[Function] = []
    lost = list(finding.lost_kernels(source, program.faults))
    refusals = [f"{refusal} (so `{name}` is left out)" for name, refusal in lost]
    notes = _notes(source, [name for name, _ in lost])
    nodes = finding.kernels(source)
    for number, node in enumerate(nodes, 1):
        begin = partial(report, number, len(nodes))
        begin(node.name)
        try:
            if node.kind == "FUNCTION_TEMPLATE":
                kept = kernels.generic(program, node, known[instances.place_of(node)], begin)
                found = kept.functions
                notes += kept.notes
                refusals += kept.refusals
            else:
                program.faults.require_sound(node)
                found = kernels.plain(program, node)
            writing.require_compatible(program, done, found)
            done += found
        except (Refusal, RecursionError) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(node, "it nests too deeply")
            refusals.append(f"{refusal} (so `{node.name}` is left out)")
    if with_asm := dict.fromkeys(x.name for x in done if _has_asm(x)):
        notes.append(f"These have inline PTX, and so run only on CUDA: {', '.join(with_asm)}.")
    names = list(dict.fromkeys(x.name for x in done))
    return Translation(_text(program, done, notes + refusals), names, refusals, notes)


def _has_asm(kernel: Function) -> bool:
    return any("px.asm(" in line for x in kernel.reached() for line in x.lines)
