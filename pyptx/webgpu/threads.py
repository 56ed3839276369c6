"""WGSL rules for coordinates, calls, barriers and warps.

A warp is 32 consecutive threads that talk through shared memory. Subgroups would be faster, but
their width varies, and WebGPU promises neither which threads they hold nor when those reconverge.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyptx.ir import ops
from pyptx.ir.nodes import Op
from pyptx.ir.types import BOOL, I32, PTR, U32
from pyptx.webgpu import lockstep
from pyptx.webgpu.emitter import Emitter, Rule, word

COORDINATES = "block_idx", "grid_dim"  # WGSL knows them to be uniform only as parameters
LOOPS_WERE_CUT = 1  # in the status word; higher numbers count the fault sites
WARP_SIZE = 32  # library.wgsl has it too
LANE = f"linear % {word(WARP_SIZE)}"
_REGISTERS = {"lane": LANE, "dynamic_shared_bytes": "dynamic_bytes"}
_SOURCES = {
    "idx": "{n} % {size}",
    "up": "select({lane}, {lane} - {n}, {n} <= {lane})",
    "down": "select({lane}, {lane} + {n}, {n} < {size} - {lane})",
    "bfly": "({lane} ^ {n}) % {size}",
}


def _register(e: Emitter, op: Op) -> str:
    name = op.attrs["name"]
    text = _REGISTERS.get(name, name.replace("block_dim.", "block_"))
    is_override = name.startswith(("block_dim", "dynamic"))
    return e.let(I32, f"unfolded({text})" if is_override else text)


def _site(e: Emitter, op: Op) -> str:
    e.fault_sites.append(op.span)
    return word(LOOPS_WERE_CUT + len(e.fault_sites))


def _results(e: Emitter, op: Op, texts: Sequence[str]) -> Sequence[str]:
    """A thread that only walks through an op keeps the results that it had."""
    names = [e.writer.let(e.type(x), text) for x, text in zip(op.results, texts, strict=True)]
    if "masked" not in op.attrs:
        return names
    for result, name in zip(op.results, names, strict=True):
        e.writer.do(f"if skip == 0u {{ {e.slot(result)} = {name}; }}")
    e.take(op.results)
    return [e.name(result) for result in op.results]


def _share_storage(e: Emitter) -> None:
    if any(x.space == "storage" and x.is_read and x.is_written for x in e.spaces.memories):
        e.writer.do("storageBarrier();")


@contextmanager
def _meeting(e: Emitter, op: Op, group: str, mask: str = "") -> Iterator[None]:
    """Around one barrier. Under masks, it also finds threads that should have come and did not."""
    if e.is_masked or op.spec not in (ops.BARRIER, ops.BARRIER_COUNT, ops.WARP_SYNC):
        e.writer.do("turn++;")
    if e.is_masked:
        e.writer.do(f"call_{group}({mask});")
    yield
    if e.is_masked:
        e.writer.do(f"answer_{group}({_site(e, op)});")


def _barrier(e: Emitter, op: Op) -> Sequence[str]:
    _share_storage(e)
    with _meeting(e, op, "block"):
        if op.spec is ops.BARRIER_COUNT:
            return _results(e, op, [f"count_threads((skip == 0u) & {e.name(op.args[0])})"])
        e.writer.do("workgroupBarrier();")
    return []


def _warp(e: Emitter, op: Op) -> Sequence[str]:
    mask, *args = list(map(e.name, op.args)) or ["0u"]  # `active_mask` waits for nobody
    with _meeting(e, op, "warp", mask):
        if op.spec is ops.WARP_SYNC:
            _share_storage(e)
            e.writer.do("workgroupBarrier();")
            return []
        if op.spec is ops.SHUFFLE:
            formula = _SOURCES[op.attrs["mode"]]
            source = formula.format(lane=f"({LANE})", n=args[1], size=word(WARP_SIZE))
            return _results(e, op, [f"shuffle({args[0]}, {source})"])
        vote = f"ballot({args[0] if op.spec is ops.BALLOT else 'true'})"
        lanes = e.let(U32, f"{vote} & {mask}" if op.args else vote)
    if op.spec is ops.MATCH:
        for part in (".x", ".y") if op.args[1].type.bits == 64 else ("",):
            lanes = e.let(U32, f"matching({args[0]}{part}) & {lanes}")
    return _results(e, op, [lanes])


def _call(e: Emitter, op: Op) -> Sequence[str]:
    callee = op.attrs["function"]
    args = [e.passed(*pair) for pair in zip(op.args, callee.body.params, strict=True)]
    e.writer.do(f"{e.function_names[callee]}({', '.join([*COORDINATES, *args])});")
    texts = []
    for name, result in zip(e.result_names(callee), op.results, strict=True):
        needs_no_tag = result.type is PTR and e.type(result) == "u32"
        texts.append(f"{name}.x" if needs_no_tag else name)
    return _results(e, op, texts)


def _text(e: Emitter, op: Op) -> str | None:
    text = op.attrs["text"].replace("$0", "".join(map(e.name, op.args)))
    if op.results:
        return e.let(BOOL, text)
    e.writer.do(text)
    return None


def _take(e: Emitter, op: Op) -> Sequence[str]:
    e.take(op.results)
    return [e.name(result) for result in op.results]


RULES: dict[ops.OpSpec, Rule] = {
    **dict.fromkeys((ops.BARRIER, ops.BARRIER_COUNT), _barrier),
    **dict.fromkeys((ops.WARP_SYNC, ops.SHUFFLE, ops.BALLOT, ops.MATCH, ops.ACTIVE_MASK), _warp),
    ops.REGISTER: _register,
    ops.CALL: _call,
    lockstep.TEXT: _text,
    lockstep.PUT: lambda e, op: e.put(op.attrs["to"], op.args),
    lockstep.TAKE: _take,
}
