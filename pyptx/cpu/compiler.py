"""Compiles a module to an object file for this processor."""

from __future__ import annotations

from typing import Any, NamedTuple

import llvmlite.binding as llvm

from pyptx.cpu.grid import module_text
from pyptx.cpu.loader import host_processor
from pyptx.cpu.lowering import BareEmitter, CpuEmitter, Wait
from pyptx.ir.expand import expand_atomics, expand_narrow_floats
from pyptx.ir.nodes import Module
from pyptx.llvm import toolchain


class HostCode(NamedTuple):
    object: bytes
    llvm: str
    wait_sites: list[Wait]
    cluster: tuple[int, int, int]  # of the blocks that run together


def _machine(cpu: str, features: str) -> Any:
    triple = llvm.get_process_triple()
    if "windows" in triple:  # the JIT linker's support for COFF is incomplete
        triple += "-elf"
    return toolchain.target_machine(triple, cpu, features, reloc="pic", codemodel="small")


def compile_kernel(module: Module, with_text: bool) -> HostCode:
    expand_atomics(module, lambda name, type: type.is_int)
    expand_narrow_floats(module, CpuEmitter.soft_floats)
    emitter, machine = CpuEmitter(module), _machine(*host_processor())
    llvm_module = toolchain.parse(module_text(emitter), machine)
    toolchain.optimize(llvm_module, machine, True, 3 if module.options.optimize else 0)
    text = str(llvm_module) if with_text else ""
    return HostCode(machine.emit_object(llvm_module), text, emitter.wait_sites, emitter.cluster)


def compile_function(module: Module) -> bytes | None:
    """The entry function as bare machine code that runs at any address, if it can be had."""
    emitter, machine, entry = BareEmitter(module), _machine("", ""), module.entry
    signature = (
        f"{emitter.tuple_type(entry.results)} @entry({', '.join(emitter.parameters(entry))})"
    )
    header = f'define {signature} nounwind "no-builtins" "no-jump-tables"="true"'
    text = "\n".join([emitter.define(entry, header), *emitter.globals.values()])
    llvm_module = toolchain.parse(text, machine)
    toolchain.optimize(llvm_module, machine, vectorize=False, level=1)
    object_file = llvm.ObjectFileRef.from_data(machine.emit_object(llvm_module))
    sections = {section.name(): section.data() for section in object_file.sections()}
    needs_linking = b".rela.text" in sections or b".rel.text" in sections
    return None if needs_linking else sections.get(b".text")
