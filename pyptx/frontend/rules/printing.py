"""Rules for `print`, `str`, `repr` and `format`."""

from __future__ import annotations

import itertools

from pyptx.abi import messages
from pyptx.frontend.core import flow
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.failures import OWN_ATOMIC, text
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import Const, Value, is_none
from pyptx.frontend.semantics.reports import field, log_word, record, write_words
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I64, U64


@rule(str, takes_optionals=True)
def _str(cx: Context, value: Value = Const(""), /) -> Value:
    return field(cx, value, Const(""), "s")


@rule(repr, takes_optionals=True)
def _repr(cx: Context, value: Value, /) -> Value:
    return field(cx, value, Const(""), "r")


@rule(format)
def _format(cx: Context, value: Value, spec: Value = Const(""), /) -> Value:
    return field(cx, value, spec, "")


@rule(print, takes_optionals=True)
def _print(
    cx: Context,
    *values: Value,
    sep: Value = Const(None),
    end: Value = Const(None),
    flush: Value | None = None,
) -> None:
    between, last = (usual if is_none(x) else x for x, usual in ((sep, " "), (end, "\n")))
    parts = list(itertools.chain.from_iterable((between, value) for value in values))
    b, words = cx.b, record(cx, text([*parts[1:], last]))
    size = constant(len(words), U64)
    start = b.value(
        ops.ATOMIC, [log_word(cx, messages.CURSOR), size], U64, name="add", **OWN_ATOMIC
    )
    address = b.offset(log_word(cx, messages.RECORDS), b.convert(start, I64), 8)
    fits = b.apply(ops.LE, start, messages.CAPACITY - len(words))
    flow.when(cx, fits, lambda: write_words(cx, address, words))
