"""The rules that differ on the CPU: how one GPU thread becomes a host function or coroutine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from pyptx.abi.host import CLUSTER_STRIDE
from pyptx.cpu.interruption import places_to_look
from pyptx.cpu.scheduler import WARP, WARP_BYTES
from pyptx.cpu.spins import READS_ATOMICALLY, atomic_spins
from pyptx.errors import CompileError, Span
from pyptx.ir import ops
from pyptx.ir.analysis.shared_memory import lay_out_shared
from pyptx.ir.analysis.unrolling import sure_hint
from pyptx.ir.nodes import Function, Module, Op, Value
from pyptx.ir.passes.expand import ATOMIC_UPDATES
from pyptx.ir.types import F16, F32, F64, I64, NARROW_FLOATS
from pyptx.llvm import arithmetic, memory
from pyptx.llvm.emitter import Emitter, Rule

_MOST_UNROLLED_OPS = 12_000
AXES = "xyz"
BLOCK_REGISTERS = [
    *(f"{name}.{axis}" for name in ("block_idx", "block_dim", "grid_dim") for axis in AXES),
    "dynamic_shared_bytes",
]
BLOCK_PARAMS = ["ptr %scratch", "ptr %alarm", *(f"i32 %{name}" for name in BLOCK_REGISTERS)]
THREAD_PARAMS = [*BLOCK_PARAMS, *(f"i32 %thread_idx.{axis}" for axis in AXES), "i32 %linear"]
# Steps `%y`, `%z` and the first thread's number, `%base`, to a block's next row, if it has `%more`.
NEXT_ROW = """\
  %end = add nuw nsw i32 %base, %block_dim.x
  %below = add nuw nsw i32 %y, 1
  %carry = icmp eq i32 %below, %block_dim.y
  %next_y = select i1 %carry, i32 0, i32 %below
  %step = zext i1 %carry to i32
  %next_z = add nuw nsw i32 %z, %step
  %more = icmp slt i32 %next_z, %block_dim.z"""

WARP_OPS = (ops.WARP_SYNC, ops.SHUFFLE, ops.BALLOT, ops.MATCH, ops.ACTIVE_MASK)
SCHEDULED = frozenset(
    {*WARP_OPS, ops.BARRIER, ops.BARRIER_COUNT, ops.CLUSTER_BARRIER}
    | {ops.WAIT_WHILE, ops.PEER, ops.MODEL_STATE}
)
_ONLY_IN_F64 = frozenset({"hypot", "ldexp"})  # Windows' C library has no `hypotf` or `ldexpf`


class Wait(NamedTuple):
    span: Span | None
    is_warp_op: bool


def stack_bytes_of(function: Function) -> int:
    """For one thread: local arrays (twice, for the checker), and a spill of every value."""
    return sum(
        2 * op.attrs["buffer"].size if op.spec is ops.LOCAL else 8 * len(op.results)
        for op in function.body.walk()
    )


def _register(e: CpuEmitter, op: Op) -> str:
    name = op.attrs["name"]
    return e.let("and i32 %linear, 31") if name == "lane" else f"%{name}"


def _shared(e: CpuEmitter, op: Op) -> str:
    offset = e.shared.offsets[op.attrs["buffer"]] if op.spec is ops.SHARED else e.shared.size
    return e.let(f"getelementptr i8, ptr %scratch, i32 {offset}")


def _local(e: CpuEmitter, op: Op) -> str:
    name = memory.local(e, op)
    # To LLVM, a branch on uninitialised memory is licence to crash.
    e.do(f"call void @llvm.memset(ptr {name}, i8 0, i64 {op.attrs['buffer'].size}, i1 0)")
    return name


def _math(e: CpuEmitter, op: Op) -> str:
    name, t = op.attrs["name"], e.type(op.result.type)
    if name in arithmetic.MATH_INTRINSICS:
        return arithmetic.intrinsic(e, op, arithmetic.MATH_INTRINSICS[name])
    if name == "rsqrt":
        return e.let(
            f"fdiv {t} {e.number(op.result.type, '1.0')}, {arithmetic.intrinsic(e, op, 'sqrt')}"
        )
    if op.result.type is F32 and name in _ONLY_IN_F64:
        return _in_f64(e, op)
    symbol = f"{name}f" if op.result.type is F32 else name
    return arithmetic.call_library(e, op, symbol, "nounwind willreturn memory(none)")


def _in_f64(e: CpuEmitter, op: Op) -> str:
    args = [Value(F64) for _ in op.args]
    for wide, arg in zip(args, op.args, strict=True):
        e.names[wide] = e.let(f"fpext {e.typed(arg)} to double")
    result = _math(e, Op(op.spec, args, [Value(F64)], op.attrs))
    return e.let(f"fptrunc double {result} to float")


def _convert(e: CpuEmitter, op: Op) -> str:
    """An f16 is held as an integer. It is only converted here if the processor can widen it."""
    if op.args[0].type is not F16 or op.result.type is F16:
        return arithmetic.convert(e, op)
    halves = e.type(F16).replace("i16", "half")
    half = e.let(f"bitcast {e.typed(*op.args)} to {halves}")
    return e.let(f"fpext {halves} {half} to {e.type(op.result.type)}")


def _atomic(e: CpuEmitter, op: Op) -> str:
    """One host thread runs a whole cluster, so its shared memory needs no locked instruction."""
    if op.attrs["space"] != "shared":
        return memory.atomic(e, op)
    pointer, operand = op.args
    old, t = Value(operand.type), e.type(operand.type)
    e.names[old] = e.let(f"load {t}, {e.typed(pointer)}")
    new = e.name(operand)
    if spec := ATOMIC_UPDATES.get(op.attrs["name"]):
        new = str(arithmetic.RULES[spec](e, Op(spec, [old, operand], op.results, {"exact": True})))
    e.do(f"store {t} {new}, {e.typed(pointer)}")
    return e.names[old]


def _yielding(rule: Rule) -> Rule:
    def lower(e: CpuEmitter, op: Op) -> str:
        result = str(rule(e, op))
        if op in e.spins:
            e.suspend("spinning", op)
        return result

    return lower


def _shuffle(e: CpuEmitter, op: Op) -> str:
    value, distance = e.name(op.args[1]), e.let(f"and {e.typed(op.args[2])}, 31")
    group = e.meet(op, op.args[1])
    step = {"up": "sub", "down": "add", "bfly": "xor"}.get(op.attrs["mode"])
    source = e.let(f"{step} i32 %lane, {distance}") if step else distance
    source = e.let(f"select i1 {e.let(f'icmp ult i32 {source}, 32')}, i32 {source}, i32 %lane")
    e.met(op, group, source)
    present = e.let(f"trunc i32 {e.let(f'lshr i32 {group}, {source}')} to i1")
    theirs = e.let(f"trunc i64 {e.let(f'load i64, {e.slot(source, 8)}')} to i32")
    return e.let(f"select i1 {present}, i32 {theirs}, i32 {value}")


def _vote(e: CpuEmitter, op: Op) -> str:
    group = e.meet(op, op.args[1])
    e.met(op, group)
    wanted = "1" if op.spec is ops.BALLOT else e.widen(op.args[1])
    lanes = e.let(f"call i32 @lanes_equal({e.field('published')}, i64 {wanted})")
    return e.let(f"and i32 {lanes}, {group}")


def _barrier_count(e: CpuEmitter, op: Op) -> str:
    votes, vote = e.field("votes", "%warps"), e.let(f"zext {e.typed(*op.args)} to i32")
    total = e.let(f"add i32 {e.let(f'load i32, {votes}')}, {vote}")
    e.do(f"store i32 {total}, {votes}")
    e.suspend("barrier", op)
    return e.let(f"load i32, {e.field('tally', '%warps')}")


def _wait_while(e: CpuEmitter, op: Op) -> None:
    e.note_wait(op)
    e.do(f"store {e.typed(op.args[0])}, {e.slot('%lane', 8, 'key')}")
    e.do(f"store {e.typed(op.args[1])}, {e.slot('%lane', 8, 'value')}")
    e.suspend("watching", op)


def _cluster_barrier(e: CpuEmitter, op: Op) -> None:
    e.note_wait(op)
    e.suspend("cluster", op)


def _shared_address(e: CpuEmitter, op: Op) -> str:
    pointer, base = (e.let(f"ptrtoint {x} to i32") for x in (e.typed(*op.args), "ptr %scratch"))
    return e.let(f"sub i32 {pointer}, {base}")


def _peer(e: CpuEmitter, op: Op) -> str:
    own = e.let(f"load i32, {e.field('rank', '%warps')}")
    distance = e.let(f"sub {e.typed(op.args[1])}, {own}")
    return e.let(f"getelementptr [{CLUSTER_STRIDE} x i8], {e.typed(op.args[0])}, i32 {distance}")


def _model_state(e: CpuEmitter, op: Op) -> str:
    name = op.attrs["name"]
    return e.field(name, "%warp" if name == "exchange" else "%warps").split()[1]


def _warp_sync(e: CpuEmitter, op: Op) -> None:
    e.met(op, e.meet(op, None))


def _return(e: CpuEmitter, op: Op) -> None:
    if e.is_coroutine and e.function is e.module.entry:
        e.do("br label %finish")
    else:
        memory.return_(e, op)


def _call(e: CpuEmitter, op: Op) -> str | Sequence[str] | None:
    results = memory.RULES[op.spec](e, op)
    e.stop_if_asked()  # the callee may have stopped, and its results are then no good
    return results


def _call_address(e: CpuEmitter, op: Op) -> list[str]:
    callee = e.let(f"inttoptr {e.typed(op.args[0])} to ptr")
    return e.call([result.type for result in op.results], callee, e.typed(*op.args[1:]))


def _refuse_asm(e: CpuEmitter, op: Op) -> None:
    hint = 'put it under `if px.target.kind == "cuda":`, with plain Python in the `else`'
    raise CompileError("inline PTX cannot run on the CPU", hint, op.span)


class CpuEmitter(Emitter):
    rules: ClassVar[dict[ops.OpSpec, Rule]] = {
        **arithmetic.RULES,
        **memory.RULES,
        **{spec: _yielding(memory.RULES[spec]) for spec in READS_ATOMICALLY},
        ops.ATOMIC: _yielding(_atomic),
        ops.CONVERT: _convert,
        ops.MATH: _math,
        ops.REGISTER: _register,
        ops.LOCAL: _local,
        ops.SHARED: _shared,
        ops.DYNAMIC_SHARED: _shared,
        ops.ASM: _refuse_asm,
        ops.PURE_ASM: _refuse_asm,
        ops.CALL: _call,
        ops.CALL_ADDRESS: _call_address,
        ops.RETURN: _return,
        ops.CLOCK: lambda e, op: e.call([I64], "@llvm.readcyclecounter", ""),
        ops.PREFETCH: lambda e, op: None,
        ops.SLEEP: lambda e, op: None,
        ops.STACK_POINTER: lambda e, op: e.let(
            f"ptrtoint ptr {e.let('call ptr @llvm.stacksave()')} to i64"
        ),
        ops.BARRIER: lambda e, op: e.suspend("barrier", op),
        ops.BARRIER_COUNT: _barrier_count,
        ops.CLUSTER_BARRIER: _cluster_barrier,
        ops.WAIT_WHILE: _wait_while,
        ops.MODEL_STATE: _model_state,
        ops.SHARED_ADDRESS: _shared_address,
        ops.SHARED_POINTER: lambda e, op: e.let(
            f"getelementptr i8, ptr %scratch, {e.typed(*op.args)}"
        ),
        ops.PEER: _peer,
        ops.WARP_SYNC: _warp_sync,
        ops.SHUFFLE: _shuffle,
        ops.BALLOT: _vote,
        ops.MATCH: _vote,
        ops.ACTIVE_MASK: lambda e, op: e.meet(op, None),
    }
    soft_floats = NARROW_FLOATS
    hidden_params: ClassVar[Sequence[str]] = THREAD_PARAMS

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.shared = lay_out_shared(module)
        all_ops = list(module.walk())
        self.used = {arg for op in all_ops for arg in op.args}
        self.spins = atomic_spins(module.entry.body, self.used)
        self.has_warp_ops = any(op.spec in WARP_OPS for op in all_ops)
        self.is_coroutine = bool(self.spins) or any(op.spec in SCHEDULED for op in all_ops)
        # The blocks of a cluster run together only if they can tell.
        is_joint = any(op.spec in (ops.PEER, ops.CLUSTER_BARRIER) for op in all_ops)
        self.cluster = module.cluster if is_joint else (1, 1, 1)
        self.wait_sites: list[Wait] = []
        self._places_to_look = places_to_look(module)

    def unrolling(self, loop: Op) -> int | str | None:
        """LLVM prints a warning if it is told to unroll more than it is willing to."""
        hint = super().unrolling(loop)
        if hint != "full":
            return hint
        size = sum(1 for _ in loop.regions[0].walk()) * loop.attrs["copies"]
        return sure_hint(loop) if size <= _MOST_UNROLLED_OPS else None

    def field(self, name: str, warp: str = "%warp") -> str:
        return f"ptr {self.let(f'getelementptr i8, ptr {warp}, i32 {WARP[name]}')}"

    def slot(self, lane: str, size: int, name: str = "published") -> str:
        return f"ptr {self.let(f'getelementptr [{size} x i8], {self.field(name)}, i32 {lane}')}"

    def widen(self, value: Value) -> str:
        is_wide = value.type.bits == 64
        return self.name(value) if is_wide else self.let(f"zext {self.typed(value)} to i64")

    def locate(self, op: Op) -> None:
        if op.spec in SCHEDULED and self.function is not self.module.entry:
            raise CompileError(
                "on the CPU, a recursive function cannot use barriers or warp operations",
                "write the recursion as a loop, or give it a `px.Const` depth",
                op.span,
            )
        if op in self._places_to_look:
            self.stop_if_asked()

    def stop_if_asked(self) -> None:
        stop, go_on = self.fresh("stop"), self.fresh("go_on")
        self.do(
            f"br i1 {self.let('call i1 @must_stop(ptr %alarm)')}, label %{stop}, label %{go_on}"
        )
        self.start_block(stop)
        self.stop()
        self.start_block(go_on)

    def stop(self) -> None:
        """A coroutine that stops stays alive, so that no other thread passes a barrier."""
        if self.is_coroutine and self.function is self.module.entry:
            self.do("br label %suspend")
        elif results := self.function.results:
            self.do(f"ret {self.tuple_type(results)} zeroinitializer")
        else:
            self.do("ret void")

    def note_wait(self, op: Op) -> int:
        """Leave word of where this thread waits, in case it never goes on."""
        self.wait_sites.append(Wait(op.span, op.spec in WARP_OPS))
        self.do(f"store i32 {len(self.wait_sites)}, {self.slot('%lane', 4, 'site')}")
        return len(self.wait_sites)

    def suspend(self, mask: str, op: Op) -> None:
        address, resume = self.field(mask), self.fresh("resume")
        lanes = self.let(f"or i32 {self.let(f'load i32, {address}')}, %bit")
        self.do(f"store i32 {lanes}, {address}")
        state = self.let("call i8 @llvm.coro.suspend(token none, i1 false)")
        self.do(f"switch i8 {state}, label %suspend [i8 0, label %{resume} i8 1, label %never]")
        self.start_block(resume)

    def meet(self, op: Op, value: Value | None) -> str:
        """Offer `value`, wait for the lanes in the op's mask, and return those that came."""
        site = self.note_wait(op)
        if op.spec is ops.ACTIVE_MASK:
            key = str(len(WARP_OPS) + site << 32)
        else:
            key = self.let(f"or i64 {self.widen(op.args[0])}, {WARP_OPS.index(op.spec) << 32}")
        self.do(f"store i64 {key}, {self.slot('%lane', 8, 'key')}")
        if value is not None:
            self.do(f"store i64 {self.widen(value)}, {self.slot('%lane', 8, 'value')}")
        self.suspend("waiting", op)
        return self.let(f"load i32, {self.slot('%lane', 4, 'group')}")

    def met(self, op: Op, group: str, source: str | None = None) -> None:
        """Called when the lanes in `group` have met."""

    def start_cluster(self) -> list[str]:
        """What comes before the first thread of the blocks that run together."""
        return []

    def define_thread(self) -> str:
        """`@thread`: the kernel for one thread. As a coroutine, it returns at its first wait."""
        entry = self.module.entry
        extra = ["ptr %warps", "ptr %frame"] if self.is_coroutine else []
        params = ", ".join([*THREAD_PARAMS, *extra, *self.parameters(entry)])
        if not self.is_coroutine:
            return self.define(entry, f"define internal void @thread({params}) alwaysinline #0")
        text = self.define(
            entry,
            f"define internal void @thread({params}) presplitcoroutine noinline #0",
            [_COROUTINE_END],
        )
        return text.replace("  br label %start\n", _COROUTINE_START, 1)


