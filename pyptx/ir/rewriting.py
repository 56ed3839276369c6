"""The rewriter: how a pass replaces ops, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pyptx.ir.builder import Builder
from pyptx.ir.nodes import Module, Op, Region, Value

# A rule gives None to keep an op. Or it emits others, and gives what stands for the op's results.
Rule = Callable[[Builder, Op], Value | Iterable[Value] | None]


def rewrite(module: Module, rule: Rule) -> None:
    """Offer each op to `rule`, inner ones first. What the rule emits is not offered again."""
    for function in module.functions:
        rewrite_region(function.body, rule)


def rewrite_region(region: Region, rule: Rule) -> None:
    b = Builder(region)
    old_ops, region.ops = region.ops, []
    for op in old_ops:
        for inner in op.regions:
            rewrite_region(inner, rule)
        b.span = op.span
        if (replacement := rule(b, op)) is None:
            region.ops.append(op)
            continue
        values = [replacement] if isinstance(replacement, Value) else replacement
        for result, value in zip(op.results, values, strict=True):
            b.alias(result, value)
