"""WGSL rules for floats.

Shader compilers regroup arithmetic and assume that there is no NaN. So a result goes through
`keep`, an integer operation that they cannot see through, unless it is in a plain sum of products.
"""

from __future__ import annotations

from pyptx.errors import InternalError
from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Op, Value
from pyptx.ir.types import BOOL
from pyptx.webgpu import lockstep
from pyptx.webgpu.emitter import ZERO, Emitter, Rule, literal

_SYMBOLS = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.DIV: "/"}
_TESTS = {ops.LT: "<", ops.LE: "<=", ops.EQ: "==", ops.NE: "=="}  # the last is negated
_MOVES = frozenset({ops.STORE, ops.LOOP, ops.EXIT, ops.REPEAT, lockstep.PUT})
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "round"}


def _is_loose(e: Emitter, op: Op) -> bool:
    return e.module.options.fastmath and "exact" not in op.attrs


def _adds_product(e: Emitter, op: Op) -> bool:
    makers = (e.makers.get(arg) for arg in op.args)
    return op.spec is ops.ADD and any(x and x.spec is ops.MUL for x in makers)


def _may_fuse(e: Emitter, op: Op) -> bool:
    if "exact" in op.attrs or not e.module.options.fma:
        return False
    users = e.users(op.result)
    if op.spec is ops.MUL:
        return all(user.spec in (ops.ADD, ops.SUB) for user in users)
    return _adds_product(e, op) and all(x.spec in _MOVES or _adds_product(e, x) for x in users)


def arithmetic(e: Emitter, op: Op) -> str:
    type = op.result.type
    a, b = e.operands(op)
    if _is_loose(e, op):
        return e.let(type, f"{a} {_SYMBOLS[op.spec]} {b}")
    if op.spec is ops.DIV:
        return e.let(type, f"divide{type.bits}({a}, {b})")
    if a == b and op.spec is ops.SUB:
        b = f"flip{type.bits}({b}, {ZERO})"
    text = f"{a} {_SYMBOLS[op.spec]} {b}"
    return e.let(type, text if _may_fuse(e, op) else f"keep{type.bits}({text})")


def compare(e: Emitter, op: Op) -> str:
    def hidden(value: Value) -> str:
        return literal(value, True) if isinstance(value, Constant) else e.name(value)

    a, b = map(hidden, op.args)
    bits = op.args[0].type.bits
    if a == b and op.spec is not ops.LT:
        is_nan = f"is_nan{bits}({a})"
        return e.let(BOOL, is_nan if op.spec is ops.NE else f"!{is_nan}")
    test = f"{a} {_TESTS[op.spec]} {b}"
    if not _is_loose(e, op):  # or NVIDIA's driver makes a choice by it into its own min or max
        unknown = [x for x in op.args if not isinstance(x, Constant) or x.value != x.value]
        test = " & ".join([f"({test})", *(f"!is_nan{bits}({hidden(x)})" for x in unknown)])
    return e.let(BOOL, f"!({test})" if op.spec is ops.NE else test)


def _math(e: Emitter, op: Op) -> str:
    type = op.result.type
    name = op.attrs["name"]
    args = ", ".join(e.operands(op))
    if name in _ROUNDINGS:
        function = f"{_ROUNDINGS[name]}64" if type.bits == 64 else _ROUNDINGS[name]
        return e.let(type, f"copysign{type.bits}({function}({args}), {args})")
    if name == "copysign":
        return e.let(type, f"copysign{type.bits}({args})")
    if _is_loose(e, op) and name in (*ops.FAST_MATH, "sqrt", "rsqrt"):
        return e.let(type, f"{'inverseSqrt' if name == 'rsqrt' else name}({args})")
    if name not in ("sqrt", "rsqrt"):
        raise InternalError(f"there is no rule for {name}()", None, op.span)
    root = f"sqrt{type.bits}({args})"
    return e.let(type, root if name == "sqrt" else f"divide{type.bits}(1, {root})")


def _sign(e: Emitter, op: Op) -> str:
    type = op.result.type
    (a,) = e.operands(op)
    if _is_loose(e, op):
        return e.let(type, f"-{a}" if op.spec is ops.NEG else f"abs({a})")
    return e.let(type, f"{op.spec.name}{type.bits}({a})")


RULES: dict[ops.OpSpec, Rule] = {
    ops.DIV: arithmetic,
    ops.MATH: _math,
    ops.NEG: _sign,
    ops.ABS: _sign,
    ops.FMA: lambda e, op: e.let(op.result.type, f"fma({', '.join(e.operands(op))})"),
}
