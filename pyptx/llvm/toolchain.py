"""The calls into llvmlite. They are not thread-safe: hold the compile lock."""

from __future__ import annotations

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from pyptx.errors import InternalError


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Both are process-wide, and matter to NVPTX alone.
    llvm.set_option("pyptx", "-nvvm-reflect-add=__CUDA_PREC_SQRT=1")  # else libdevice approximates
    llvm.set_option("pyptx", "-nvptx-short-ptr")  # 32-bit addresses for shared and local memory


@cache
def target_machine(triple: str, cpu: str, features: str, **options: str) -> Any:
    initialize()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu=cpu, features=features, opt=3, **options)


@cache
def machine_with_long_pointers(triple: str, cpu: str, features: str) -> Any:
    """Under OptiX, a short address of local memory is an illegal one, with no warning."""
    initialize()
    llvm.set_option("pyptx", "-nvptx-short-ptr=false")  # a machine reads it once, when it is made
    try:
        return target_machine.__wrapped__(triple, cpu, features)
    finally:
        llvm.set_option("pyptx", "-nvptx-short-ptr=true")


def parse(text: str, machine: Any) -> Any:
    """A verified module, in a context of its own so that its memory goes when it does."""
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    try:
        module = llvm.parse_assembly(header + text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"LLVM rejected the generated code: {error}") from error
    return module


def optimize(module: Any, machine: Any, vectorize: bool, level: int = 3) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = vectorize
    builder = llvm.create_pass_builder(machine, tuning)
    # LLVM 22 can run a conditional, loop-invariant division only when lane 0 needs it, so loops
    # with branches are not vectorised. The option is process-wide, and others may use llvmlite.
    llvm.set_option("pyptx", "-enable-if-conversion=false")
    try:
        builder.getModulePassManager().run(module, builder)
    finally:
        llvm.set_option("pyptx", "-enable-if-conversion=true")


def tidy(module: Any, machine: Any) -> None:
    """Much quicker than `optimize`. It leaves loops as they are."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


def remove_unused(module: Any, machine: Any) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
