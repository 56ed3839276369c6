"""Has `ir.gradients` differentiate a whole kernel, and makes ordinary IR of what that leaves."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from pyptx.abi import questions
from pyptx.abi.signature import Derivation
from pyptx.frontend.core import extents, failures
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import View
from pyptx.frontend.rules import mathematics, threads
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import marks
from pyptx.ir.rewriting import rewrite_region
from pyptx.ir.types import U32, UNSIGNED

if TYPE_CHECKING:
    from pyptx.ir.gradients.task import Argument, Launch, Task


def task_for(
    cx: Context,
    region: ir.Region,
    level: int,
    inputs: Sequence[ir.Value] = (),
    launch: Launch | None = None,
) -> Task:
    from pyptx.ir.gradients.task import Task

    most = cx.options.max_turns or cx.target.usual_turns
    return Task(region, level, cx.function.hidden["log"], most, inputs, launch)


def begin_kernel(cx: Context) -> None:
    """A kernel's levels are negative, so that they differ from those of calls in it."""
    count = cx.nesting.derivatives = len(cx.signature.derivations)
    cx.nesting.levels = tuple(range(-count, 0))


def end_kernel(cx: Context, module: ir.Module, views: Sequence[View]) -> None:
    from pyptx.ir.gradients import forward, reverse, shadows
    from pyptx.ir.gradients.task import Launch

    body, derivations = module.entry.body, cx.signature.derivations
    twins = iter(range(len(views) - sum(len(x.arrays) for x in derivations), len(views)))
    if body.ops[-1].spec is ops.UNREACHABLE or body.ops[-1].attrs.get("failed"):
        derivations = ()  # it can only fail
    for derivation, level in zip(derivations, reversed(cx.nesting.levels), strict=False):
        prologue = Builder(ir.Region())
        arguments = {
            views[n].base: _argument(cx, prologue, derivation, views, n, next(twins))
            for n in derivation.arrays
        }
        rewrite_region(body, shadows.hide_second_half)
        # A further derivative would take the merging warps' shuffles for the user's.
        merges = cx.target.capability > 0 and level == cx.nesting.levels[0]
        coordinates = frozenset(derivation.coordinates)
        launch = Launch(arguments, module.overlaps, coordinates, partial(_most_of, cx), merges)
        task = task_for(cx, body, level, (), launch)
        made = (
            reverse.pull_back(task, ()) if derivation.is_reverse else forward.push_forward(task, ())
        )
        body.ops = prologue.region.ops + made.ops
    cx.nesting.derivatives, cx.nesting.levels = 0, ()
    finish(cx, body)


def _most_of(cx: Context, value: ir.Value) -> int | None:
    for length, question in cx.kernel.extents.items():
        if _parameter(cx, length) is value:
            return extents.ask(cx, [question._replace(kind=questions.MOST)])[0]
    return None


def _parameter(cx: Context, value: ir.Value) -> ir.Value:
    op = cx.b.definitions.get(value)
    return op.args[0] if op and op.spec is ops.CONVERT else value


def _argument(
    cx: Context, b: Builder, derivation: Derivation, views: Sequence[View], number: int, twin: int
) -> Argument:
    from pyptx.ir.gradients.task import Argument

    def again(value: ir.Value) -> ir.Value:
        if (op := cx.b.definitions.get(value)) is None:
            return value
        return b.value(op.spec, [again(x) for x in op.args], value.type, **op.attrs)

    view, shadow, batched = views[number], views[twin], cx.signature.batched
    ratio = shadow.element.itemsize // view.element.itemsize
    # In a batch, each view starts at its own example.
    base = b.offset(shadow.base, again(shadow.offset), shadow.unit)
    base = b.offset(base, b.apply(ops.SUB, 0, again(view.offset)), view.unit * ratio)
    is_shared = number in derivation.broadcast or (batched and twin not in batched)
    axes = [
        (_parameter(cx, n), _parameter(cx, s))
        for n, s in zip(view.shape, view.strides, strict=True)
    ]
    return Argument(base, ratio, () if is_shared else axes, number in derivation.first_writes)


def finish(cx: Context, region: ir.Region) -> None:
    """Replace what exists only while derivatives are taken. None is left to take."""

    def replacement(b: Builder, op: ir.Op) -> list[ir.Value] | None:
        cx.b.region, cx.b.span = b.region, op.span
        if op.spec is marks.CARRY or op.attrs.keys() & {"pun", "stopped"}:
            return op.args[:1]
        if op.spec is marks.REQUIRE:
            failures.check(cx, op.args[0], [op.attrs["text"]])
            return []
        if op.spec is marks.TAKE:
            word = UNSIGNED[op.result.type.bits]
            args = [*op.args, constant(0, word)]
            bits = b.value(ops.ATOMIC, args, word, name="exchange", lock_free=True, **op.attrs)
            return [b.bitcast(bits, op.result.type)]
        if op.spec is ops.SHUFFLE and op.result.type is not U32:
            lanes, value, source = op.args
            return [threads.shuffled(cx, lanes, value, source, op.attrs)]
        if op.spec in (ops.MATH, ops.FMA):
            result = mathematics.from_libm(cx, op.attrs.get("name", "fma"), op.args)
            return [result.ir] if result else None
        return None

    outer, span = cx.b.region, cx.b.span
    rewrite_region(region, replacement)
    cx.b.region, cx.b.span = outer, span
