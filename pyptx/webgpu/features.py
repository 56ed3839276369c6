"""What adapters differ in, and the refusal of all that WebGPU cannot do."""

from __future__ import annotations

from pyptx.abi.machine import Adapter
from pyptx.errors import CompileError
from pyptx.ir import ops
from pyptx.ir.nodes import Function, Module, Op, Region
from pyptx.ir.types import F64

ATOMICS = frozenset({ops.ATOMIC, ops.ATOMIC_CAS, ops.ATOMIC_LOAD, ops.ATOMIC_STORE})
_BRANCH = 'put it under `if px.target.kind != "webgpu":`, or use another device'
_MISSING = {
    ops.CLOCK: "clock",
    ops.POINTER: "raw addresses",
    ops.CALL_ADDRESS: "raw addresses",
    ops.EXTERN: "heap",
    **dict.fromkeys((ops.CLUSTER_BARRIER, ops.PEER), "clusters"),
    **dict.fromkeys(
        (ops.SHARED_ADDRESS, ops.SHARED_POINTER, ops.MODEL_STATE, ops.WAIT_WHILE),
        "tensor cores, asynchronous copies or named barriers",
    ),
}


def is_wide_atomic(op: Op) -> bool:
    """The log's atomics do not count: they need only their low word."""
    sizes = {value.type.bits for value in (*op.args[1:], *op.results)}
    return op.spec in ATOMICS and sizes == {64} and "private" not in op.attrs


def _problem(op: Op, features: Adapter) -> tuple[str, str] | None:
    if op.spec in _MISSING:
        return f"WebGPU has no {_MISSING[op.spec]}", _BRANCH
    if op.spec is ops.FENCE or (op.spec in ATOMICS and op.attrs["order"] != "relaxed"):
        hint = "order a block's accesses with px.sync_threads(), and a grid's with a second launch"
        return "WebGPU has no fences, and only relaxed atomics", hint
    if not features.wide_atomics and is_wide_atomic(op):
        return "WebGPU has no 64-bit atomics on this adapter", "use a 32-bit array"
    if not features.f64 and any(x.type is F64 for x in (*op.args, *op.results)):
        hint = "use px.f32; `int / int`, and an integer times a Python float, are f64 too"
        return "WebGPU has no f64 on this adapter", hint
    return None


def called_functions(module: Module) -> list[Function]:
    """Those that the entry reaches, each after its callees."""
    started: set[Function] = set()
    finished: list[Function] = []

    def visit(function: Function) -> None:
        started.add(function)
        for op in function.body.walk():
            if op.spec is not ops.CALL:
                continue
            callee = op.attrs["function"]
            if callee not in started:
                visit(callee)
            elif callee not in finished:
                raise CompileError("WebGPU has no recursion", "write it as a loop", op.span)
        finished.append(function)

    visit(module.entry)
    return finished


def refuse_what_is_missing(module: Module, features: Adapter) -> None:
    if module.cluster != (1, 1, 1):
        raise CompileError("WebGPU has no clusters", "leave out `cluster=`", module.span)
    for function in reversed(called_functions(module)):
        for op in function.body.walk():
            if not op.regions and op.spec not in ops.TERMINATORS:
                if problem := _problem(op, features):
                    raise CompileError(*problem, op.span or module.span)


def _adds_level(op: Op, is_last: bool) -> bool:
    """Not a branch that has no other inside, nor one that ends where another construct does."""
    held = [x for region in op.regions for x in region.ops if x.spec not in ops.TERMINATORS]
    inner = [x for x in held if x.regions or x.spec is ops.CALL]
    if op.spec is ops.BLOCK and inner == held[-1:] and all(x.spec is ops.LOOP for x in inner):
        return False
    return op.spec is ops.LOOP or (bool(inner) and not is_last)


def _deepest_nest(module: Module) -> list[Op]:
    """The constructs, from the outside in, at whose ends threads that parted must meet again."""
    nests: dict[Function, list[Op]] = {}

    def within(region: Region, is_branch: bool) -> list[Op]:
        found: list[list[Op]] = [[]]
        for i, op in enumerate(region.ops):
            if op.spec is ops.CALL:
                found.append(nests[op.attrs["function"]])
            elif op.regions:
                inner = max((within(x, op.spec is not ops.LOOP) for x in op.regions), key=len)
                is_last = is_branch and all(x.spec in ops.TERMINATORS for x in region.ops[i + 1 :])
                found.append([op, *inner] if _adds_level(op, is_last) else inner)
        return max(found, key=len)

    for function in called_functions(module):
        nests[function] = within(function.body, False)
    return nests[module.entry]


def refuse_deep_nests(module: Module, features: Adapter) -> None:
    nest = _deepest_nest(module)
    most = features.max_nesting
    if len(nest) > most:
        problem = f"WebGPU has no nests of {len(nest)} loops and branches on this adapter"
        hint = "merge some of the loops, or split the kernel"
        span = nest[most].span or module.span
        raise CompileError(f"{problem}: the limit is {most}", hint, span)
