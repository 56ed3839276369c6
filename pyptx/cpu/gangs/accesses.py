"""A gang's loads and stores: as one run of memory where the lanes' addresses allow it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pyptx.abi.host import SCRATCH_MARGIN
from pyptx.cpu.gangs.values import LaneEmitter
from pyptx.ir import ops
from pyptx.ir.nodes import Op
from pyptx.ir.types import BOOL, I32, I64, PTR, Type, round_up
from pyptx.llvm import memory

_SHARED = (ops.SHARED, ops.DYNAMIC_SHARED, ops.SHARED_POINTER, ops.MODEL_STATE)
_MAX_SPARSENESS = 4  # items in a run, for each one that is wanted
_MAX_RUN_BYTES = SCRATCH_MARGIN
_PREFETCH_BYTES = 256
_MAX_STACK_BYTES = 16 << 10  # for all lanes' copies of one local array


class Run(NamedTuple):
    """Adjacent items in memory, which hold all that an access moves."""

    start: int  # in bytes, from lane 0's address
    length: int
    places: list[list[int]]  # for each value that is moved, where in the run each lane has it

    @property
    def owners(self) -> dict[int, tuple[int, int]]:
        """For each place in use, the value and the (last) lane."""
        return {at: (i, lane) for i, row in enumerate(self.places) for lane, at in enumerate(row)}


def _type_and_count(op: Op) -> tuple[Type, int]:
    values = op.results or op.args[1:]
    return values[0].type, len(values)


def run_of(e: LaneEmitter, op: Op) -> Run | None:
    offsets, (type, count) = e.flow[op.args[0]].offsets, _type_and_count(op)
    if not offsets or any(offset % type.size for offset in offsets):
        return None
    start = min(offsets)
    places = [[(offset - start) // type.size + i for offset in offsets] for i in range(count)]
    run = Run(start, max(places[-1]) + 1, places)
    if run.length > _MAX_SPARSENESS * e.size * count or run.length * type.size > _MAX_RUN_BYTES:
        return None
    can_be_masked = len(run.owners) == e.size * count
    return run if can_be_masked or (op.spec is ops.LOAD and _is_own(e, op)) else None


def _is_own(e: LaneEmitter, op: Op) -> bool:
    """Whether the whole run may be read and written, as no other host thread uses that memory."""
    pointer = op.args[0]
    if array := e.flow.interleaved.get(pointer):
        shape, size = e.flow[pointer], array.item_size
        return shape.is_sure and shape.offsets == tuple(range(0, size * e.size, size))
    origins = e.origins(pointer)
    return bool(origins) and all(isinstance(x, Op) and x.spec in _SHARED for x in origins)


def local(e: LaneEmitter, op: Op) -> str:
    buffer = op.attrs["buffer"]
    size, align = round_up(buffer.size, buffer.align) * e.size, max(buffer.align, 16)
    array = e.flow.interleaved.get(op.result)
    is_brief = array is not None and e.lifetimes.kept.isdisjoint(array.pointers)
    if size > _MAX_STACK_BYTES or op in e.flow.apart or (e.lifetimes.barriers and not is_brief):
        return e.in_frame("%arrays", size, align)
    name = e.fresh()
    e.local_bytes += size
    e.prologue.append(f"{name} = alloca [{size} x i8], align {align}")
    e.do(f"call void @llvm.memset(ptr {name}, i8 0, i64 {size}, i1 0)")
    return name


def access(e: LaneEmitter, op: Op) -> Sequence[str] | str | None:
    pointer = op.args[0]
    shape, type = e.flow[pointer], _type_and_count(op)[0]
    if all(e.flow[arg].is_uniform for arg in op.args):
        return memory.RULES[op.spec](e, op)
    if (run := run_of(e, op)) is None:
        return _scattered(e, op)
    if shape.is_sure:
        return _in_run(e, op, run, e.held(pointer))
    first, is_as_guessed = _test_guess(e, op)
    types = [e.wide(type)] * len(op.results)
    ways = (lambda: _in_run(e, op, run, first)), (lambda: _each_lane(e, op))
    return e.either(is_as_guessed, types, *ways)


def _test_guess(e: LaneEmitter, op: Op) -> tuple[str, str]:
    """Lane 0's address if the offsets are as guessed, and whether they are."""
    wide, offsets = e.wide(PTR), e.flow[op.args[0]].offsets
    back = e.numbers(I64, [-offset for offset in offsets])
    firsts = e.let(f"getelementptr i8, {wide} {e.vector(op.args[0])}, {back}")
    first = e.let(f"extractelement {wide} {firsts}, i32 {e.first_lane(e.bits(e.mask))}")
    others = e.among_running(e.let(f"icmp ne {wide} {firsts}, {e.splat(PTR, first)}"))
    return first, e.let(f"xor i1 {e.has_any(others)}, 1")


def _each_lane(e: LaneEmitter, op: Op) -> list[str]:
    """By calls of one function for each type: a loop at every access takes long to compile."""
    type, count = _type_and_count(op)
    wide, addresses, results = e.wide(type), e.vector(op.args[0]), []
    name = f"@{op.spec}.{e.type(type)}"
    e.globals[name] = _lane_loop(name, e.size, e.type(type), op.spec is ops.STORE)
    running = f"i{e.size} {e.bits(e.mask)}"
    for i in range(count):
        args = f"{e.wide(PTR)} {addresses}, i64 {i * type.size}, {running}"
        if op.spec is ops.STORE:
            e.do(f"call {wide} {name}({args}, {wide} {e.vector(op.args[1 + i])})")
        else:
            results.append(e.let(f"call {wide} {name}({args}, {wide} zeroinitializer)"))
    return results


