"""Whether a failed check can end some of a block's threads while the others wait for them."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Function, Module, Op, Region, Value


def may_fail_apart(module: Module) -> bool:
    """False if the only checks are of arguments, and come before anything waits."""
    common = ("block_dim", "grid_dim", "dynamic_shared_bytes")
    registers = (*common, "block_idx") if module.cluster == (1, 1, 1) else common
    kernels = [function for function in module.functions if function.options]
    return any(_Search(kernel, registers).finds(kernel.body, None, True) for kernel in kernels)


class _Search:
    def __init__(self, kernel: Function, uniform_registers: tuple[str, ...]) -> None:
        self._registers = uniform_registers
        self._uniform: set[Value] = set(kernel.body.params)  # the same in all threads
        self._is_early = True  # no thread has waited yet, or skipped code that others run

    def finds(self, region: Region, parent: Op | None, is_together: bool) -> bool:
        for op in region.ops:
            is_uniform = all(isinstance(x, Constant) or x in self._uniform for x in op.args)
            if op.attrs.get("failed") and not (is_together and self._is_early):
                return True
            if op.spec is ops.REGISTER:
                is_uniform = op.attrs["name"].startswith(self._registers)
            if is_uniform and op.spec.effect is ops.Effect.PURE and op.spec is not ops.PURE_ASM:
                self._uniform.update(op.results)
            skips = op.spec is ops.EXIT and op.target is not parent and not is_together
            if skips or op.spec in (ops.ASM, ops.CALL, ops.LOOP):
                self._is_early = False
            if any(self.finds(inner, op, is_together and is_uniform) for inner in op.regions):
                return True
        return False
