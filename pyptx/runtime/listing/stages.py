"""Compiles a kernel again with line numbers, and reads them back from each stage's text."""

from __future__ import annotations

import re
from typing import Any

from pyptx.errors import Error
from pyptx.frontend import entry
from pyptx.ir import ops
from pyptx.ir.nodes import Module
from pyptx.ir.text import to_lines
from pyptx.nvptx import architectures, tools
from pyptx.nvptx.compiler import Ptx, compile_ptx
from pyptx.nvptx.line_info import recorded_path
from pyptx.runtime import locks, store
from pyptx.runtime.devices.base import Compiler
from pyptx.runtime.listing.render import Listing, Place, label

Lines = list[tuple[str, Place]]
Files = dict[str, str]  # the path of each source file, by the name that the code records
_STAGES = {"cuda": ("ptx", "ir", "llvm", "sass"), "cpu": ("ir", "llvm"), "webgpu": ("wgsl", "ir")}
_USUAL_BLOCK = 256
_PLACES_SHOWN = 4
_SUSPECTS = {
    r"\.f64\b": "64-bit float arithmetic, though no argument is f64; `int / int` and an integer "
    "times a Python float are f64, so convert with px.f32",
    r"\b(ld|st)\.local\b": "local memory, which is slow; index px.local arrays only by constants",
    r"\b(div|rem)\.[su]64\b": "64-bit integer division, which is slow; use px.u32 or px.assume",
}


def _source_files(module: Module) -> Files:
    paths = {op.span.file for op in module.walk() if op.span}
    return {recorded_path(path): path for path in paths}


def _place(files: Files, recorded: str, line: str) -> Place:
    return files.get(recorded, recorded), int(line)


def _llvm_lines(text: str, files: Files) -> Lines:
    nodes = dict(re.findall(r"^(!\d+) = (.*)$", text, re.MULTILINE))

    def place(node: str) -> Place:
        if not (found := re.search(r"line: ([1-9]\d*).*?scope: (!\d+)", nodes.get(node, ""))):
            return None
        file = re.search(r"file: (!\d+)", nodes[found[2]])
        return _place(files, nodes[file[1]].split('"')[1], found[1]) if file else None

    lines: Lines = []
    for line in text.splitlines():
        if line and not line.startswith(("!", ";", "attributes", "source_filename")):
            node = re.search(r",? !dbg (!\d+)", line)
            lines.append((line.replace(node[0], ""), place(node[1])) if node else (line, None))
    return lines


def _ptx_lines(text: str, files: Files) -> Lines:
    numbered = dict(re.findall(r'^\s*\.file\s+(\d+) "(.*)"', text, re.MULTILINE))
    lines: Lines = []
    place: Place = None
    for line in text.partition("\t.section\t.debug")[0].splitlines():
        if found := re.match(r"\s*\.loc\s+(\d+) (\d+)", line):
            place = _place(files, numbered[found[1]], found[2]) if int(found[2]) else place
        elif not re.match(r"\s*($|//|\.file|\$L__(tmp|func))", line):
            lines.append((re.sub(r"\s*//.*", "", line).expandtabs(4), place))
    return lines


def _sass_lines(text: str, files: Files) -> Lines:
    lines: Lines = []
    place: Place = None
    for line in text.splitlines():
        if found := re.match(r'\s*//## File "(.*?)", line (\d+)', line):
            place = _place(files, found[1], found[2])
        elif found := re.match(r"\s*/\*[0-9a-f]+\*/\s+(?!NOP|\s)(.*?)\s*;", line):
            lines.append((f"    {found[1]}", place))
        elif re.fullmatch(r"\.L_\w+:", line):
            lines.append((line, place))
    return lines


def _warnings(ptx: Lines, has_doubles: bool) -> list[str]:
    found = []
    for pattern, text in list(_SUSPECTS.items())[has_doubles:]:
        places = {place: None for line, place in ptx if place and re.search(pattern, line)}
        if places:
            more = ", ..." * (len(places) > _PLACES_SHOWN)
            found.append(f"{', '.join(map(label, list(places)[:_PLACES_SHOWN]))}{more}: {text}")
    return found


def _costs(module: Module, ptx: Ptx, shared: int) -> tuple[tools.Assembly | None, list[str]]:
    if not tools.find("ptxas"):
        return None, [f"for registers and spills: {tools.INSTALL_HINT}"]
    needs_linking = any(op.spec is ops.LAUNCH or "code" in op.attrs for op in module.walk())
    built = tools.assemble(ptx.text, ptx.arch, "-lineinfo", *["-c"] * needs_linking)
    block = module.options.max_threads or _USUAL_BLOCK
    share = architectures.occupancy(ptx.arch, block, built.registers, shared)
    return built, [
        f"{built.registers} registers, {built.stack_bytes} bytes of stack, "
        f"{built.spill_bytes} bytes of spills",
        f"occupancy {share:.0%} with blocks of {block} threads",
    ]


def listing(request: Any, compiler: Compiler, stage: str | None) -> Listing:
    (roots, signature, options), target = request, compiler.target
    stages = _STAGES[target.kind]
    if (stage := stage or stages[0]) not in stages:
        raise Error(f"there is no {stage!r} for {target.arch}", f"use one of {', '.join(stages)}")
    with locks.compiling, entry.room_to_compile():
        result = entry.translate(roots, signature, options, target)
        lines: Lines = [(text, span and span[:2]) for text, span in to_lines(result.module)]
        shared = result.shared_bytes + result.dynamic_shared_bytes
        summary = [f"{roots[0].__name__} for {target.arch}: {shared} bytes of shared memory"]
        if target.kind == "webgpu":
            text = compiler.compile(result.module, result.dependencies, True).texts["wgsl"]
            shader: Lines = [(line, None) for line in text.splitlines()]
            return Listing(stage, lines if stage == "ir" else shader, summary, [])
        if target.kind == "cpu":
            from pyptx.cpu.compiler import compile_kernel

            if stage == "llvm":
                lines = _llvm_lines(compile_kernel(result.module, True).llvm, {})
            return Listing(stage, lines, summary, [])
        files = _source_files(result.module)
        ptx = compile_ptx(result.module, target.arch, None, store.memo, True, True)
    has_doubles = re.search(r"px\.(f64|c128)(?!, weak=True)", repr(signature)) is not None
    built, costs = _costs(result.module, ptx, shared)
    warnings = _warnings(_ptx_lines(ptx.text, files), has_doubles) + (built.notes if built else [])
    if built and built.spill_bytes:
        warnings.append("registers spill; hold fewer values at once, or relax the launch bounds")
    if stage == "sass":
        cubin = (built or tools.assemble(ptx.text, ptx.arch)).cubin
        lines = _sass_lines(tools.disassemble(cubin), files)
    elif stage != "ir":
        lines = _llvm_lines(ptx.llvm, files) if stage == "llvm" else _ptx_lines(ptx.text, files)
    return Listing(stage, lines, summary + costs, warnings)
