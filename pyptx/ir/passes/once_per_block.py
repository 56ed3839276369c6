"""Has one thread of each block compute costly functions of the kernel's scalar arguments.

An f64 `pow` takes some 200 instructions, which is more than a kernel that memory limits has to
spare. The other threads wait for the result at a barrier, and read it from shared memory. It comes
from the same ops as before, so it has the same bits.
"""

from __future__ import annotations

from collections.abc import Iterator

from pyptx.ir import ops
from pyptx.ir.analysis.costs import is_costly
from pyptx.ir.builder import Builder
from pyptx.ir.copying import clone
from pyptx.ir.nodes import Buffer, Constant, Function, Module, Op, Region, Value
from pyptx.ir.passes.dead_code import sweep_function
from pyptx.ir.types import F32, F64, I32, I64, PTR

_WARP, _MAX_THREADS = 32, 1024
# These are defined for all operands, so they can be computed ahead of the tests that guard them.
_HARMLESS = frozenset(
    {*ops.RING, ops.DIV, ops.MIN, ops.MAX, ops.NEG, ops.ABS, ops.FMA, ops.MATH, ops.CONVERT}
)
# A kernel with any of these may have counted on every byte of its shared memory.
_MAY_USE_SHARED = frozenset({ops.SHARED, ops.DYNAMIC_SHARED, ops.ASM, ops.EXTERN, ops.LAUNCH})


def compute_once_per_block(module: Module) -> None:
    entry = module.entry
    if not any(map(is_costly, entry.body.walk())):
        return
    if any(op.spec in _MAY_USE_SHARED for op in module.walk()):
        return
    invariant, causes = _invariants(entry)
    read = {x for op in entry.body.walk() if op not in invariant for x in op.args}
    groups: dict[frozenset[Op], list[Op]] = {}  # the results to share, by their costly ops
    for op in invariant:
        if causes[op.result] and op.result in read:
            groups.setdefault(causes[op.result], []).append(op)
    if not groups:
        return

    b = Builder(prologue := Region())
    b.span = module.span
    _prefetch(b, entry.body.ops, {x: x for x in (*module.arrays, *_integers(entry))})
    thread, last = _thread_numbers(b)
    places = {op: _new_place(b, op.result) for group in groups.values() for op in group}
    for number, group in enumerate(groups.values()):  # each in another warp, so that they overlap
        is_chosen = b.apply(ops.EQ, thread, b.apply(ops.MIN, last, number * _WARP))
        branch = b.emit(ops.IF, [is_chosen])
        branch.regions = [_computing(group, list(invariant), places), Region()]
        for region in branch.regions:
            Builder(region).emit(ops.EXIT, target=branch)
    b.emit(ops.BARRIER)
    for op, place in places.items():
        op.spec, op.args, op.attrs = ops.LOAD, [place], {"align": op.result.type.size}
    entry.body.ops[:0] = prologue.ops
    sweep_function(entry)


def _invariants(entry: Function) -> tuple[dict[Op, None], dict[Value, frozenset[Op]]]:
    """In order, the ops that depend only on arguments; and the costly ops behind each value."""
    invariant: dict[Op, None] = {}
    causes = {x: frozenset[Op]() for x in entry.body.params if x.type is not PTR}
    makers = {result: op for op in entry.body.walk() for result in op.results}

    def is_invariant(value: Value) -> bool:
        return value in causes or isinstance(value, Constant)

    def tests_bounds(condition: Value) -> bool:
        if (op := makers.get(condition)) is None:
            return False
        if op.spec in (ops.AND, ops.CONVERT):
            return all(map(tests_bounds, op.args))
        is_order = op.spec in (ops.LT, ops.LE) and op.args[0].type.is_int
        return is_order and not all(map(is_invariant, op.args))

    def usual_path(region: Region) -> Iterator[Op]:
        """What is under any other test may be rare, and no block should wait for that."""
        for op in region.ops:
            yield op
            if op.spec is not ops.IF or tests_bounds(op.args[0]):
                for inner in op.regions:
                    yield from usual_path(inner)

    for op in usual_path(entry.body):
        is_harmless = op.spec in _HARMLESS and op.result.type in (F32, F64, I32, I64)
        if is_harmless and all(map(is_invariant, op.args)):
            invariant[op] = None
            is_foldable = all(isinstance(x, Constant) for x in op.args)
            own = frozenset([op] if is_costly(op) and not is_foldable else [])
            causes[op.result] = own.union(*(causes.get(x, ()) for x in op.args))
    return invariant, causes


