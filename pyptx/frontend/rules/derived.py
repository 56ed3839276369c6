"""Has `ir.gradients` differentiate a whole kernel, and makes ordinary IR of what that leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pyptx.abi import questions
from pyptx.abi.signature import MAX_GRID, SHADOW_COPIES, Derivation
from pyptx.frontend.core import extents, failures
from pyptx.frontend.core.context import Context, Restart
from pyptx.frontend.core.values import Number, View
from pyptx.frontend.rules import mathematics, threads
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import marks
from pyptx.ir.rewriting import rewrite_region
from pyptx.ir.types import I32, U32, UNSIGNED
from pyptx.lang import block, warp

if TYPE_CHECKING:
    from pyptx.ir.gradients.task import Argument, Launch, Task

# A GPU reserves this for every thread that it can hold: on an H100, 16 GiB in all.
_TAPE_BYTES = 64 << 10
_FEWEST_TURNS = 16


def task_for(
    cx: Context,
    region: ir.Region,
    level: int,
    inputs: Sequence[ir.Value] = (),
    launch: Launch | None = None,
) -> Task:
    from pyptx.ir.gradients.task import Task

    cx.kernel.has_derivatives = True
    most = cx.options.max_turns or cx.target.usual_turns
    is_last = level == cx.nesting.levels[0] if launch else not cx.nesting.derivatives
    log, unknown = cx.function.hidden["log"], cx.decisions.most_turns or most
    return Task(region, level, log, most, unknown, is_last, inputs, launch)


def limit_tapes(cx: Context, module: ir.Module) -> None:
    """Start again with fewer turns if they take too much room, unless the user has chosen."""
    from pyptx.ir.gradients.tapes import OpenEnded

    turns = cx.decisions.most_turns or cx.target.usual_turns
    buffers = {op.attrs["buffer"] for op in module.walk() if op.spec is ops.LOCAL}
    size = sum(x.size for x in buffers if isinstance(x, OpenEnded))
    if size > _TAPE_BYTES and turns > _FEWEST_TURNS and not cx.options.max_turns:
        cx.decisions.most_turns = max(
            turns >> ((size - 1) // _TAPE_BYTES).bit_length(), _FEWEST_TURNS
        )
        raise Restart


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
        coordinates, has_warps = frozenset(derivation.coordinates), cx.target.capability > 0
        launch = Launch(arguments, module.overlaps, coordinates, partial(_most_of, cx), has_warps)
        task = task_for(cx, body, level, (), launch)
        made = (
            reverse.pull_back(task, ()) if derivation.is_reverse else forward.push_forward(task, ())
        )
        body.ops = prologue.region.ops + made.ops
    cx.nesting.derivatives, cx.nesting.levels = 0, ()
    finish(cx, body)
    if lengths := cx.signature.derivations[-1].block:
        rewrite_region(body, partial(_with_block, dict(zip("xyz", lengths, strict=True))))


def _with_block(lengths: dict[str, int], b: Builder, op: ir.Op) -> ir.Value | None:
    """A derived kernel serves one size of block, so that is a constant."""
    kind, _, axis = op.attrs["name"].partition(".") if op.spec is ops.REGISTER else ("", "", "")
    if kind == "thread_idx":
        op.attrs["high"] = lengths[axis] - 1
    return constant(lengths[axis], I32) if kind == "block_dim" else None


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
    if number in derivation.copied:
        base = b.offset(base, _start_of_copy(b, again(shadow.strides[0])), shadow.unit)
    is_shared = number in derivation.broadcast or (batched and twin not in batched)
    axes = [
        (_parameter(cx, n), _parameter(cx, s))
        for n, s in zip(view.shape, view.strides, strict=True)
    ]
    is_first_write, is_zeroed = number in derivation.first_writes, number in derivation.zeroed
    return Argument(base, ratio, () if is_shared else axes, is_first_write, is_zeroed)


def _start_of_copy(b: Builder, stride: ir.Value) -> ir.Value:
    """Blocks that run at the same time get different copies of a shadow."""
    x, y = (
        b.value(ops.REGISTER, [], I32, name=f"block_idx.{axis}", low=0, high=most - 1)
        for axis, most in zip("xy", MAX_GRID, strict=False)
    )
    number = b.apply(ops.AND, b.apply(ops.XOR, x, y), SHADOW_COPIES - 1)
    return b.apply(ops.MUL, b.convert(number, stride.type), stride)


def finish(cx: Context, region: ir.Region) -> None:
    """Replace what exists only while derivatives are taken. None is left to take."""

    buffers: dict[object, ir.Buffer] = {}

    def total(function: Callable[..., object], term: ir.Value) -> ir.Value:
        """It must not overwrite the shared memory that other operations go back through."""
        theirs, cx.kernel.buffers = cx.kernel.buffers, buffers
        result = cx.call_function(function, Number(term))
        cx.kernel.buffers = theirs
        assert isinstance(result, Number)
        return result.ir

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
        if op.spec in (marks.BLOCK_SUM, marks.WARP_SUM):
            return [total(block.sum if op.spec is marks.BLOCK_SUM else warp.sum, op.args[-1])]
        if op.spec in (ops.MATH, ops.FMA):
            result = mathematics.from_libm(cx, op.attrs.get("name", "fma"), op.args)
            return [result.ir] if result else None
        return None

    outer, span = cx.b.region, cx.b.span
    rewrite_region(region, replacement)
    cx.b.region, cx.b.span = outer, span
