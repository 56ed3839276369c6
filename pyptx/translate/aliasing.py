"""When a copy cannot stand for a reference that is only read.

A function reads best with plain values, so a `const T&` and the `this` of a getter are copied. That
is wrong if the object changes during the call: through another parameter, a global variable, or
another thread behind a barrier. Only an object in memory can, so such a call passes its address,
to a second translation of the function.
"""

from __future__ import annotations

import re
from weakref import WeakKeyDictionary

from pyptx.translate.structs import has_pointers
from pyptx.translate.syntax import Node
from pyptx.translate.usage import THIS, Slot, Usage, referent

# Intrinsics that take no pointer, and yet write memory or let other threads' writes be seen.
_ORDERING = re.compile(r"__(sync|threadfence|.*_sync$|python$)")
_WRITES: WeakKeyDictionary[Node, bool] = WeakKeyDictionary()


def may_change(function: Node, slot: Slot) -> bool:
    """Whether the object behind `this` or a reference may, during a call, if it is in memory."""
    type = referent(function, slot)
    return bool(type and not has_pointers(type) and _writes(function))


def _writes(function: Node) -> bool:
    """Whether any memory but its own may change while it runs."""
    function = function.definition or function
    if function not in _WRITES:
        _WRITES[function] = True  # the safe answer for a call of itself
        _WRITES[function] = _body_writes(function) if function.body else _intrinsic_writes(function)
    return _WRITES[function]


def _intrinsic_writes(function: Node) -> bool:
    targets = [x.type.target for x in function.arguments if x.type.kind == "pointer"]
    return bool(_ORDERING.match(function.name)) or not all(x.is_const for x in targets)


def _body_writes(function: Node) -> bool:
    usage = Usage(function)
    shared = {x.key for x in function.walk() if x.kind == "VAR_DECL" and x.has("shared")}
    own = usage.declared - shared | ({THIS} if function.kind == "CONSTRUCTOR" else set())
    return bool(usage.assigned.keys() - own) or any(map(_acts, function.walk()))


def _acts(node: Node) -> bool:
    if node.kind == "CALL_EXPR" and (node.callee or node.operands):
        return not node.callee or _writes(node.callee)
    return node.kind == "ASM_STMT" or (node.is_expression and node.type.is_volatile)
