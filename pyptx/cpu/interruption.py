"""Where a kernel looks whether it should stop, as after Ctrl-C.

A look is one load. It would keep LLVM from vectorising a loop, so short loops and simple passes
over arrays have none inside.
"""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Module, Op, Region

_FEW_TURNS = 1 << 16  # for one thread; a block of such threads still takes under a second
_SLOW = frozenset({ops.LOOP, ops.MATH, ops.CALL, ops.EXTERN, ops.CALL_ADDRESS})

# The first word of an `abi.Alarm` rings, and the second may be a function that has the last word.
FUNCTIONS = """
define internal i1 @must_stop(ptr %alarm) nounwind alwaysinline {
entry:
  %word = load volatile i32, ptr %alarm
  %rings = icmp ne i32 %word, 0
  br i1 %rings, label %ask, label %quiet, !prof !{!"branch_weights", i32 1, i32 100000}
ask:
  %answer = call i1 @answer(ptr %alarm)
  ret i1 %answer
quiet:
  ret i1 0
}

define internal i1 @answer(ptr %alarm) nounwind noinline cold {
entry:
  %at = getelementptr i8, ptr %alarm, i32 8
  %function = load ptr, ptr %at
  %has_none = icmp eq ptr %function, null
  br i1 %has_none, label %stop, label %ask
ask:
  %word = call i32 %function()
  %answer = icmp ne i32 %word, 0
  ret i1 %answer
stop:
  ret i1 1
}
"""


def places_to_look(module: Module) -> set[Op]:
    """The ops before which a thread looks; it also does so after each call."""
    places: set[Op] = set()
    for function in module.functions:
        _choose(function.body, places, module.options.check)
    return places


def _choose(region: Region, places: set[Op], is_checked: bool) -> int:
    """Returns how many turns of loops may pass in `region` without a look."""
    total = 0
    for op in region.ops:
        inner = sum(_choose(each, places, is_checked) for each in op.regions)
        if op.spec is not ops.LOOP:
            total += inner
        elif op.attrs.get("turns") is not None and op.attrs["turns"] * (inner + 1) <= _FEW_TURNS:
            total += op.attrs["turns"] * (inner + 1)
        elif _is_quick(op) and not is_checked:
            places.add(op)
        else:
            places.add(op.regions[0].ops[0])
    return total


def _is_quick(loop: Op) -> bool:
    """Whether it is a `for` loop that counts in 32 bits, and may be vectorised."""
    body = list(loop.regions[0].walk())
    tests = [op for op in body if op.spec in ops.COMPARISONS]
    if "turns" not in loop.attrs or not tests or tests[0].args[0].type.bits > 32:
        return False
    carries_a_float = any(param.type.is_float for param in loop.regions[0].params)
    if carries_a_float or not any(op.spec is ops.OFFSET for op in body):
        return False
    return not any(op.spec in _SLOW or op.spec.effect is ops.Effect.COLLECTIVE for op in body)
