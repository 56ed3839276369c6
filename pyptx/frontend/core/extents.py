"""Lengths that must be known at compile time, as those of a small array are."""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.abi import questions
from pyptx.abi.questions import Question, Unanswered
from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import View
from pyptx.ir import nodes as ir
from pyptx.ir import ops

_MAX_DEPTH = 12  # of the arithmetic that is looked into


def ask(cx: Context, wanted: Sequence[Question]) -> list[int]:
    """If the signature lacks any of the answers, this attempt to compile ends."""
    known = dict(cx.signature.answers)
    if missing := [x for x in dict.fromkeys(wanted) if x not in known]:
        raise Unanswered(missing, cx.dependencies)
    return [known[x] for x in wanted]


def specialise(cx: Context, lengths: Sequence[ir.Value]) -> None:
    """Have these become constants, if they are computed from arguments' short axes alone."""
    wanted: list[Question] = []
    for length in lengths:
        if length not in cx.kernel.slice_lengths:
            wanted += _extents_behind(cx, length, _MAX_DEPTH) or ()
    ask(cx, wanted)


def _extents_behind(cx: Context, value: ir.Value, depth: int) -> list[Question] | None:
    if isinstance(value, ir.Constant):
        return []
    if question := cx.kernel.extents.get(value):
        return [question]
    op = cx.b.definitions.get(value)
    if not depth or op is None or op.spec.effect is not ops.Effect.PURE or not op.args:
        return None
    found: list[Question] = []
    for arg in dict.fromkeys(op.args):
        if (inner := _extents_behind(cx, arg, depth - 1)) is None:
            return None
        found += inner
    return found


def static_shape(cx: Context, view: View) -> tuple[int, ...]:
    specialise(cx, view.shape)
    shape = []
    for length in view.shape:
        if isinstance(length, ir.Constant):
            shape.append(int(length.value))
        elif length in cx.kernel.slice_lengths:
            shape.append(cx.kernel.slice_lengths[length])
        else:
            raise CompileError(
                "this needs a small array, but an axis of this one is longer than "
                f"{questions.MAX_EXTENT}, or its length is only known at run time",
                "loop over its elements, take a slice such as `a[i : i + 3]`, or use px.tile",
            )
    return tuple(shape)


def note_slice(cx: Context, count: ir.Value, start: ir.Value, stop: ir.Value) -> None:
    """`a[i : i + 3]` has three elements, unless the array ends first."""
    if not isinstance(count, ir.Constant):
        terms = _terms(cx, stop, 1, {}, _MAX_DEPTH)
        length = _terms(cx, start, -1, terms, _MAX_DEPTH).pop(None, 0)
        is_to_the_end = isinstance(stop, ir.Constant) and stop.value < 0 and length < 0
        if length > 0 and not is_to_the_end and not any(terms.values()):
            cx.kernel.slice_lengths[count] = length


Terms = dict[ir.Value | None, int]  # the factor of each value in a sum; None stands for 1


def _terms(cx: Context, value: ir.Value, factor: int, terms: Terms, depth: int) -> Terms:
    """Add `factor * value` to `terms`."""
    op = cx.b.definitions.get(value) if depth else None
    if isinstance(value, ir.Constant):
        terms[None] = terms.get(None, 0) + factor * value.value
    elif op and op.spec in (ops.ADD, ops.SUB):
        _terms(cx, op.args[0], factor, terms, depth - 1)
        _terms(cx, op.args[1], factor if op.spec is ops.ADD else -factor, terms, depth - 1)
    elif op and op.spec is ops.MUL and isinstance(number := op.args[1], ir.Constant):
        _terms(cx, op.args[0], factor * number.value, terms, depth - 1)
    elif op and op.spec is ops.MUL and isinstance(number := op.args[0], ir.Constant):
        _terms(cx, op.args[1], factor * number.value, terms, depth - 1)
    elif op and op.spec is ops.CONVERT and op.args[0].type.is_int:
        _terms(cx, op.args[0], factor, terms, depth - 1)
    else:
        terms[value] = terms.get(value, 0) + factor
    return terms
