"""Decides whether a kernel runs in gangs, or one thread at a time."""

from __future__ import annotations

from pyptx.cpu.gangs.divergence import Divergence
from pyptx.cpu.gangs.local_arrays import interleave
from pyptx.cpu.gangs.shapes import VARYING
from pyptx.cpu.lowering import SCHEDULED, WARP_OPS
from pyptx.cpu.spins import atomic_spins
from pyptx.ir import ops
from pyptx.ir.nodes import Module, Op
from pyptx.ir.passes.closing import close_scopes
from pyptx.ir.passes.returning import return_early
from pyptx.ir.passes.splitting import LARGE

_MAX_COST = 4 * LARGE  # where the alternative is coroutines
_NEED_THREADS = frozenset(
    {ops.CLUSTER_BARRIER, ops.PEER, ops.WAIT_WHILE, ops.CALL_ADDRESS, ops.ASM, ops.PURE_ASM}
)


def find_gangs(module: Module, cost: int) -> Divergence | None:
    """How the kernel's lanes part and meet; or None, if gangs would be wrong or slower.

    `cost` is as for `split_large_kernel`. Gangs are not split, so large ones compile slowly.
    """
    kernel, options = module.entry, module.options
    if options.check or not options.optimize or any(map(_needs_threads, module.walk())):
        return None
    has_waits = any(op.spec in SCHEDULED for op in module.walk())
    if cost > (_MAX_COST if has_waits else LARGE):
        return None
    callees = module.functions[1:]
    if any(op.spec in SCHEDULED for function in callees for op in function.body.walk()):
        return None
    if atomic_spins(kernel.body, {arg for op in kernel.body.walk() for arg in op.args}):
        return None
    close_scopes(kernel)
    return_early(kernel)
    flow = Divergence(kernel, interleave(module))
    waits = [op for op in flow.ops if op.spec.effect is ops.Effect.COLLECTIVE]
    if not all(_is_together(flow, op) for op in waits):
        return None
    return flow if has_waits or _gains_by_vectors(flow) else None


def _needs_threads(op: Op) -> bool:
    """`print` does, so that one thread's lines stay together. It adds to the log's cursor."""
    prints = op.spec is ops.ATOMIC and "private" in op.attrs and op.attrs["name"] == "add"
    has_named_barriers = op.spec is ops.MODEL_STATE and op.attrs["name"] != "exchange"
    return op.spec in _NEED_THREADS or prints or has_named_barriers


def _is_together(flow: Divergence, op: Op) -> bool:
    has_own_masks = op.spec in WARP_OPS and op.args and not flow[op.args[0]].is_uniform
    return op not in flow.apart and not has_own_masks


def _gains_by_vectors(flow: Divergence) -> bool:
    """Not if each thread walks through memory of its own, or only calls functions."""
    if all(flow[result].is_uniform for op in flow.ops for result in op.results):
        return False
    if any(op.spec is ops.CALL for op in flow.ops):
        return False
    accesses = [op for op in flow.ops if op.spec in (ops.LOAD, ops.STORE)]
    repeated = [op for op in accesses if any(x.spec is ops.LOOP for x in flow.paths[op])]
    scattered = [op for op in repeated if flow[op.args[0]] == VARYING]
    return 2 * len(scattered) <= len(repeated)
