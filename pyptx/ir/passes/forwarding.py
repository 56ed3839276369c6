"""Has ops use a value itself, in place of an alias that a pass gave it. Aliases are then dead.

That changes no machine code, but a quarter of the ops are aliases, and all later steps go quicker.
"""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Module, Value


def forward_aliases(module: Module) -> None:
    sources: dict[Value, Value] = {}
    for op in module.walk():
        op.args = [sources.get(arg, arg) for arg in op.args]
        is_alias = op.spec is ops.CONVERT and op.args[0].type is op.result.type
        # WGSL evaluates ops on constants by itself, and refuses some that are fine at run time.
        if is_alias and not isinstance(op.args[0], Constant):
            sources[op.result] = op.args[0]