class BareEmitter(CpuEmitter):
    """For pyptx's own functions, which are no threads. Some are never linked, so lack `memset`."""

    rules: ClassVar[dict[ops.OpSpec, Rule]] = {**CpuEmitter.rules, ops.LOCAL: memory.local}
    hidden_params = ()

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.is_coroutine, self.spins = False, set()

    def stop_if_asked(self) -> None:
        """These have no alarm."""


# Only the coroutine can know its frame's size. Given no frame, it reports that in `%scratch`.
# LLVM takes the frame for a fresh allocation, and drops all stores to it unless it escapes.
_COROUTINE_START = f"""\
  %id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
  %is_query = icmp eq ptr %frame, null
  br i1 %is_query, label %query, label %begin
query:
  %size = call i64 @llvm.coro.size.i64()
  store i64 %size, ptr %scratch
  ret void
begin:
  %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)
  %lane = and i32 %linear, 31
  %bit = shl i32 1, %lane
  %number = lshr i32 %linear, 5
  %warp = getelementptr [{WARP_BYTES} x i8], ptr %warps, i32 %number
  %escape = getelementptr i8, ptr %warp, i32 {WARP["handle"]}
  store ptr %handle, ptr %escape
  %before = load i32, ptr %warp
  %with_me = or i32 %before, %bit
  store i32 %with_me, ptr %warp
  br label %start
"""

_COROUTINE_END = """\
finish:
  %alive = load i32, ptr %warp
  %without_me = xor i32 %alive, %bit
  store i32 %without_me, ptr %warp
  br label %suspend
never:
  unreachable
suspend:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret void"""
