"""Every IR operation: its name, its effect and its typing rule.

Arithmetic is total. Attributes that a pass has proved (`nsw`, `nuw`, `safe`, `nonnegative`) only
let a back end emit less.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

from pyptx.ir.types import BOOL, I32, I64, PTR, U32, U64, Type

Types = Sequence[Type]
Rule = Callable[[Types, Types], bool]  # do these operand types and result types fit?


class Effect(enum.IntEnum):
    PURE = 0
    READ = 1
    WRITE = 2
    ORDER = 3  # may make another thread's writes visible
    COLLECTIVE = 4  # waits for other threads
    CONTROL = 5


class OpSpec:
    def __init__(self, name: str, effect: Effect, rule: Rule) -> None:
        self.name = name
        self.effect = effect
        self.rule = rule
        ALL.append(self)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # a pickle names the one instance


ALL: list[OpSpec] = []


def _uniform(name: str, arity: int | None, kinds: str) -> OpSpec:
    """A pure op whose operands and result share a type: (i)nteger, (f)loat or (b)ool."""

    def rule(args: Types, results: Types) -> bool:
        t = results[0]
        kind = "i" if t.is_int else "f" if t.is_float else "b" if t is BOOL else "p"
        return kind in kinds and arity in (None, len(args)) and all(a is t for a in args)

    return OpSpec(name, Effect.PURE, rule)


def _fixed(name: str, effect: Effect, args: Types, results: Types) -> OpSpec:
    return OpSpec(name, effect, lambda a, r: list(a) == args and list(r) == results)


def _comparison(name: str) -> OpSpec:
    return OpSpec(name, Effect.PURE, lambda a, r: len(a) == 2 and a[0] is a[1] and r[0] is BOOL)


def _access(name: str, effect: Effect) -> OpSpec:
    """An op on one address, whose other operands and results share a type."""
    return OpSpec(name, effect, lambda a, r: a[0] is PTR and len({*a[1:], *r}) == 1)


def _untyped(name: str, effect: Effect) -> OpSpec:
    """An op whose types come from its attributes or its target."""
    return OpSpec(name, effect, lambda a, r: True)


# Arithmetic. Integers wrap; FLOORDIV and MOD round down and give 0 for a zero divisor; a shift's
# count is read as unsigned and may be any size.
ADD = _uniform("add", 2, "if")
SUB = _uniform("sub", 2, "if")
MUL = _uniform("mul", 2, "if")
DIV = _uniform("div", 2, "f")
FLOORDIV = _uniform("floordiv", 2, "i")
MOD = _uniform("mod", 2, "i")
ADD_SATURATING = _uniform("add_saturating", 2, "i")
MUL_HI = _uniform("mul_hi", 2, "i")
MIN = _uniform("min", 2, "if")  # on floats, a NaN loses to a number
MAX = _uniform("max", 2, "if")
NEG = _uniform("neg", 1, "f")
ABS = _uniform("abs", 1, "if")
FMA = _uniform("fma", 3, "f")
MATH = _uniform("math", None, "f")  # name: a function of C's math library
FAST_MATH = ("exp", "exp2", "log", "log2", "sin", "cos", "fma")  # all have rough ones, in f32
AND = _uniform("and", 2, "ib")
OR = _uniform("or", 2, "ib")
XOR = _uniform("xor", 2, "ib")
SHL = _uniform("shl", 2, "i")
SHR = _uniform("shr", 2, "i")
POPCOUNT = _uniform("popcount", 1, "i")
CLZ = _uniform("clz", 1, "i")
BIT_REVERSE = _uniform("bit_reverse", 1, "i")
EQ, NE, LT, LE = (_comparison(name) for name in ("eq", "ne", "lt", "le"))
COMPARISONS = frozenset({EQ, NE, LT, LE})
RING = frozenset({ADD, SUB, MUL})  # the low bits of the result need only those of the operands
SELECT = OpSpec("select", Effect.PURE, lambda a, r: a[0] is BOOL and a[1] is a[2] is r[0])
CONVERT = OpSpec("convert", Effect.PURE, lambda a, r: (a[0] is PTR) == (r[0] is PTR))
BITCAST = OpSpec("bitcast", Effect.PURE, lambda a, r: a[0].bits == r[0].bits)
ASSUME = _fixed("assume", Effect.WRITE, [BOOL], [])

# Memory. WRAP(index, length) counts a negative index from the end; its result is in bounds, or
# is never used; `nonnegative` promises that there is nothing to do.
# OFFSET adds `index * scale` bytes; `small` promises that the index of any pointer
# that gets used lies in [0, SMALL_SPAN). LOAD and STORE move adjacent elements, and take `align`.
SMALL_SPAN = (1 << 31) - (1 << 20)  # the margin lets a constant be split off without overflow
WRAP = _uniform("wrap", 2, "i")
OFFSET = OpSpec("offset", Effect.PURE, lambda a, r: a[0] is r[0] is PTR and a[1] in (I32, I64))
LOAD = _access("load", Effect.READ)
STORE = _access("store", Effect.WRITE)
PREFETCH = _fixed("prefetch", Effect.WRITE, [PTR], [])  # read_only: a hint for the L2 cache
LOCAL = _fixed("local", Effect.PURE, [], [PTR])  # buffer
SHARED = _fixed("shared", Effect.PURE, [], [PTR])  # buffer
CONSTANT = _fixed("constant", Effect.PURE, [], [PTR])  # buffer
DYNAMIC_SHARED = _fixed("dynamic_shared", Effect.PURE, [], [PTR])  # align
ADDRESS = _fixed("address", Effect.PURE, [PTR], [U64])  # counts as a write, unless `read_only`
POINTER = _fixed("pointer", Effect.PURE, [U64], [PTR])
SHARED_ADDRESS = _fixed("shared_address", Effect.PURE, [PTR], [U32])
SHARED_POINTER = _fixed("shared_pointer", Effect.PURE, [U32], [PTR])  # quiet, if not monitored
PEER = _fixed("peer", Effect.PURE, [PTR, U32], [PTR])  # the same place, in the block of that rank
TENSOR_MAP = _fixed("tensor_map", Effect.PURE, [PTR], [U64])  # number, read_only

# Atomics take `order`, `scope` and `space`. `private` marks ones that no user data depends on.
ATOMIC = _access("atomic", Effect.ORDER)  # name: add, min, max, and, or, xor or exchange
ATOMIC_CAS = _access("atomic_cas", Effect.ORDER)
ATOMIC_LOAD = _access("atomic_load", Effect.ORDER)
ATOMIC_STORE = _access("atomic_store", Effect.ORDER)
FENCE = _fixed("fence", Effect.ORDER, [], [])  # scope

# Threads. The first operand of a warp op is its lane mask, which the kernel gave if `explicit`.
REGISTER = _fixed("register", Effect.PURE, [], [I32])  # name (as "block_idx.x"), low, high
CLOCK = _fixed("clock", Effect.WRITE, [], [I64])
SLEEP = _fixed("sleep", Effect.WRITE, [U32], [])
STACK_POINTER = _fixed("stack_pointer", Effect.READ, [], [I64])  # falls as calls nest
BARRIER = _fixed("barrier", Effect.COLLECTIVE, [], [])
BARRIER_COUNT = _fixed("barrier_count", Effect.COLLECTIVE, [BOOL], [I32])
CLUSTER_BARRIER = _fixed("cluster_barrier", Effect.COLLECTIVE, [], [])
WARP_SYNC = _fixed("warp_sync", Effect.COLLECTIVE, [U32], [])
SHUFFLE = _fixed("shuffle", Effect.COLLECTIVE, [U32, U32, U32], [U32])  # mode, strict
BALLOT = _fixed("ballot", Effect.COLLECTIVE, [U32, BOOL], [U32])
MATCH = OpSpec("match", Effect.COLLECTIVE, lambda a, r: a[0] is r[0] is U32 and a[1] in (U32, U64))
ACTIVE_MASK = _fixed("active_mask", Effect.COLLECTIVE, [], [U32])

# What the CPU's models of GPU hardware are built from.
WAIT_WHILE = _fixed("wait_while", Effect.COLLECTIVE, [PTR, U32], [])  # the word has that value
MODEL_STATE = _fixed("model_state", Effect.PURE, [], [PTR])  # name: "exchange" or "barriers"
OBSERVE = _untyped("observe", Effect.WRITE)  # event, for the monitor of a checked kernel

ASM = _untyped("asm", Effect.COLLECTIVE)  # text, tied
PURE_ASM = _untyped("pure_asm", Effect.PURE)
CALL = _untyped("call", Effect.WRITE)  # function
EXTERN = _untyped("extern", Effect.ORDER)  # symbol, and the code that defines it
LAUNCH = _untyped("launch", Effect.ORDER)  # function; the grid, block and shared bytes come first
CALL_ADDRESS = _untyped("call_address", Effect.ORDER)  # a C function, at the first operand

# Control. Every region ends in a terminator. EXIT leaves the enclosing op `target` and gives it
# its results; REPEAT restarts the loop `target` with new parameters.
BLOCK = _untyped("block", Effect.CONTROL)
IF = OpSpec("if", Effect.CONTROL, lambda a, r: list(a) == [BOOL])
LOOP = _untyped("loop", Effect.CONTROL)  # of a `for`: turns, unroll, and the copies that makes
EXIT = _untyped("exit", Effect.CONTROL)
REPEAT = _untyped("repeat", Effect.CONTROL)
RETURN = _untyped("return", Effect.CONTROL)
UNREACHABLE = _untyped("unreachable", Effect.CONTROL)
TERMINATORS = frozenset({EXIT, REPEAT, RETURN, UNREACHABLE})
