"""LLVM rules for memory, atomics and calls."""

from __future__ import annotations

from collections.abc import Iterator

from pyptx.errors import CompileError
from pyptx.ir import ops
from pyptx.ir.nodes import Op
from pyptx.ir.types import Type
from pyptx.llvm.emitter import Emitter, Rule, escape

_WIDEST_ACCESS = 16
_ORDERS = {"relaxed": "monotonic"}
_FAILURE_ORDERS = {"release": "monotonic", "acq_rel": "acquire"}


def _offset(e: Emitter, op: Op) -> str:
    return e.let(f"getelementptr [{op.attrs['scale']} x i8], {e.typed(*op.args)}")


def _power_of_two_within(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _pieces(e: Emitter, op: Op, type: Type, count: int) -> Iterator[tuple[int, int, str]]:
    """Split an access into the widest aligned ones: first element, element count, address."""
    widest = min(op.attrs["align"], _WIDEST_ACCESS)
    start = 0
    while start < count:
        width = max(1, min(widest // type.size, _power_of_two_within(count - start)))
        align = widest
        pointer = e.name(op.args[0])
        if start:
            pointer = e.let(f"getelementptr i8, ptr {pointer}, i32 {start * type.size}")
            align = min(align, (start & -start) * type.size)
        yield start, width, f"ptr {pointer}, align {align}"
        start += width


def _load(e: Emitter, op: Op) -> list[str]:
    t = e.type(op.result.type)
    results = []
    for _, width, address in _pieces(e, op, op.result.type, len(op.results)):
        if width == 1:
            results.append(e.let(f"load {t}, {address}"))
        else:
            vector = f"<{width} x {t}> {e.let(f'load <{width} x {t}>, {address}')}"
            results += [e.let(f"extractelement {vector}, i32 {i}") for i in range(width)]
    return results


def _store(e: Emitter, op: Op) -> None:
    values = op.args[1:]
    for start, width, address in _pieces(e, op, values[0].type, len(values)):
        operand = e.typed(values[start])
        if width > 1:
            type = f"<{width} x {e.type(values[0].type)}>"
            operand = f"{type} poison"
            for i, value in enumerate(values[start : start + width]):
                operand = f"{type} {e.let(f'insertelement {operand}, {e.typed(value)}, i32 {i}')}"
        e.do(f"store {operand}, {address}")


def local(e: Emitter, op: Op) -> str:
    buffer = op.attrs["buffer"]
    name = e.fresh()
    e.prologue.append(f"{name} = alloca [{buffer.size} x i8], align {buffer.align}")
    return name


def _constant(e: Emitter, op: Op) -> str:
    buffer = op.attrs["buffer"]
    space = f"addrspace({e.constant_space})"
    if buffer not in e.globals:
        e.globals[buffer] = (
            f"{e.fresh('@pyptx_constant_')} = internal {space} constant "
            f'[{buffer.size} x i8] c"{escape(buffer.data)}", align {buffer.align}'
        )
    name = e.globals[buffer].split()[0]
    return f"addrspacecast (ptr {space} {name} to ptr)" if e.constant_space else name


def _ordering(e: Emitter, op: Op) -> str:
    order = op.attrs["order"]
    return f"{e.scopes.get(op.attrs['scope'], '')} {_ORDERS.get(order, order)}"


def atomic(e: Emitter, op: Op) -> str:
    name = op.attrs["name"]
    type = op.result.type
    if name == "exchange":
        name = "xchg"
    elif type.is_float:
        name = f"f{name}"
    elif name in ("min", "max") and not type.is_signed:
        name = f"u{name}"
    return e.let(f"atomicrmw {name} {e.typed(*op.args)} {_ordering(e, op)}, align {type.size}")


def atomic_cas(e: Emitter, op: Op) -> str:
    type = op.result.type
    order = op.attrs["order"]
    failure = _FAILURE_ORDERS.get(order, _ORDERS.get(order, order))
    pair = e.let(f"cmpxchg {e.typed(*op.args)} {_ordering(e, op)} {failure}, align {type.size}")
    return e.let(f"extractvalue {{{e.type(type)}, i1}} {pair}, 0")


def atomic_load(e: Emitter, op: Op) -> str:
    type = op.result.type
    address = f"{e.typed(op.args[0])} {_ordering(e, op)}, align {type.size}"
    return e.let(f"load atomic {e.type(type)}, {address}")


def _atomic_store(e: Emitter, op: Op) -> None:
    pointer, value = op.args
    e.do(f"store atomic {e.typed(value, pointer)} {_ordering(e, op)}, align {value.type.size}")


def _call(e: Emitter, op: Op) -> list[str]:
    function = op.attrs["function"]
    args = ", ".join([*e.hidden_params, *map(e.typed, op.args)])
    return e.call(function.results, e.symbol(function), args)


def _extern(e: Emitter, op: Op) -> list[str]:
    symbol = op.attrs["symbol"]
    results = [result.type for result in op.results]
    declaration = (
        f"declare {e.tuple_type(results)} @{symbol}({', '.join(e.type(x.type) for x in op.args)}) "
        "nounwind"
    )
    if "code" in op.attrs:
        declaration += " nobuiltin convergent"
    if e.globals.setdefault(symbol, declaration) != declaration:
        raise CompileError(
            f"`{symbol}` is declared twice, with different types", "declare it once", op.span
        )
    return e.call(results, f"@{symbol}", e.typed(*op.args))


def return_(e: Emitter, op: Op) -> None:
    if len(op.args) < 2:
        e.do(f"ret {e.typed(*op.args) or 'void'}")
        return
    type = e.tuple_type(e.function.results)
    result = "poison"
    for i, arg in enumerate(op.args):
        result = e.let(f"insertvalue {type} {result}, {e.typed(arg)}, {i}")
    e.do(f"ret {type} {result}")


RULES: dict[ops.OpSpec, Rule] = {
    ops.OFFSET: _offset,
    ops.LOAD: _load,
    ops.STORE: _store,
    ops.LOCAL: local,
    ops.CONSTANT: _constant,
    ops.ADDRESS: lambda e, op: e.let(f"ptrtoint {e.typed(*op.args)} to {e.type(op.result.type)}"),
    ops.POINTER: lambda e, op: e.let(f"inttoptr {e.typed(*op.args)} to {e.type(op.result.type)}"),
    ops.ATOMIC: atomic,
    ops.ATOMIC_CAS: atomic_cas,
    ops.ATOMIC_LOAD: atomic_load,
    ops.ATOMIC_STORE: _atomic_store,
    ops.FENCE: lambda e, op: e.do(f"fence {e.scopes.get(op.attrs['scope'], '')} seq_cst"),
    ops.CALL: _call,
    ops.EXTERN: _extern,
    ops.RETURN: return_,
    ops.UNREACHABLE: lambda e, op: e.do("unreachable"),
}