def _lane_loop(name: str, size: int, item: str, is_store: bool) -> str:
    """Moves `%values` to or from `%offset` bytes past each address, for the lanes `%running`."""
    wide, word = f"<{size} x {item}>", f"i{size}"
    source, target = ("%cell", "%at") if is_store else ("%at", "%cell")
    params = f"<{size} x ptr> %addresses, i64 %offset, {word} %running, {wide} %values"
    return f"""
define internal {wide} {name}({params}) noinline nounwind {{
entry:
  %pointers = alloca <{size} x ptr>
  %items = alloca {wide}
  store <{size} x ptr> %addresses, ptr %pointers
  store {wide} %values, ptr %items
  br label %each
each:
  %left = phi {word} [%running, %entry], [%rest, %each]
  %lane = call {word} @llvm.cttz({word} %left, i1 1)
  %own = getelementptr ptr, ptr %pointers, {word} %lane
  %address = load ptr, ptr %own
  %at = getelementptr i8, ptr %address, i64 %offset
  %cell = getelementptr {item}, ptr %items, {word} %lane
  %item = load {item}, ptr {source}, align 1
  store {item} %item, ptr {target}, align 1
  %lower = add {word} %left, -1
  %rest = and {word} %left, %lower
  %more = icmp ne {word} %rest, 0
  br i1 %more, label %each, label %done
done:
  %result = load {wide}, ptr %items
  ret {wide} %result
}}"""


def _scattered(e: LaneEmitter, op: Op) -> list[str]:
    type, count = _type_and_count(op)
    if not e.has_masked_access or type.bits < 32 or e.flow[op.args[0]].is_uniform:
        return _each_lane(e, op)
    wide, first, results = e.wide(type), e.vector(op.args[0]), []
    mask = f"{e.wide(BOOL)} {e.mask}"
    for i in range(count):
        addresses = e.let(f"getelementptr i8, {e.wide(PTR)} {first}, i64 {i * type.size}")
        operands = f"{e.wide(PTR)} align 1 {addresses}, {mask}"
        if op.spec is ops.STORE:
            e.do(f"call void @llvm.masked.scatter({wide} {e.vector(op.args[1 + i])}, {operands})")
        else:
            results.append(
                e.let(f"call {wide} @llvm.masked.gather({operands}, {wide} zeroinitializer)")
            )
    return results


def _in_run(e: LaneEmitter, op: Op, run: Run, first: str) -> list[str]:
    type = _type_and_count(op)[0]
    address = e.let(f"getelementptr i8, ptr {first}, i64 {run.start}")
    whole = f"<{run.length} x {e.type(type)}>"
    is_own = _is_own(e, op)

    def load() -> str:
        return e.let(f"load {whole}, ptr {address}, align 1")

    def store(items: str) -> list[str]:
        e.do(f"store {whole} {items}, ptr {address}, align 1")
        return []

    def taken_apart(items: str) -> list[str]:
        return [_picked(e, whole, items, "poison", places) for places in run.places]

    if is_own and op.spec is ops.LOAD:
        return taken_apart(load())
    owners = run.owners
    lanes = [owners[at][1] if at in owners else e.size for at in range(run.length)]
    wanted = _picked(e, e.wide(BOOL), e.mask, "zeroinitializer", lanes)
    mask = f"<{run.length} x i1> {wanted}"
    items = _put_together(e, op, run) if op.spec is ops.STORE else ""
    if is_own:
        return store(e.let(f"select {mask}, {whole} {items}, {whole} {load()}"))
    if e.has_masked_access:  # on some processors, masked accesses do not start the prefetcher
        ahead = e.let(f"getelementptr i8, ptr {address}, i64 {_PREFETCH_BYTES}")
        e.do(f"call void @llvm.prefetch(ptr {ahead}, i32 0, i32 3, i32 1)")
    if e.has_masked_access and items:
        e.do(f"call void @llvm.masked.store({whole} {items}, ptr align 1 {address}, {mask})")
        return []
    if e.has_masked_access:
        operands = f"ptr align 1 {address}, {mask}, {whole} zeroinitializer"
        return taken_apart(e.let(f"call {whole} @llvm.masked.load({operands})"))
    if len(owners) < run.length:
        return _each_lane(e, op)
    is_full = e.let(f"icmp eq i{e.size} {e.bits(e.mask)}, -1")
    ways = (lambda: store(items) if items else taken_apart(load())), (lambda: _each_lane(e, op))
    return e.either(is_full, [e.wide(type)] * len(op.results), *ways)


def _picked(e: LaneEmitter, type: str, first: str, second: str, places: Sequence[int]) -> str:
    if type.startswith(f"<{len(places)} ") and list(places) == list(range(len(places))):
        return first
    return e.let(f"shufflevector {type} {first}, {type} {second}, {e.numbers(I32, places)}")


def _put_together(e: LaneEmitter, op: Op, run: Run) -> str:
    """The values of a store, in the order of memory."""
    type = op.args[1].type
    parts, length = [e.vector(value) for value in op.args[1:]], e.size
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], "zeroinitializer"], strict=False)
        parts = [_picked(e, f"<{length} x {e.type(type)}>", *x, range(2 * length)) for x in pairs]
        length *= 2
    owners = run.owners
    order = [i * e.size + lane for i, lane in (owners.get(at, (0, 0)) for at in range(run.length))]
    return _picked(e, f"<{length} x {e.type(type)}>", parts[0], "poison", order)
