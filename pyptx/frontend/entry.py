"""Translates a kernel, for one signature, into a module of IR."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

from pyptx.abi import slots
from pyptx.abi.signature import Signature
from pyptx.abi.target import Target
from pyptx.capture.dependencies import Dependencies
from pyptx.errors import CompileError
from pyptx.frontend.core.code import code_of
from pyptx.frontend.core.context import Context, Language, Restart, Unreachable
from pyptx.frontend.core.records import Decisions, Needs
from pyptx.frontend.core.state import Frame, Label, State
from pyptx.frontend.core.values import NONE, Closure, Number, Value, describe, is_none, stamp
from pyptx.frontend.rules import (  # noqa: F401 (importing them registers their rules)
    arrays,
    atomics,
    breakpoints,
    builtins,
    checking,
    child_launches,
    derived,
    gradients,
    hardware,
    heap,
    inline_ptx,
    iterables,
    launch_order,
    mathematics,
    methods,
    printing,
    threads,
    tiles,
)
from pyptx.frontend.rules.numpy import creation, indexing, products, reductions  # noqa: F401
from pyptx.frontend.rules.rays import launches
from pyptx.frontend.semantics import calls, inlining, repetition, reports
from pyptx.frontend.semantics.parameters import ParameterList
from pyptx.frontend.syntax import expressions, functions, statements  # noqa: F401 (so do these)
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant

_PYTHON = Language(call=calls.call, fail=reports.fail, run_body=functions.run_body)


class Translation(NamedTuple):
    module: ir.Module
    dependencies: Dependencies
    needs: Needs
    has_log: bool  # if so, `slots.LOG` follows the arguments


def translate(
    roots: Sequence[Any],
    signature: Signature,
    options: ir.Options,
    target: Target,
    returns: bool,
    threads_may_fail: bool,
) -> Translation:
    """With `returns`, it is one of pyptx's own functions, which gives a number and has no log."""
    decisions = Decisions(can_fail=threads_may_fail)
    while True:
        entry = ir.Function(roots[0].__name__)
        entry.options = options
        cx = Context(_PYTHON, entry, Dependencies(roots), signature, target, decisions)
        try:
            return _attempt(cx, roots[0], returns)
        except Restart:
            pass
        except CompileError as error:
            if not repetition.may_unlock(cx, error):
                raise


def _attempt(cx: Context, function: FunctionType, returns: bool) -> Translation:
    def check_result(value: Value) -> Value:
        if not returns and not is_none(value):
            raise CompileError(
                f"a kernel cannot return {describe(value)}", "write results to an array"
            )
        return value

    entry, code = cx.kernel.entry, code_of(function)
    parameters = ParameterList(cx)
    bound = parameters.bind()
    derived.begin_kernel(cx)
    log = _hidden(cx, slots.LOG, is_absent=returns)
    grid = _hidden(cx, slots.GRID) if cx.signature.cooperative else []
    with suppress(Unreachable):
        if cx.signature.rays:
            launches.begin(cx)
        result = inlining.expand(cx, Closure(code, {}, {}), bound, check_result)
        returned = [result.ir] if isinstance(result, Number) else []
        cx.b.emit(ops.RETURN, returned)
        entry.results = [value.type for value in returned]

    module = ir.Module(entry, _callees(cx), cx.options)
    module.cluster = cx.signature.cluster
    module.span = code.definition.span(code.definition.node)
    module.arrays = parameters.arrays
    module.overlaps = [(module.arrays[i], module.arrays[j]) for i, j in cx.signature.overlaps]
    if parameters.has_list:
        module.overlaps = list(itertools.combinations(module.arrays, 2))
    # What follows calls functions of pyptx's own, which need a frame to be called from.
    cx.frames.append(Frame(code, {}, None, NONE, lambda x: x, Label(), stamp()))
    cx.state = State({}, {})
    if cx.signature.rays:
        launches.end(cx, module)
    gradients.refuse_stale_loads(cx, module)
    if cx.kernel.has_tiles:
        _lower_tiles(cx, module)
    if cx.kernel.launch_waits:
        launch_order.settle(cx, module)
    if cx.signature.derivations:
        derived.end_kernel(cx, module, parameters.views)
    cx.frames.pop()
    has_log = not returns and bool(cx.kernel.sites or cx.kernel.outlines or cx.kernel.uses_log)
    entry.body.params += [*log, *grid] if has_log else grid
    programs = [program.function for program in module.programs]
    module.functions = list(dict.fromkeys([entry, *_callees(cx), *programs]))
    if cx.kernel.has_derivatives:
        derived.limit_tapes(cx, module)
    module.tensor_maps = len(cx.kernel.tensor_maps) if cx.target.has_ptx else 0
    checking.clear_meeting_words(cx, module)
    return Translation(module, cx.dependencies, cx.kernel, has_log)


def _callees(cx: Context) -> list[ir.Function]:
    return [outline.function for outline in cx.kernel.outlines.values()]


def _lower_tiles(cx: Context, module: ir.Module) -> None:
    from pyptx.frontend.tiles import lowering

    target = cx.target
    if cx.signature.derivations:  # only plain arithmetic and plain accesses have derivatives
        cx.target = replace(target, has_ptx=False, has_tensor_cores=False, capability=0)
    lowering.lower(cx, module)
    cx.target = target


def _hidden(cx: Context, hidden: Sequence[slots.Slot], is_absent: bool = False) -> list[ir.Value]:
    values = [constant(0, slot.type) if is_absent else ir.Value(slot.type) for slot in hidden]
    for slot, value in zip(hidden, values, strict=True):
        cx.function.hidden[slot.suffix.strip("<>")] = value
        cx.kernel.entry.names[value] = slot.suffix
    return values
