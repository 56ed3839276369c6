"""The CPU's rules under `check=True`: accesses and waits are reported to a monitor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from pyptx.abi import events
from pyptx.abi.events import Event
from pyptx.cpu.lowering import CpuEmitter
from pyptx.cpu.spins import plain_spins
from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.analysis.effects import changing_arrays, origins_of
from pyptx.ir.nodes import Buffer, Module, Op, Value
from pyptx.llvm import memory
from pyptx.llvm.emitter import Rule

_ATOMICS = (ops.ATOMIC, ops.ATOMIC_CAS, ops.ATOMIC_LOAD, ops.ATOMIC_STORE)
_SHARED = (ops.SHARED, ops.DYNAMIC_SHARED, ops.SHARED_POINTER)
_SCOPES = ("block", "cluster", "device", "system")


def _bytes_of(op: Op) -> tuple[int, int]:
    """Of one element, and of all."""
    values = op.results or op.args[1:]
    return values[0].type.size, values[0].type.size * len(values)


def _flags(*choices: tuple[int, bool]) -> int:
    return sum(bit for bit, is_set in choices if is_set)


def _plain(e: CheckedEmitter, op: Op) -> str | Sequence[str] | None:
    size, pointer, is_store = _bytes_of(op)[1], e.typed(op.args[0]), op.spec is ops.STORE
    if buffer := e.local_buffer(op.args[0]):
        marks = f"ptr {e.let(f'getelementptr i8, {pointer}, i32 {buffer.size}')}, align 1"
        if is_store:
            e.do(f"store i{8 * size} -1, {marks}")
        else:
            is_unset = e.let(f"icmp ne i{8 * size} {e.let(f'load i{8 * size}, {marks}')}, -1")
            e.when(is_unset, lambda: e.event(Event.uninitialised, op))
    if not e.spaces(op):
        _yield_if_spinning(e, op)
        return CpuEmitter.rules[op.spec](e, op)
    load = f"load i{8 * size}, {pointer}, align 1"
    before = e.let(load) if is_store else ""
    results = CpuEmitter.rules[op.spec](e, op)
    unchanged = e.let(f"icmp eq i{8 * size} {before}, {e.let(load)}") if is_store else "0"
    e.access(op, events.WRITES if is_store else events.READS, unchanged)
    _yield_if_spinning(e, op)
    return results


def _yield_if_spinning(e: CheckedEmitter, op: Op) -> None:
    if op in e.spins:
        address = e.let(f"ptrtoint {e.typed(op.args[0])} to i64")
        is_hopeless = e.let(f"icmp ne i64 {e.event(Event.spin, op, address)}, 0")
        e.do(f"br i1 {is_hopeless}, label %finish, label %{(label := e.fresh('spin'))}")
        e.start_block(label)
        e.suspend("spinning", op)


def _atomic(e: CheckedEmitter, op: Op) -> str | Sequence[str] | None:
    if "private" in op.attrs:
        return memory.RULES[op.spec](e, op)
    order, scope = op.attrs["order"], _SCOPES.index(op.attrs["scope"])
    reads, writes = op.spec is not ops.ATOMIC_STORE, op.spec is not ops.ATOMIC_LOAD
    type, address = f"i{8 * _bytes_of(op)[0]}", e.let(f"ptrtoint {e.typed(op.args[0])} to i64")
    load = f"load {type}, {e.typed(op.args[0])}, align 1"
    if writes:
        e.event(Event.atomic_release, op, address, int(order not in ("relaxed", "acquire")), scope)
    before = e.let(load)
    result = memory.RULES[op.spec](e, op)
    if reads:
        e.event(Event.atomic_acquire, op, address, int(order not in ("relaxed", "release")), scope)
    if e.spaces(op):
        flags = _flags(
            (events.ATOMIC, True),
            (events.READS, reads),
            (events.WRITES, writes),
            (events.BLOCK_SCOPE, op.attrs["scope"] == "block"),
            (events.OBSERVES, not e.used.isdisjoint(op.results)),
        )
        unchanged = e.let(f"icmp eq {type} {before}, {e.let(load)}")
        e.access(op, flags, unchanged)
    _yield_if_spinning(e, op)
    return result


def _is_call_of(op: Op, symbol: str) -> bool:
    return op.spec is ops.EXTERN and "private" in op.attrs and op.attrs["symbol"] == symbol


def _extern(e: CheckedEmitter, op: Op) -> str | Sequence[str] | None:
    if _is_call_of(op, "malloc"):
        return e.let(f"inttoptr i64 {e.event(Event.allocate, op, e.name(*op.args))} to ptr")
    if _is_call_of(op, "free"):
        e.event(Event.free, op, e.let(f"ptrtoint {e.typed(*op.args)} to i64"))
        return None
    return memory.RULES[op.spec](e, op)


def _return(e: CheckedEmitter, op: Op) -> None:
    if e.function is e.module.entry and e.reads_asynchronously:
        e.event(Event.finish, op)
    CpuEmitter.rules[op.spec](e, op)


def _local(e: CheckedEmitter, op: Op) -> str:
    """A second half says which bytes have been written."""
    buffer, name = op.attrs["buffer"], e.fresh()
    e.prologue.append(f"{name} = alloca [{2 * buffer.size} x i8], align {buffer.align}")
    e.do(f"call void @llvm.memset(ptr {name}, i8 0, i64 {2 * buffer.size}, i1 0)")
    return name


def _barrier(e: CheckedEmitter, op: Op) -> str | Sequence[str] | None:
    is_cluster = int(op.spec is ops.CLUSTER_BARRIER)
    generation = e.event(Event.arrive, op, is_cluster)
    result = CpuEmitter.rules[op.spec](e, op)
    e.event(Event.resume, op, is_cluster, generation)
    return result


def _observe(e: CheckedEmitter, op: Op) -> None:
    e.event(Event[op.attrs["event"]], op, *map(e.name, op.args))


def _fence(e: CheckedEmitter, op: Op) -> None:
    e.event(Event.fence, op, _SCOPES.index(op.attrs["scope"]))
    memory.RULES[op.spec](e, op)


class CheckedEmitter(CpuEmitter):
    rules: ClassVar[dict[ops.OpSpec, Rule]] = {
        **CpuEmitter.rules,
        **dict.fromkeys((ops.LOAD, ops.STORE), _plain),
        **dict.fromkeys(_ATOMICS, _atomic),
        **dict.fromkeys((ops.BARRIER, ops.BARRIER_COUNT, ops.CLUSTER_BARRIER), _barrier),
        ops.LOCAL: _local,
        ops.OBSERVE: _observe,
        ops.FENCE: _fence,
        ops.EXTERN: _extern,
        ops.RETURN: _return,
    }

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.sites: dict[Span | None, int] = {}
        self._origins, self._changing = origins_of(module), changing_arrays(module)
        accesses = [op for op in module.walk() if op.spec in (ops.LOAD, ops.STORE, *_ATOMICS)]
        watched = [op for op in accesses if self.spaces(op)]
        sizes = (min(_bytes_of(op)[0], op.attrs.get("align", 8)) for op in watched)
        self.granule = min(4, *sizes, 4)
        self._read = {x for op in watched if op.results for x in self.spaces(op)} | {"shared"}
        # A buffer that is written through a pointer of mixed origin cannot be followed.
        pointers = [op.args[0] for op in accesses if len(self._origins(op.args[0])) > 1]
        pointers += [x for op in module.walk() if op.spec is ops.EXTERN for x in op.args]
        pointers += [
            op.args[0]
            for op in module.walk()
            if op.spec is ops.ADDRESS and not op.attrs.get("read_only")
        ]
        self._lost = {origin for pointer in pointers for origin in self._origins(pointer)}
        self.reads_asynchronously = any(x.attrs.get("event") == "async_read" for x in module.walk())
        self.spins |= plain_spins(module.entry, self._is_private)
        self.is_coroutine = self.is_coroutine or bool(self.spins)

    def _is_private(self, load: Op) -> bool:
        """A loop can count in such memory; and hardware models wait in their own way."""
        origins = [x for x in self._origins(load.args[0]) if isinstance(x, Op)]
        return any(x.spec in (ops.LOCAL, ops.MODEL_STATE) or x.attrs.get("quiet") for x in origins)

    def spaces(self, op: Op) -> set[str]:
        """Where an access may go, of the memory that threads can race for."""
        found = set()
        for origin in () if op.attrs.get("quiet") else self._origins(op.args[0]):
            if isinstance(origin, Op) and origin.spec in _SHARED and not origin.attrs.get("quiet"):
                found.add("shared")
            elif isinstance(origin, Op) and _is_call_of(origin, "malloc"):
                found.add("heap")
            elif origin in self._changing:
                found.add("global")
        return found

    def local_buffer(self, pointer: Value) -> Buffer | None:
        origin, *others = self._origins(pointer) or [pointer]
        if others or not isinstance(origin, Op) or origin.spec is not ops.LOCAL:
            return None
        return None if origin in self._lost else origin.attrs["buffer"]

    def when(self, condition: str, body: Any) -> None:
        then, after = self.fresh("then"), self.fresh("after")
        self.do(f"br i1 {condition}, label %{then}, label %{after}")
        self.start_block(then)
        body()
        self.do(f"br label %{after}")
        self.start_block(after)

    def _header(self, word: int, type: str = "i64") -> str:
        return self.let(
            f"load {type}, ptr {self.let(f'getelementptr i64, ptr %scratch, i32 {word}')}"
        )

    def _place(self, op: Op) -> str:
        site = min(self.sites.setdefault(op.span, len(self.sites) + 1), events.MAX_SITE)
        linear = self.let("zext i32 %linear to i64")
        return (
            f"i64 {self.let(f'add i64 {self._header(events.FIRST_THREAD)}, {linear}')}, i64 {site}"
        )

    def access(self, op: Op, flags: int, unchanged: str) -> None:
        flags |= _bytes_of(op)[1] << events.SIZE_SHIFT
        if self.spaces(op) & self._read:
            flags |= events.MAY_BE_READ
        word = self.let(f"select i1 {unchanged}, i64 {flags | events.UNCHANGED}, i64 {flags}")
        address = self.let(f"ptrtoint {self.typed(op.args[0])} to i64")
        args = f"i64 {self._header(events.STATE)}, i64 {address}, i64 {word}, {self._place(op)}"
        self.let(f"call i64 {self._header(events.ACCESS, 'ptr')}({args})")

    def event(self, kind: Event, op: Op, *values: str | int) -> str:
        rest = ", ".join(f"i64 {x}" for x in (*values, 0, 0, 0)[:3])
        args = f"i64 {self._header(events.STATE)}, i64 {kind.value}, {self._place(op)}, {rest}"
        return self.let(f"call i64 {self._header(events.EVENT, 'ptr')}({args})")

    def met(self, op: Op, group: str, source: str | None = None) -> None:
        is_explicit, is_sync = op.attrs.get("explicit", False), op.spec is ops.WARP_SYNC
        source = source if op.attrs.get("strict") else None
        if is_explicit or is_sync or source:
            mask = self.widen(op.args[0]) if is_explicit else 0
            lane = self.let(f"zext i32 {source} to i64") if source else 0
            known = _flags(
                (events.HAS_SOURCE, source is not None),
                (events.ORDERS_MEMORY, is_sync),
                (events.HAS_MASK, is_explicit),
            )
            flags = self.let(f"or i64 {lane}, {known}")
            self.event(Event.warp, op, self.let(f"zext i32 {group} to i64"), mask, flags)

    def start_cluster(self) -> list[str]:
        return [
            f"%state.at = getelementptr i64, ptr %scratch, i32 {events.STATE}",
            f"%event.at = getelementptr i64, ptr %scratch, i32 {events.EVENT}",
            "%state = load i64, ptr %state.at",
            "%event = load ptr, ptr %event.at",
            f"call i64 %event(i64 %state, i64 {Event.start.value}, i64 0, i64 0, i64 %number, "
            "ptr %scratch, i64 0)",
        ]
