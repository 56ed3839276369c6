"""Translates a kernel, or the instances of a template that are worth keeping, and tries it out."""

from __future__ import annotations

import runpy
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, get_args, get_origin

import numpy as np

import pyptx as px
from pyptx.translate import merging, writing
from pyptx.translate.generics import HOLE
from pyptx.translate.instances import Instances
from pyptx.translate.program import Function, Program
from pyptx.translate.syntax import Node, Refusal

# The lines that a guess may add, beside one in twenty, if the file uses no instance and if it does.
_SPARE_LINES = {False: 20, True: 1}


class Kept(NamedTuple):
    """Of a template."""

    functions: list[Function]
    notes: list[str]
    refusals: list[str]  # of instances that the file uses


def _try_out(program: Program, instances: Sequence[Function]) -> None:
    """Raises a Refusal unless pyptx compiles the first."""
    first = instances[0]
    text = writing.module(program, instances)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "translated.py")
        path.write_text(text, "utf-8")
        try:
            namespace = runpy.run_path(str(path)) | {"np": np}
            examples = [eval(x.example, namespace) for x in first.parameters]
            examples = [
                x if y.name in first.settings else _example(x)
                for x, y in zip(examples, first.parameters, strict=True)
            ]
            cooperative = "px.sync_grid()" in text
            namespace[first.name].compile(*examples, arch="sm_90", cooperative=cooperative)
        except px.Error as error:
            raise Refusal(first.node, _compile_error(error, text)) from None


def _example(type: object) -> object:
    """`compile` takes types for numbers, but a struct that holds a tuple must be spelt out."""
    if get_origin(type) is tuple:
        return tuple(map(_example, get_args(type)))
    if callable(type) and hasattr(type, "_fields"):
        return type(*map(_example, type.__annotations__.values()))
    return type


def _compile_error(error: px.Error, text: str) -> str:
    lines = str(error).splitlines()
    code = next((x.strip() for x in lines[1:2] if x.strip() in text), "the result")
    return f"pyptx cannot compile `{code}`: {error.message}"


def plain(program: Program, node: Node) -> list[Function]:
    found = [program.function(node, node)]
    _try_out(program, found)
    return found


def _row(function: Function, names: Sequence[str]) -> list[str | None]:
    return [function.name, *map(function.settings.get, names)]


def _types(instance: Node) -> list[object]:
    return [instance.template_type(i) for i in range(instance.cursor.get_num_template_arguments())]


def _with_guesses(
    program: Program, kept: list[Function], guesses: Sequence[Node], is_used: bool
) -> list[Function]:
    """Adds those that fill a hole, or that need almost no code of their own."""
    if not guesses:
        return kept
    text = writing.functions(program, kept)
    spare = text.count("\n") // 20 + _SPARE_LINES[is_used]
    rejected = []
    for instance in guesses:
        is_known = _types(instance) in [_types(x.node) for x in kept]
        names = merging.fixed(kept)
        has_flags = any(kept[0].settings[x] in ("True", "False") for x in names)
        if _types(instance) in rejected or (is_known and not has_flags and not HOLE.search(text)):
            continue
        try:
            guess = program.function(instance, instance)
            longer = writing.functions(program, [*kept, guess])
        except Refusal:
            continue
        is_covered = _row(guess, names) in [_row(x, names) for x in kept]
        is_same_kernel = guess.name == kept[0].name and merging.fixed([*kept, guess]) == names
        is_short = longer.count("\n") <= text.count("\n") + spare
        if is_same_kernel and (is_covered or is_short):
            kept, text = [*kept, guess], longer
        elif not is_known:
            rejected.append(_types(instance))
    return kept


def _with_usual_types(
    program: Program, kept: list[Function], usual: Sequence[Node]
) -> list[Function]:
    """A kernel that branches only on types of numbers accepts every mix of the usual ones."""
    names = merging.fixed(kept)
    if not all(x.settings[name].startswith("px.") for x in kept for name in names):
        return kept
    for instance in usual:
        if _types(instance) in [_types(x.node) for x in kept]:
            continue
        try:
            more = [*kept, program.function(instance, instance)]
            if more[-1].name == kept[0].name and merging.fixed(more) == names:
                writing.require_compatible(program, kept, more[-1:])
                kept = more
        except Refusal:
            continue
    return kept


def generic(
    program: Program, node: Node, instances: Instances, report: Callable[[str], None]
) -> Kept:
    program.faults.require_sound(node)
    kept: list[Function] = []
    refusals: list[Refusal] = []
    tried = []
    for number, instance in enumerate(instances.used or instances.guessed, 1):
        if instances.used[1:]:
            report(f"{node.name}, instance {number} of {len(instances.used)}")
        try:
            found = program.function(instance, node)
            numbers = [x for x in found.settings.values() if x.isdecimal()]
            if numbers and numbers in tried:
                continue
            # Compiling takes longest, so what the file uses is tried out only once, at the end.
            if not instances.used:
                tried.append(numbers)
                _try_out(program, [found])
            kept.append(found)
        except Refusal as refusal:
            refusals.append(refusal)
        if kept and not instances.used:
            break
    if not kept and instances.used:
        raise refusals[0]
    if not kept:
        advice = "the file uses no instance of this template, so name one with --instance"
        raise Refusal(node, f"{advice}; for a guess, {refusals[0]}" if refusals else advice)
    notes, left_out = [], []
    if instances.used and refusals:
        count = f"{len(refusals)} of {len(instances.used)} instances of `{node.name}`"
        left_out.append(f"{refusals[0]} (so {count} are left out)")
    if instances.skipped:
        count = f"{instances.skipped} more instances of `{node.name}`"
        notes.append(f"The file uses {count}: name those that you need with --instance.")
    if len({x.name for x in kept}) == 1:
        kept = _with_guesses(program, kept, instances.guessed, bool(instances.used))
        kept = _with_usual_types(program, kept, instances.usual)
    for name in dict.fromkeys(x.name for x in kept if instances.used or kept[1:]):
        _try_out(program, sorted(kept, key=lambda x: x.name != name))
    guessed = [x for x in merging.fixed(kept) if kept[0].settings[x].isdecimal()]
    if guessed and not instances.used:
        values = ", ".join(f"{x} = {kept[0].settings[x]}" for x in guessed)
        notes.append(f"`{node.name}` was translated for {values}: name others with --instance.")
    return Kept(kept, notes, left_out)
