"""With `fastmath`, an integer times a Python float is computed in f32 if that is all it is used as.

`x + i * 0.01` would else convert to f64 and back, which takes a GPU as long as two exponentials.
"""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.nodes import Constant, Module, Op, Value
from pyptx.ir.rewriting import rewrite_region
from pyptx.ir.types import F32, F64

_LEAST, _MOST = 1e-18, 1e18  # a factor between these keeps any integer's product within f32


def prefer_singles(module: Module) -> None:
    if not module.options.fastmath:
        return
    makers = {op.result: op for op in module.walk() if len(op.results) == 1}

    def source_of(value: Value) -> Value | None:
        """The integer or the f32 that it was converted from, or itself if it is a tame constant."""
        if isinstance(value, Constant):
            return value if _LEAST <= abs(value.value) <= _MOST else None
        op = makers.get(value)
        is_widened = op and op.spec is ops.CONVERT and op.args[0].type is not F64
        return op.args[0] if op and is_widened else None

    def in_f32(b: Builder, op: Op) -> Value | None:
        if not (op.spec is ops.CONVERT and op.result.type is F32 and op.args[0].type is F64):
            return None
        product = makers.get(op.args[0])
        if not (product and product.spec in (ops.MUL, ops.DIV)):
            return None
        sources = [x for x in map(source_of, product.args) if x]
        if len(sources) < 2 or all(x.type.is_float for x in sources):
            return None
        return b.apply(product.spec, *(b.convert(x, F32) for x in sources))

    for function in module.functions:
        rewrite_region(function.body, in_f32)
