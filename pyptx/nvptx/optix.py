"""A module as OptiX's programs, which have no parameters: a launch's are in constant memory."""

from __future__ import annotations

import re
from typing import ClassVar

from pyptx.abi import slots
from pyptx.ir import ops
from pyptx.ir.nodes import Function, Module, Op, Program
from pyptx.ir.programs import PARAMETERS, Pipeline
from pyptx.ir.types import BF16, PTR
from pyptx.llvm.emitter import Rule
from pyptx.nvptx.lowering import NvptxEmitter

_TRIANGLE_ATTRIBUTES = 2


def _offsets(module: Module) -> tuple[list[int], int]:
    return slots.offsets(param.type for param in module.entry.body.params)


def pipeline_of(module: Module) -> Pipeline:
    """With what only the optimised code shows. Checks that are gone need no exceptions."""
    assert module.pipeline
    text = "".join(op.attrs["text"] for op in module.walk() if op.spec is ops.ASM)
    reported = map(int, re.findall(r"_optix_report_intersection_(\d)", text))
    names = [module.entry.names[param] for param in module.entry.body.params]
    return module.pipeline._replace(
        attribute_words=max([_TRIANGLE_ATTRIBUTES, *reported]),
        throws="_optix_throw_exception" in text,
        max_registers=module.options.max_registers or 0,
        extent_offset=_offsets(module)[0][names.index("<launch>[0]")],
    )


def _call_address(e: OptixEmitter, op: Op) -> list[str]:
    function = e.let(f"inttoptr {e.typed(op.args[0])} to ptr")
    return e.call([result.type for result in op.results], function, e.typed(*op.args[1:]))


class OptixEmitter(NvptxEmitter):
    rules: ClassVar[dict[ops.OpSpec, Rule]] = {
        **NvptxEmitter.rules,
        ops.CALL_ADDRESS: _call_address,
    }
    soft_floats = NvptxEmitter.soft_floats | {BF16}  # OptiX refuses its instructions

    def __init__(self, module: Module, capability: int, line_info: bool = False) -> None:
        super().__init__(module, capability)  # no tool shows the lines of OptiX's programs

    def _define(self, function: Function) -> str:
        """Each function is inlined into the programs that stand for it."""
        shared = function.body.params[: len(self.module.entry.body.params)]
        function.global_pointers = {param for param in shared if param.type is PTR}
        attributes = f"alwaysinline convergent nounwind {self.float_attributes()}"
        params = ", ".join(self.parameters(function))
        signature = f"{self.tuple_type(function.results)} {self.symbol(function)}({params})"
        programs = [self._program(x) for x in self.module.programs if x.function is function]
        return "\n".join(
            [self.define(function, f"define internal {signature} {attributes}"), *programs]
        )

    def _program(self, program: Program) -> str:
        function, (offsets, size) = program.function, _offsets(self.module)
        # A constant would be folded to its zeros.
        self.globals[PARAMETERS] = (
            f"@{PARAMETERS} = addrspace(4) externally_initialized global [{size} x i8] "
            "zeroinitializer, align 8"
        )
        lines, args = [], []
        for param, offset in zip(function.body.params, offsets, strict=False):
            type = "ptr addrspace(1)" if param.type is PTR else self.type(param.type)
            place = f"getelementptr (i8, ptr addrspace(4) @{PARAMETERS}, i64 {offset})"
            lines.append(f"%a{offset} = load {type}, ptr addrspace(4) {place}")
            args.append(f"{type} %a{offset}")
        words = [f"i32 %w{i}" for i in range(len(function.body.params) - len(args) - 1)]
        is_callable, result = program.index_in_table is not None, self.tuple_type(function.results)
        args += [f"i32 {program.index_in_table}", *words] if is_callable else []
        call = f"call {result} {self.symbol(function)}({', '.join(args)})"
        lines += (
            [f"%result = {call}", f"ret {result} %result"]
            if function.results
            else [call, "ret void"]
        )
        convention = "" if is_callable else "ptx_kernel "
        header = f"define {convention}{result} @{program.name}({', '.join(words)})"
        return "\n  ".join([f"{header} {self.float_attributes()} {{", *lines]) + "\n}"
