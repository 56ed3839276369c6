"""Compiles a module to an object file for this processor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from pyptx.abi.machine import Machine
from pyptx.cpu.gangs.choice import find_gangs
from pyptx.cpu.gangs.emitter import GangEmitter
from pyptx.cpu.grid import module_text
from pyptx.cpu.instrumented import CheckedEmitter
from pyptx.cpu.lowering import BareEmitter, CpuEmitter, Wait, stack_bytes_of
from pyptx.cpu.scheduler import BLOCK_BYTES
from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.nodes import Module, Op
from pyptx.ir.passes.expand import expand_atomics, expand_narrow_floats
from pyptx.ir.passes.splitting import LARGE, LOOP_COST, split_large_kernel
from pyptx.ir.types import F16, Type
from pyptx.llvm import toolchain

_COSTS = {ops.LOAD: 1, ops.STORE: 1, ops.IF: 1, ops.LOOP: LOOP_COST}


class HostCode(NamedTuple):
    object: bytes
    llvm: str
    wait_sites: list[Wait]
    cluster: tuple[int, int, int]  # of the blocks that run together
    stack_bytes: int  # roughly, and without recursion
    checked: tuple[int, list[Span | None]] | None  # the bytes in a granule, and the sites
    gang_size: int = 1
    # Where a gang is a warp: LLVM IR for the rare blocks in which a warp spans several rows.
    by_thread: str = ""


def _machine(cpu: str, features: str, is_linked: bool = True) -> Any:
    triple, model = llvm.get_process_triple(), {"reloc": "pic", "codemodel": "small"}
    if "windows" in triple:
        triple += "-elf"  # the linker's support for COFF is incomplete
        if is_linked:  # and it may put sections over 2 GiB apart
            model = {"reloc": "static", "codemodel": "large"}
    return toolchain.target_machine(triple, cpu, features, **model)


def compile_kernel(module: Module, host: Machine, with_text: bool) -> HostCode:
    expand_atomics(module, lambda name, type: _is_native(name, type, module.options.check))
    has_halves = "+f16c" in host.processor[1].split(",")
    expand_narrow_floats(module, CpuEmitter.soft_floats, [F16] if has_halves else [])
    cost = sum(map(_cost, module.walk()))
    if flow := find_gangs(module, cost):
        gangs = GangEmitter(module, flow, host.processor[1])
        return _in_gangs(gangs, host, cost > LARGE, with_text)
    threads = _by_thread(module)
    optimize = partial(toolchain.optimize, vectorize=True, level=3 * module.options.optimize)
    code, text = _assemble(module_text(threads), host, optimize, with_text)
    checked = (
        (threads.granule, list(threads.sites)) if isinstance(threads, CheckedEmitter) else None
    )
    return HostCode(code, text, threads.wait_sites, threads.cluster, _stack_bytes(threads), checked)


def _in_gangs(gangs: GangEmitter, host: Machine, is_large: bool, with_text: bool) -> HostCode:
    optimize = toolchain.tidy if is_large else partial(toolchain.optimize, vectorize=False, level=2)
    code, text = _assemble(module_text(gangs), host, optimize, with_text)
    found = HostCode(code, text, [], gangs.cluster, gangs.stack_bytes, None, gangs.size)
    if not gangs.flow.is_warp:
        return found
    threads = _by_thread(gangs.module)
    return found._replace(
        by_thread=module_text(threads),
        wait_sites=threads.wait_sites,
        stack_bytes=max(found.stack_bytes, _stack_bytes(threads)),
    )


def compile_by_thread(text: str, host: Machine) -> bytes:
    """The object file for `HostCode.by_thread`."""
    return _assemble(text, host, partial(toolchain.optimize, vectorize=True), False)[0]


def _is_native(name: str, type: Type, is_checked: bool) -> bool:
    return type.is_int or (name == "add" and not type.is_narrow_float and not is_checked)


def _cost(op: Op) -> int:
    return _COSTS.get(op.spec, 0)


def _by_thread(module: Module) -> CpuEmitter:
    if module.options.check:
        return CheckedEmitter(module)
    split_large_kernel(module, _cost)
    return CpuEmitter(module)


def _assemble(
    text: str, host: Machine, optimize: Callable[[Any, Any], None], with_text: bool
) -> tuple[bytes, str]:
    """The object file for a kernel's LLVM IR, and if wanted, that IR as optimised."""
    machine = _machine(*host.processor)
    llvm_module = toolchain.parse(text, machine)
    optimize(llvm_module, machine)
    optimised = str(llvm_module) if with_text else ""
    return machine.emit_object(llvm_module), optimised


def _stack_bytes(emitter: CpuEmitter) -> int:
    scheduler = BLOCK_BYTES * math.prod(emitter.cluster) if emitter.is_coroutine else 0
    return scheduler + sum(map(stack_bytes_of, emitter.module.functions))


def _function_text(emitter: BareEmitter, attributes: str) -> str:
    entry, *callees = emitter.module.functions
    result, params = emitter.tuple_type(entry.results), ", ".join(emitter.parameters(entry))
    parts = [emitter.define(entry, f"define {result} @entry({params}) nounwind {attributes}")]
    return "\n".join([*parts, *map(emitter.define_callee, callees), *emitter.globals.values()])


def compile_library(module: Module, host: Machine) -> bytes:
    """An object file for this processor, with the entry function as a C function named `entry`."""
    machine = _machine(*host.processor)
    llvm_module = toolchain.parse(_function_text(BareEmitter(module), ""), machine)
    toolchain.optimize(llvm_module, machine, vectorize=True, level=2)
    return bytes(machine.emit_object(llvm_module))


def compile_function(module: Module) -> bytes:
    """The entry function as bare machine code that runs at any address, or else nothing."""
    machine = _machine("", "", is_linked=False)
    text = _function_text(BareEmitter(module), '"no-builtins" "no-jump-tables"="true"')
    llvm_module = toolchain.parse(text, machine)
    toolchain.optimize(llvm_module, machine, vectorize=False, level=1)
    object_file = llvm.ObjectFileRef.from_data(machine.emit_object(llvm_module))
    sections = {section.name(): section.data() for section in object_file.sections()}
    needs_linking = b".rela.text" in sections or b".rel.text" in sections
    return b"" if needs_linking else bytes(sections.get(b".text", b""))
