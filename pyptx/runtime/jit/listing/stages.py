"""Compiles a kernel again with line numbers, and reads them back from each stage's text."""

from __future__ import annotations

import re
from dataclasses import replace

from pyptx import compiler
from pyptx.abi import architectures
from pyptx.compiler import Job, Program
from pyptx.driver import tools
from pyptx.errors import Error
from pyptx.runtime.jit.listing.render import Listing, Place, label
from pyptx.runtime.support import locks, store

Lines = list[tuple[str, Place]]
Files = dict[str, str]  # the path of each source file, by the name that the code records
_STAGES = {"cuda": ("ptx", "ir", "llvm", "sass"), "cpu": ("ir", "llvm"), "webgpu": ("wgsl", "ir")}
_USUAL_BLOCK = 256
_PLACES_SHOWN = 4
_DOUBLES = r"\.f64\b"
_SUSPECTS = {
    _DOUBLES: "64-bit float arithmetic, though no argument is f64; `int / int` and an integer "
    "times a Python float are f64, so convert with px.f32",
    r"\b(ld|st)\.local\b": "local memory, which is slow; index px.local arrays only by constants",
    r"\b(div|rem)\.[su]64\b": "64-bit integer division, which is slow; use px.u32 or px.assume",
}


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
    for pattern, text in _SUSPECTS.items():
        if has_doubles and pattern == _DOUBLES:
            continue
        places = {place: None for line, place in ptx if place and re.search(pattern, line)}
        if places:
            more = ", ..." if len(places) > _PLACES_SHOWN else ""
            found.append(f"{', '.join(map(label, list(places)[:_PLACES_SHOWN]))}{more}: {text}")
    return found


def _costs(job: Job, program: Program) -> tuple[tools.Assembly | None, list[str]]:
    if not tools.find("ptxas"):
        return None, [f"for registers and spills: {tools.INSTALL_HINT}"]
    ptx, arch = program.binary.texts["ptx"], program.binary.details["arch"]
    flags = ["-lineinfo", "-c"] if program.links else ["-lineinfo"]
    built = tools.assemble(ptx, arch, *flags)
    block = job.options.max_threads or _USUAL_BLOCK
    share = architectures.occupancy(arch, block, built.registers, _shared_bytes(program))
    return built, [
        f"{built.registers} registers, {built.stack_bytes} bytes of stack, "
        f"{built.spill_bytes} bytes of spills",
        f"occupancy {share:.0%} with blocks of {block} threads",
    ]


def _shared_bytes(program: Program) -> int:
    return program.binary.shared_bytes + program.binary.dynamic_shared_bytes


def _chosen_stage(job: Job, stage: str | None, after: str | None) -> str:
    stages = _STAGES[job.target.kind]
    if after is not None and after not in (passes := compiler.pass_names()):
        raise Error(f"there is no pass {after!r}", f"use one of {', '.join(passes)}")
    if after is not None and stage not in (None, "ir"):
        raise Error(f"the passes work on the IR, and not on {stage!r}", "leave out the stage")
    if (stage := "ir" if after else stage or stages[0]) not in stages:
        hint = f"use one of {', '.join(stages)}"
        raise Error(f"there is no {stage!r} for {job.target.arch}", hint)
    return stage


def listing(job: Job, stage: str | None, after: str | None = None) -> Listing:
    stage = _chosen_stage(job, stage, after)
    machine = job.machine._replace(driver_version=None, line_info=True)  # as ptxas can read it
    job = replace(job, machine=machine, with_texts=True, listed_pass=after)
    with locks.compiling:
        program = compiler.compile(job, store.memo)
    texts, files = program.binary.texts, dict(program.source_files)
    name, shared = job.roots[0].__name__, _shared_bytes(program)
    summary = [f"{name} for {job.target.arch}: {shared} bytes of shared memory"]
    built, warnings = None, []
    if job.target.has_ptx:
        built, costs = _costs(job, program)
        summary += costs
        warnings = _warnings(_ptx_lines(texts["ptx"], files), _takes_doubles(job))
    if built:
        warnings += built.notes
    if built and built.spill_bytes:
        warnings.append("registers spill; hold fewer values at once, or relax the launch bounds")

    lines: Lines
    if stage == "ir":
        lines = [(text, span and span[:2]) for text, span in program.ir_lines]
    elif stage == "llvm":
        lines = _llvm_lines(texts["llvm"], files)
    elif stage == "ptx":
        lines = _ptx_lines(texts["ptx"], files)
    elif stage == "sass":
        built = built or tools.assemble(texts["ptx"], program.binary.details["arch"])
        lines = _sass_lines(tools.disassemble(built.cubin), files)
    else:
        lines = [(line, None) for line in texts[stage].splitlines()]
    return Listing(stage, lines, summary, warnings)


def _takes_doubles(job: Job) -> bool:
    return re.search(r"px\.(f64|c128)(?!, weak=True)", repr(job.signature)) is not None
