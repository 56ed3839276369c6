"""Gives a loop a second copy for when its counter starts at zero or above.

In `for j in range(starts[i], starts[i + 1]): x[j]`, nothing shows that `j` is not negative, so
every access would have to wrap. One test before the loop settles it for all of them.
"""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.analysis.ranges import RangeAnalysis
from pyptx.ir.builder import Builder
from pyptx.ir.copying import clone, defined_in
from pyptx.ir.nodes import Op, Region, Value

_MAX_OPS = 300
_MAX_DEPTH = 6


def version_loops(analysis: RangeAnalysis) -> bool:
    """Returns whether anything changed, which makes `analysis` out of date."""
    body = analysis.function.body
    found = [
        (region, op, start)
        for region in (body, *(inner for op in body.walk() for inner in op.regions))
        for op in region.ops
        if op.spec is ops.BLOCK and (start := _doubtful_start(analysis, op))
    ]
    if not found:
        return False
    inside = {inner for _, block, _ in found for inner in block.regions[0].walk()}
    used = {arg for op in body.walk() if op not in inside for arg in op.args}
    for _, block, _ in found:  # one of these loops may use another's counter
        own = set(defined_in(block))
        used.update(arg for op in block.regions[0].walk() for arg in op.args if arg not in own)
    for region, block, start in found:
        at, head = region.ops.index(block), Builder(Region())
        branch = head.emit(ops.IF, [head.apply(ops.LE, 0, start)])
        branch.results = [value for value in defined_in(block) if value in used]
        branch.regions = [Region(), Region()]
        for arm in branch.regions:
            values: dict[Value, Value] = {}
            arm.ops.append(clone(block, values, {}))
            Builder(arm).emit(
                ops.EXIT, [values[result] for result in branch.results], target=branch
            )
        region.ops[at : at + 1] = head.region.ops
    return True


def _doubtful_start(analysis: RangeAnalysis, block: Op) -> Value | None:
    """If `block` is a small innermost loop: the start of a rising index, if it may be negative."""
    loop = block.regions[0].ops[0]
    if loop.spec is not ops.LOOP:
        return None
    inner = []
    for op in loop.regions[0].walk():
        inner.append(op)
        if len(inner) > _MAX_OPS or op.spec is ops.LOOP or op.spec.effect is ops.Effect.COLLECTIVE:
            return None
    targets = {block, loop, *inner}
    if any(op.spec in (ops.EXIT, ops.REPEAT) and op.target not in targets for op in inner):
        return None
    indices = [op.args[0] for op in inner if op.spec is ops.WRAP and not op.attrs["nonnegative"]]
    repeats = [op for op in inner if op.spec is ops.REPEAT]
    for i, (counter, start) in enumerate(zip(loop.regions[0].params, loop.args, strict=True)):
        if start.type.is_signed and analysis.of(start).low < 0 < analysis.of(start).high:
            rises = all(_is_above(analysis, op.args[i], counter) for op in repeats)
            if rises and any(_is_above(analysis, index, counter) for index in indices):
                return start
    return None


def _is_above(
    analysis: RangeAnalysis, value: Value, counter: Value, depth: int = _MAX_DEPTH
) -> bool:
    """Whether `value` is `counter`, grown by amounts that are not negative."""
    op = analysis.definitions.get(value)
    if (
        value is counter
        or not depth
        or op is None
        or op.spec not in (ops.ADD, ops.ADD_SATURATING, ops.MUL)
    ):
        return value is counter
    pairs = (op.args, op.args[::-1])
    return any(
        analysis.of(b).low >= 0 and _is_above(analysis, a, counter, depth - 1) for a, b in pairs
    )
