"""The rule for `cuda.wait_for_last_launch`. Nothing before it may see that launches overlap."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.types import PTR
from pyptx.lang.cuda import launches

_HOPPER = 90
_REACHES_GLOBAL = re.compile(r"\.global|\b(tex|tld4|suld|sust)\.")


@rule(launches.wait_for_last_launch)
def _wait_for_last_launch(cx: Context) -> None:
    cx.kernel.launch_waits.append(cx.b.emit(ops.ASM, text="griddepcontrol.wait;", tied={}))


def settle(cx: Context, module: ir.Module) -> None:
    """Check the waits on every target, and keep them only where launches can overlap."""
    waits, origins = cx.kernel.launch_waits, origins_of(module)
    if waits[0] not in _always_run(module.entry.body):
        problem = "every thread must reach wait_for_last_launch"
        hint = "call it in the kernel itself, before any return, and outside branches and loops"
        raise CompileError(problem, hint, waits[0].span)

    def uses_an_argument(op: ir.Op) -> bool:
        if op.spec is ops.ASM:
            return "prefetch" not in (text := op.attrs["text"]) and bool(
                _REACHES_GLOBAL.search(text)
            )
        if op.spec.effect in (ops.Effect.PURE, ops.Effect.CONTROL):
            return False
        sources = (x for arg in op.args if arg.type is PTR for x in origins(arg))
        return any(x in module.arrays or getattr(x, "spec", None) is ops.POINTER for x in sources)

    for op in module.entry.body.walk():
        if op is waits[0]:
            break
        if uses_an_argument(op):
            problem = "an earlier launch may still be using this array"
            raise CompileError(problem, "call px.cuda.wait_for_last_launch() first", op.span)
    can_overlap = cx.target.has_ptx and cx.target.capability >= _HOPPER
    module.starts_early = can_overlap and not (cx.signature.derivations or cx.signature.rays)
    if not module.starts_early:
        regions = [x.body for x in module.functions]
        for region in regions + [x for op in module.walk() for x in op.regions]:
            region.ops = [op for op in region.ops if op not in waits]


def _always_run(region: ir.Region) -> Iterator[ir.Op]:
    """Up to the first op that may leave the region, other than for a failed check."""
    for op in region.ops:
        yield from _always_run(op.regions[0]) if op.spec is ops.BLOCK else [op]
        inside = {op, *(x for inner in op.regions for x in inner.walk())}
        for each in inside:
            returns = each.spec is ops.RETURN and not each.attrs.get("failed")
            if returns or ("target" in each.attrs and each.target not in inside):
                return
