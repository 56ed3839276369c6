"""Translates a kernel, for one signature, into a verified and optimised module."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any, NamedTuple

from pyptx.errors import CompileError, locate
from pyptx.frontend import (  # noqa: F401 (the rule modules register themselves)
    asm_rules,
    atomic_rules,
    binding,
    breakpoints,
    builtin_rules,
    checks,
    hardware_rules,
    inlining,
    linking_rules,
    loops,
    math_rules,
    memory_rules,
    views,
)
from pyptx.frontend.context import Context, Decisions, Restart, Site, Unreachable
from pyptx.frontend.dependencies import Dependencies
from pyptx.frontend.parameters import ParameterList
from pyptx.frontend.values import Closure, Number, Value, describe, is_none
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.dead_code import remove_dead_code
from pyptx.ir.effects import mark_noalias, read_pointers, written_pointers
from pyptx.ir.flatten import flatten_branches
from pyptx.ir.narrow import narrow
from pyptx.ir.shared_memory import lay_out_shared
from pyptx.ir.types import PTR, U64
from pyptx.ir.verify import verify
from pyptx.lang.signature import Signature, Target, TensorMap

_PYTHON_FRAMES = 12_000  # enough for the deepest nesting that the other limits allow


class Translation(NamedTuple):
    module: ir.Module
    dependencies: Dependencies
    written: list[int]  # the numbers of the arrays that it may write
    reads: list[bool]  # for each array, whether it may be read
    sites: list[Site]
    has_log: bool  # if so, the log's address and the kernel's number follow the parameters
    shared_bytes: int
    dynamic_shared_bytes: int
    needs_stack: bool
    tensor_maps: list[TensorMap]
    noted_types: list[Any]


@contextmanager
def room_to_compile() -> Iterator[None]:
    """Allow deep recursion, and pause the collector: its passes would make the time superlinear."""
    limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    gc.disable()
    sys.setrecursionlimit(max(limit, _PYTHON_FRAMES))
    try:
        yield
    except RecursionError:
        hint = "move part of it into a loop, or into @px.func(inline=False)"
        raise CompileError("the kernel nests too deeply to compile", hint) from None
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


def translate(
    roots: Sequence[Any],
    signature: Signature,
    options: ir.Options,
    target: Target,
    returns: bool = False,
) -> Translation:
    """`roots` has the function, then the constant arguments, then the classes in `signature`."""
    decisions = Decisions()
    while True:
        cx = Context(
            ir.Function(roots[0].__name__), Dependencies(roots), options, target, decisions
        )
        cx.signature, cx.entry.options = signature, options
        try:
            return _translate(cx, roots[0], roots[1:], signature, returns)
        except Restart:
            pass
        except CompileError as error:
            if not loops.may_unlock(cx, error):
                raise


def _translate(
    cx: Context,
    function: FunctionType,
    constants: Sequence[Any],
    signature: Signature,
    returns: bool,
) -> Translation:
    def check_result(value: Value) -> Value:
        if not returns and not is_none(value):
            raise CompileError(
                f"a kernel cannot return {describe(value)}", "write results to an array"
            )
        return value

    entry, code = cx.entry, inlining.code_of(function)
    names = binding.parameters_of(cx.dependencies.read("attribute", function, "__code__"))
    parameters = ParameterList(cx, iter(constants))
    pairs = zip([*names.names, *filter(None, [names.rest])], signature.args, strict=True)
    bound = {name: parameters.add(argument, name) for name, argument in pairs}
    hidden = cx.hidden[entry, "log"], cx.hidden[entry, "kernel"] = ir.Value(PTR), ir.Value(U64)
    entry.names.update(zip(hidden, ("<log>", "<kernel>"), strict=True))
    if signature.cooperative:
        cx.hidden[entry, "grid"] = ir.Value(PTR)
        entry.names[cx.hidden[entry, "grid"]] = "<grid>"
    if returns:  # pyptx's own code has no log
        cx.hidden[entry, "log"], cx.hidden[entry, "kernel"] = constant(0, PTR), constant(0, U64)
    with suppress(Unreachable):
        result = inlining.expand(cx, Closure(code, {}, {}), bound, check_result)
        entry.results = [
            x.type
            for x in cx.b.emit(ops.RETURN, [result.ir] if isinstance(result, Number) else []).args
        ]
    has_log = bool(cx.sites or cx.outlines or cx.uses_log) and not returns
    entry.body.params += hidden if has_log else ()
    entry.body.params += [cx.hidden[entry, "grid"]] if signature.cooperative else []
    module = ir.Module(entry, [outline.function for outline in cx.outlines.values()], cx.options)
    module.cluster, module.span = signature.cluster, code.definition.span(code.definition.node)
    module.tensor_maps = len(cx.tensor_maps) * (cx.target.kind == "cuda")
    for each in module.functions:
        remove_dead_code(each)
        if cx.options.optimize:
            narrow(each)
            remove_dead_code(each)
            flatten_branches(each)
    checks.settle_failure(cx, module)
    verify(module)
    written, read = written_pointers(module), read_pointers(module)
    arrays = parameters.arrays
    module.overlaps = [(arrays[i], arrays[j]) for i, j in signature.overlaps]
    module.changing = written.intersection(arrays).union(
        *(pair for pair in module.overlaps if written.intersection(pair))
    )
    if cx.options.optimize:
        mark_noalias(module, parameters.arrays, written, signature.overlaps)
    try:
        _check_memory(cx, module)
    except CompileError as error:
        locate(error, module.span)
        raise
    numbers = [i for i, array in enumerate(parameters.arrays) if array in written]
    shared = lay_out_shared(module).size
    return Translation(
        module,
        cx.dependencies,
        numbers,
        [array in read for array in parameters.arrays],
        cx.sites,
        has_log,
        shared,
        cx.dynamic_shared_bytes,
        cx.needs_stack,
        cx.tensor_maps,
        cx.noted_types,
    )


def _check_memory(cx: Context, module: ir.Module) -> None:
    limits = {
        ops.SHARED: cx.target.shared_limit,
        ops.LOCAL: cx.target.stack_bytes // 2 if cx.needs_stack else memory_rules.MAX_LOCAL_BYTES,
        ops.CONSTANT: views.MAX_CONSTANT_BYTES,
    }
    totals, seen = dict.fromkeys(limits, 0), set()
    for op in module.walk():
        if op.spec in limits and (buffer := op.attrs["buffer"]) not in seen:
            seen.add(buffer)
            totals[op.spec] += -totals[op.spec] % buffer.align + buffer.size
            if totals[op.spec] > limits[op.spec]:
                problem = (
                    f"the kernel needs {totals[op.spec]} bytes of {op.spec} memory; the limit is "
                    f"{limits[op.spec]}"
                )
                raise CompileError(problem, "make the arrays smaller, or reuse one", op.span)
