"""Removes ops, results and loop parameters that nothing with an effect depends on."""

from __future__ import annotations

from collections import defaultdict

from pyptx.ir import ops
from pyptx.ir.nodes import Function, Module, Op, Region, Value, receivers


def remove_dead_code(module: Module) -> None:
    for function in module.functions:
        sweep_function(function)


def sweep_function(function: Function) -> None:
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    jumps: list[tuple[Op, list[Value]]] = []
    for op in function.body.walk():
        if (targets := receivers(op)) is not None:
            jumps.append((op, targets))
            for target, arg in zip(targets, op.args, strict=True):
                sources[target].append(arg)
        elif op.spec.effect > ops.Effect.READ:
            pending += op.args
        else:
            for result in op.results:
                sources[result] = op.args
    live: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += sources.get(value, ())
    for op, targets in jumps:
        op.args = [arg for arg, target in zip(op.args, targets, strict=True) if target in live]
    _sweep(function.body, live)


def _sweep(region: Region, live: set[Value]) -> None:
    region.ops = [
        op
        for op in region.ops
        if op.spec.effect > ops.Effect.READ or not live.isdisjoint(op.results)
    ]
    for op in region.ops:
        for inner in op.regions:
            op.results = [result for result in op.results if result in live]
            inner.params = [param for param in inner.params if param in live]
            _sweep(inner, live)
