"""The limits on a kernel's memory. They apply to what is left after the passes."""

from __future__ import annotations

from pyptx.abi.target import Target
from pyptx.errors import CompileError
from pyptx.frontend.rules.arrays import MAX_LOCAL_BYTES
from pyptx.frontend.semantics.views import MAX_CONSTANT_BYTES
from pyptx.ir import ops
from pyptx.ir.nodes import Function, Module
from pyptx.ir.types import round_up


def check_memory(module: Module, target: Target, recurses: bool) -> None:
    limits = {
        ops.SHARED: target.shared_limit,
        ops.LOCAL: target.stack_bytes // 2 if recurses else MAX_LOCAL_BYTES,
        ops.CONSTANT: MAX_CONSTANT_BYTES,
    }
    totals, seen = dict.fromkeys(limits, 0), set()
    for function in sorted(module.functions, key=_calls_nothing):
        local_before = totals[ops.LOCAL]
        for op in function.body.walk():
            if op.spec not in limits or (buffer := op.attrs["buffer"]) in seen:
                continue
            seen.add(buffer)
            total = totals[op.spec] = round_up(totals[op.spec], buffer.align) + buffer.size
            if total > limits[op.spec]:
                raise CompileError(
                    f"the kernel needs {total} bytes of {op.spec} memory; the limit is "
                    f"{limits[op.spec]}",
                    "make the arrays smaller, or reuse one",
                    op.span or module.span,
                )
        if recurses and _calls_nothing(function):  # only one such is on the stack at a time
            totals[ops.LOCAL] = local_before


def _calls_nothing(function: Function) -> bool:
    return all(op.spec is not ops.CALL for op in function.body.walk())