def _integers(entry: Function) -> list[Value]:
    return [x for x in entry.body.params if x.type.is_int]


def _prefetch(b: Builder, path: list[Op], copies: dict[Value, Value]) -> None:
    """Ask for what the first loads will read, so that memory works while the block waits."""
    for place, op in enumerate(path):
        is_known = all(x in copies or isinstance(x, Constant) for x in op.args)
        if op.spec is ops.BLOCK:
            return _prefetch(b, op.regions[0].ops, copies)
        if op.spec is ops.IF and is_known:
            branch = b.emit(ops.IF, [copies.get(op.args[0], op.args[0])])
            branch.regions = [Region(), Region()]
            has_gone_on = False  # past the branch, as after an early return
            for side, region in zip(op.regions, branch.regions, strict=True):
                goes_on = side.ops[0].attrs.get("target") is op and not has_gone_on
                has_gone_on |= goes_on
                _prefetch(Builder(region), path[place + 1 :] if goes_on else side.ops, copies)
                Builder(region).emit(ops.EXIT, target=branch)
        if op.spec.effect > ops.Effect.READ:
            break
        if is_known and op.spec is ops.LOAD:
            b.emit(ops.PREFETCH, [copies[op.args[0]]], read_only=True)
        elif is_known and _is_address_arithmetic(op):
            b.region.ops.append(clone(op, copies, {}))


def _is_address_arithmetic(op: Op) -> bool:
    """In arguments alone: other memory has no place in the L2 cache."""
    if op.spec.effect is not ops.Effect.PURE or len(op.results) != 1 or op.result.type.is_float:
        return False
    return op.result.type is not PTR or op.spec in (ops.OFFSET, ops.CONVERT)


def _thread_numbers(b: Builder) -> tuple[Value, Value]:
    """This thread's number in its block, and the last thread's."""
    thread: Value = Constant(I32, 0)
    count: Value = Constant(I32, 1)
    most = _MAX_THREADS
    for axis in "xyz":
        index = b.value(ops.REGISTER, [], I32, name=f"thread_idx.{axis}", low=0, high=most - 1)
        length = b.value(ops.REGISTER, [], I32, name=f"block_dim.{axis}", low=1, high=most)
        thread = b.apply(ops.ADD, thread, b.apply(ops.MUL, index, count))
        count = b.apply(ops.MUL, count, length)
    return thread, b.apply(ops.SUB, count, 1)


def _new_place(b: Builder, value: Value) -> Value:
    return b.value(ops.SHARED, [], PTR, buffer=Buffer(value.type.size, value.type.size))


def _computing(wanted: list[Op], invariant: list[Op], places: dict[Op, Value]) -> Region:
    """A region that computes and stores the `wanted` results. Its unused ops are swept later."""
    b = Builder(Region())
    copies: dict[Value, Value] = {}
    for op in invariant:
        # What a pass has proved, such as `nsw`, may hold only where the op stood.
        attrs = {name: x for name, x in op.attrs.items() if name in ("name", "exact")}
        b.span = op.span
        args = [copies.get(x, x) for x in op.args]
        copies[op.result] = b.emit(op.spec, args, [op.result.type], **attrs).result
        if op in wanted:
            b.emit(ops.STORE, [places[op], copies[op.result]], align=op.result.type.size)
    return b.region
