"""Compiles a kernel again with line numbers, for a listing or for advice."""

from __future__ import annotations

from dataclasses import replace

from pyptx import compiler
from pyptx.abi import architectures
from pyptx.compiler import Job, Program
from pyptx.driver import tools
from pyptx.errors import Error
from pyptx.runtime.jit.listing.advice import Advice, advice_for, as_warnings
from pyptx.runtime.jit.listing.lines import Lines, llvm_lines, ptx_lines, sass_lines
from pyptx.runtime.jit.listing.render import Listing
from pyptx.runtime.support import locks, store

_STAGES = {"cuda": ("ptx", "ir", "llvm", "sass"), "cpu": ("ir", "llvm"), "webgpu": ("wgsl", "ir")}
_USUAL_BLOCK = 256


def _with_lines(job: Job, after: str | None = None) -> Program:
    machine = job.machine._replace(driver_version=None, line_info=True)  # as ptxas can read it
    job = replace(job, machine=machine, with_texts=True, listed_pass=after, with_advice=True)
    with locks.compiling:
        return compiler.compile(job, store.memo)


def _assembled(program: Program) -> tools.Assembly | None:
    if not tools.find("ptxas"):
        return None
    ptx, arch = program.binary.texts["ptx"], program.binary.details["arch"]
    flags = ["-lineinfo", "-c"] if program.links else ["-lineinfo"]
    return tools.assemble(ptx, arch, *flags)


def _costs(job: Job, program: Program, built: tools.Assembly | None) -> list[str]:
    if built is None:
        return [f"for registers, spills and serialised wgmma: {tools.INSTALL_HINT}"]
    arch, block = program.binary.details["arch"], job.options.max_threads or _USUAL_BLOCK
    share = architectures.occupancy(arch, block, built.registers, _shared_bytes(program))
    return [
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


def advise(job: Job, driver_spills: int) -> list[Advice]:
    program = _with_lines(job)
    return advice_for(job, program, _assembled(program), driver_spills)


def listing(job: Job, stage: str | None, after: str | None = None) -> Listing:
    stage = _chosen_stage(job, stage, after)
    program = _with_lines(job, after)
    texts, files = program.binary.texts, dict(program.source_files)
    name, shared = job.roots[0].__name__, _shared_bytes(program)
    summary = [f"{name} for {job.target.arch}: {shared} bytes of shared memory"]
    built, warnings = None, []
    if job.target.has_ptx:
        built = _assembled(program)
        summary += _costs(job, program, built)
        warnings = as_warnings(advice_for(job, program, built))
        warnings += [x for x in built.notes if "serialized" not in x] if built else []

    lines: Lines
    if stage == "ir":
        lines = [(text, span and span[:2]) for text, span in program.ir_lines]
    elif stage == "llvm":
        lines = llvm_lines(texts["llvm"], files)
    elif stage == "ptx":
        lines = ptx_lines(texts["ptx"], files)
    elif stage == "sass":
        built = built or tools.assemble(texts["ptx"], program.binary.details["arch"])
        lines = sass_lines(tools.disassemble(built.cubin), files)
    else:
        lines = [(line, None) for line in texts[stage].splitlines()]
    return Listing(stage, lines, summary, warnings)
