"""Which attributes each op has, and their types. The verifier holds every op to this."""

from __future__ import annotations

from collections import defaultdict

from pyptx.ir import ops
from pyptx.ir.nodes import Buffer, Function, Op

# An attribute that is False or None is as good as absent.
TYPES: dict[str, type] = {
    **dict.fromkeys(("name", "mode", "order", "scope", "space", "symbol", "text", "event"), str),
    **dict.fromkeys(("align", "scale", "low", "high", "number", "turns", "copies"), int),
    **dict.fromkeys(("nsw", "nuw", "safe", "nonnegative", "exact", "small", "failed"), bool),
    **dict.fromkeys(("read_only", "quiet", "private", "lock_free", "explicit", "strict"), bool),
    **dict.fromkeys(("unroll", "tied", "code"), object),
    "buffer": Buffer,
    "function": Function,
    "target": Op,
}

REQUIRED: defaultdict[ops.OpSpec, frozenset[str]] = defaultdict(frozenset)
# Any op may be `exact`: its float result must be rounded as written, with nothing fused.
ALLOWED: defaultdict[ops.OpSpec, frozenset[str]] = defaultdict(lambda: frozenset({"exact"}))


def _declare(*specs: ops.OpSpec, needs: str = "", may_have: str = "") -> None:
    for spec in specs:
        REQUIRED[spec] |= frozenset(needs.split())
        ALLOWED[spec] |= frozenset(f"{needs} {may_have}".split())


_ARITHMETIC = ops.ALL[: ops.ALL.index(ops.ASSUME)]
_ATOMICS = ops.ATOMIC, ops.ATOMIC_CAS, ops.ATOMIC_LOAD, ops.ATOMIC_STORE

_declare(*_ARITHMETIC, may_have="nsw nuw safe nonnegative")
_declare(ops.MATH, ops.ATOMIC, ops.MODEL_STATE, needs="name")
_declare(ops.WRAP, may_have="nonnegative")
_declare(ops.OFFSET, needs="scale", may_have="small")
_declare(ops.LOAD, ops.STORE, ops.DYNAMIC_SHARED, needs="align")
_declare(ops.LOCAL, ops.SHARED, ops.CONSTANT, needs="buffer")
_declare(ops.ADDRESS, may_have="read_only")
_declare(ops.PREFETCH, needs="read_only")
_declare(ops.SHARED_POINTER, may_have="quiet")
_declare(ops.TENSOR_MAP, needs="number", may_have="read_only")
_declare(*_ATOMICS, needs="order scope space", may_have="name private lock_free")
_declare(ops.FENCE, needs="scope")
_declare(ops.REGISTER, needs="name low high")
_declare(ops.WARP_SYNC, ops.BALLOT, ops.MATCH, ops.SHUFFLE, may_have="explicit")
_declare(ops.SHUFFLE, needs="mode", may_have="strict")
_declare(ops.OBSERVE, needs="event")
_declare(ops.ASM, ops.PURE_ASM, needs="text", may_have="tied")
_declare(ops.CALL, ops.LAUNCH, needs="function")
_declare(ops.EXTERN, needs="symbol", may_have="code private")
_declare(ops.LOOP, may_have="turns unroll copies")
_declare(ops.EXIT, ops.REPEAT, needs="target")
_declare(ops.RETURN, may_have="failed")


def problem_with(op: Op) -> str | None:
    if not op.attrs.keys() >= REQUIRED[op.spec]:
        return f"lacks the attribute `{min(REQUIRED[op.spec] - op.attrs.keys())}`"
    for name, value in op.attrs.items():
        if name not in ALLOWED[op.spec]:
            return f"cannot have the attribute `{name}`"
        if value is not None and not isinstance(value, TYPES[name]):
            return f"cannot have {value!r} as its `{name}`"
    return None
