"""Compiles a module to an object file for this processor."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from pyptx.abi.machine import Machine
from pyptx.cpu.grid import module_text
from pyptx.cpu.instrumented import CheckedEmitter
from pyptx.cpu.lowering import BareEmitter, CpuEmitter, Wait
from pyptx.cpu.scheduler import BLOCK_BYTES
from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.nodes import Module
from pyptx.ir.passes.expand import expand_atomics, expand_narrow_floats
from pyptx.ir.passes.splitting import LOOP_COST, split_large_kernel
from pyptx.llvm import toolchain

_COSTS = {ops.LOAD: 1, ops.STORE: 1, ops.IF: 1, ops.LOOP: LOOP_COST}


class HostCode(NamedTuple):
    object: bytes
    llvm: str
    wait_sites: list[Wait]
    cluster: tuple[int, int, int]  # of the blocks that run together
    stack_bytes: int  # roughly, and without recursion
    checked: tuple[int, list[Span | None]] | None  # the bytes in a granule, and the sites


def _machine(cpu: str, features: str) -> Any:
    triple = llvm.get_process_triple()
    if "windows" in triple:  # the JIT linker's support for COFF is incomplete
        triple += "-elf"
    return toolchain.target_machine(triple, cpu, features, reloc="pic", codemodel="small")


def compile_kernel(module: Module, host: Machine, with_text: bool) -> HostCode:
    if not module.options.check:
        split_large_kernel(module, lambda op: _COSTS.get(op.spec, 0))
    expand_atomics(module, lambda name, type: type.is_int)
    expand_narrow_floats(module, CpuEmitter.soft_floats)
    emitter = CheckedEmitter(module) if module.options.check else CpuEmitter(module)
    machine = _machine(*host.processor)
    llvm_module = toolchain.parse(module_text(emitter), machine)
    toolchain.optimize(llvm_module, machine, True, 3 if module.options.optimize else 0)
    text = str(llvm_module) if with_text else ""
    checked = (
        (emitter.granule, list(emitter.sites)) if isinstance(emitter, CheckedEmitter) else None
    )
    code = machine.emit_object(llvm_module)
    return HostCode(code, text, emitter.wait_sites, emitter.cluster, _stack_bytes(emitter), checked)


def _stack_bytes(emitter: CpuEmitter) -> int:
    """Local arrays (twice, for the checker), a spill of every value, and the scheduler's state."""
    total = BLOCK_BYTES * math.prod(emitter.cluster) if emitter.is_coroutine else 0
    for op in emitter.module.walk():
        total += 2 * op.attrs["buffer"].size if op.spec is ops.LOCAL else 8 * len(op.results)
    return total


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
    machine = _machine("", "")
    text = _function_text(BareEmitter(module), '"no-builtins" "no-jump-tables"="true"')
    llvm_module = toolchain.parse(text, machine)
    toolchain.optimize(llvm_module, machine, vectorize=False, level=1)
    object_file = llvm.ObjectFileRef.from_data(machine.emit_object(llvm_module))
    sections = {section.name(): section.data() for section in object_file.sections()}
    needs_linking = b".rela.text" in sections or b".rel.text" in sections
    return b"" if needs_linking else bytes(sections.get(b".text", b""))
