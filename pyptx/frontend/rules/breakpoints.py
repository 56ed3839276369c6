"""`breakpoint()`: code that hands a thread's variables to the host, and waits."""

from __future__ import annotations

from contextlib import suppress

from pyptx.abi import messages
from pyptx.abi.elements import Struct
from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.records import Site
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import UNSET, Conflict, Value, View
from pyptx.frontend.semantics import coordinates, reports, views
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import PTR, U64


def _template(cx: Context, value: Value, words: list[ir.Value]) -> messages.Template:
    if not isinstance(value, View) or isinstance(value.element, Struct):
        return reports.template_of(cx, value, words)
    address = cx.b.value(ops.ADDRESS, [views.first_element(cx, value).pointer], U64, read_only=True)
    strides = [cx.b.apply(ops.MUL, stride, value.unit) for stride in value.strides]
    words += [address, *(cx.b.convert(x, U64) for x in (*value.shape, *strides))]
    return ["array", value.element.name, len(value.shape)]


@rule(breakpoint)
def _breakpoint(cx: Context) -> None:
    if not cx.target.has_host_calls:
        hint = 'run with PYPTX_DEVICE=cpu, or put it under `if px.target.kind == "cpu":`'
        raise CompileError("breakpoint() works only on the CPU", hint)
    b, frame = cx.b, cx.frame
    cells = {name: cx.items(cell)[0] for name, cell in (frame.cells | frame.overlay).items()}
    words = [b.apply(ops.OR, cx.function.hidden["kernel"], len(cx.kernel.sites))]
    for name in ("block_idx", "thread_idx"):
        words += [b.convert(coordinates.register(cx, f"{name}.{axis}"), U64) for axis in "xyz"]
    fields = []
    for name, value in (cx.state.variables | cells).items():
        if name.isidentifier() and value is not UNSET and not isinstance(value, Conflict):
            with suppress(CompileError):  # a function, say, has nothing to show
                mine: list[ir.Value] = []
                fields.append([name, _template(cx, value, mine)])
                words += mine
    cx.kernel.sites.append(Site(["variables", frame.code.name, *fields], b.span))
    record = b.value(ops.LOCAL, [], PTR, buffer=ir.Buffer(8 * len(words), 8))
    for i, word in enumerate(words):
        b.emit(ops.STORE, [b.offset(record, i, 8), word], align=8)
    slot = b.offset(cx.function.hidden["log"], messages.DEBUGGER, 8)
    callback = b.value(ops.LOAD, [slot], U64, align=8)
    b.emit(ops.CALL_ADDRESS, [callback, b.value(ops.ADDRESS, [record], U64)])
