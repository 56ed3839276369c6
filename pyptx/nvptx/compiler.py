"""Compiles a module to PTX."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from pyptx.abi.machine import Machine
from pyptx.abi.target import Target
from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.nodes import Module, Op
from pyptx.ir.passes.early_loads import start_loads_early
from pyptx.ir.passes.expand import expand_atomics, expand_narrow_floats
from pyptx.ir.passes.once_per_block import compute_once_per_block
from pyptx.ir.passes.splitting import LOOP_COST, split_large_kernel
from pyptx.llvm import toolchain
from pyptx.nvptx import instructions, libdevice, workarounds
from pyptx.nvptx.lowering import ASM_MARKER, NvptxEmitter, entry_name, has_native_atomic
from pyptx.nvptx.optix import OptixEmitter


class Ptx(NamedTuple):
    text: str
    llvm: str
    arch: str
    entry: str
    hosted_shared: int  # static shared bytes that a launch must add to the dynamic ones
    libdevice: str | None  # the file that was linked
    asm_spans: list[Span | None]

    def asm_at(self, line: int | None) -> Span | None:
        """The `asm` call that wrote this line of the PTX, if one did. For no line, the first."""
        if line is None:
            return next(iter(self.asm_spans), None)
        for text in reversed(self.text.splitlines()[:line]):
            if ASM_MARKER in text:
                return self.asm_spans[int(text.partition(ASM_MARKER)[2])]
        return None


def rearrange(module: Module) -> None:
    """The optimisations that suit only a GPU. They may add a little shared memory."""
    if module.options.optimize and not (module.programs or module.starts_early):
        start_loads_early(module)
        compute_once_per_block(module)


def _split_if_large(module: Module) -> None:
    if any(op.spec is ops.ASM for op in module.walk()):  # a call would serialise wgmma
        return
    origins = origins_of(module)

    def cost(op: Op) -> int:
        if op.spec in (ops.LOAD, ops.STORE):
            is_of_an_argument = any(x in module.entry.facts for x in origins(op.args[0]))
            return 1 if is_of_an_argument else 0
        return LOOP_COST if op.spec is ops.LOOP else 0

    split_large_kernel(module, cost)


def compile_ptx(
    module: Module,
    target: Target,
    host: Machine,
    memo: libdevice.Memo,
    with_text: bool,
) -> Ptx:
    arch, ptx_version = instructions.dialect_for(module, target, host.driver_version)
    _split_if_large(module)
    expand_atomics(module, partial(has_native_atomic, capability=target.capability))
    emitter_class = OptixEmitter if module.programs else NvptxEmitter
    expand_narrow_floats(module, emitter_class.soft_floats)
    emitter = emitter_class(module, target.capability, host.line_info)
    make = toolchain.machine_with_long_pointers if module.programs else toolchain.target_machine
    machine = make("nvptx64-nvidia-cuda", arch, f"+ptx{ptx_version}")
    if host.line_info:  # with it, LLVM aborts on invalid IR instead of raising
        toolchain.parse(emitter_class(module, target.capability).text(), machine)
    llvm_module = toolchain.parse(emitter.text(), machine)
    library = None
    if emitter.libdevice:
        library = libdevice.locate(next(iter(emitter.libdevice.values())))
        libdevice.link(llvm_module, library, emitter.libdevice, machine, memo)
    level = 3 if module.options.optimize else 1
    toolchain.optimize(llvm_module, machine, vectorize=False, level=level)
    llvm_text = str(llvm_module) if with_text else ""
    text = machine.emit_assembly(llvm_module)
    if not module.programs:  # OptiX compiles the text anew, and so would undo them
        text = workarounds.apply(text)
    name = entry_name(module.entry.name)
    return Ptx(text, llvm_text, arch, name, emitter.hosted_shared, library, emitter.asm_spans)
