"""Ops that exist only while code is being differentiated. The front end then replaces them.

Until then, a SHUFFLE may move a float, every target has MATH, and a CONVERT of a pointer is a
`pun` if the memory is then seen as another type, or `stopped` if no gradient flows through it.
"""

from __future__ import annotations

from pyptx.ir import ops


def _spec(name: str, effect: ops.Effect) -> ops.OpSpec:
    ops.ALL.remove(spec := ops.OpSpec(name, effect, lambda args, results: False))
    return spec


# It equals its first operand. To the differentiation `level`, or to all if that is None, its
# derivative is the sum of those of its other operands.
CARRY = _spec("carry", ops.Effect.PURE)
# The second operand, a multiple of the first; but zero if that is zero. See `slopes.Slope`.
MULTIPLE = _spec("multiple", ops.Effect.PURE)
# Of a float, as `px.block.sum` and, after a mask, `px.warp.sum`. Each is its own transpose.
BLOCK_SUM = _spec("block_sum", ops.Effect.COLLECTIVE)
WARP_SUM = _spec("warp_sum", ops.Effect.COLLECTIVE)
REQUIRE = _spec("require", ops.Effect.WRITE)  # text: a KernelError, unless the operand is true
# space: an atomic exchange with zero. Of the threads that do it together, all would make the same
# use of the value, so it does not matter which one gets it.
TAKE = _spec("take", ops.Effect.ORDER)
