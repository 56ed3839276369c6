"""Traces, callables and exceptions through OptiX, and the programs that they need.

A loop is compiled until its types settle, so some traces are later thrown away. Each therefore
leaves a placeholder for its number, and `link` gives programs only to those that remain.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from pyptx.abi.types import ir_type
from pyptx.errors import CompileError, Span
from pyptx.frontend.core import failures, flow
from pyptx.frontend.core.aggregates import leaves, reachable, rebuild, shape_of
from pyptx.frontend.core.context import Context, Unreachable
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import NONE, Const, Number, Tuple, Value, View, is_none, stamp
from pyptx.frontend.rules.rays import functions, payloads
from pyptx.frontend.semantics import outlining
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.programs import MAX_TRACE_SITES, Pipeline
from pyptx.ir.types import F32, I32, PTR, U32, U64, Type
from pyptx.lang import rays

_REGISTERS = 32  # of a payload
_FAILED = 0  # the code of the exception that ends a thread whose failure is already in the log
_TOO_DEEP = -2
_PREFIXES = {
    rays.RAYGEN: "raygen",
    rays.MISS: "miss",
    rays.CLOSEST_HIT: "closesthit",
    rays.ANY_HIT: "anyhit",
    rays.INTERSECTION: "intersection",
    rays.DIRECT: "direct_callable",
    rays.CONTINUATION: "continuation_callable",
    rays.EXCEPTION: "exception",
}


def too_deep(most: int) -> str:
    return f"traces nest more than {most} deep; raise @rt.raygen(max_depth=...), or trace in a loop"


def device_call(
    cx: Context, name: str, types: Sequence[Type] = (), args: Sequence[ir.Value] = ()
) -> list[ir.Value]:
    operands, moves = [], ""
    for number, arg in enumerate(args, len(types)):
        operands.append(f"pyptx_f{number}" if arg.type is F32 else f"${{{number}}}")
        if arg.type is F32:  # LLVM keeps floats in .b32 registers, which OptiX takes for integers
            moves += f".reg .f32 {operands[-1]}; mov.b32 {operands[-1]}, ${{{number}}}; "
    results = f"({', '.join(f'${{{i}}}' for i in range(len(types)))}), " if types else ""
    text = f"{{ {moves}call {results}_optix_{name}, ({', '.join(operands)}); }}"
    return cx.b.emit(ops.ASM, args, types, text=text, tied={}).results


@rule(rays.optix)
def _optix(cx: Context, name: Const, returns: Value, args: Tuple) -> Value:
    wanted = returns.items if isinstance(returns, Tuple) else () if is_none(returns) else [returns]
    types = [ir_type(x.value) for x in wanted if isinstance(x, Const)]
    numbers = [Number(x) for x in device_call(cx, name.value, types, leaves(cx.state, args))]
    return Tuple(tuple(numbers)) if isinstance(returns, Tuple) else next(iter(numbers), NONE)


@dataclass
class _Site:
    """One way of tracing. Its ray carries the numbers, and then what the parcel sends."""

    key: Hashable
    parcel: functions.Parcel  # of the query, the miss program and the hit groups
    numbers: Tuple  # a model
    hit_groups: Tuple
    has_instances: bool
    span: Span | None

    @property
    def own_types(self) -> list[Type]:
        return [x.type for x in self.numbers.items if isinstance(x, Number)]

    @property
    def word_count(self) -> int:
        return payloads.word_count([*self.own_types, *self.parcel.types])

    @property
    def is_in_memory(self) -> bool:
        """If so, the ray carries only the address of its words."""
        return self.word_count > _REGISTERS


@dataclass
class _Table:
    """The callables of one table, as one function of their index."""

    function: ir.Function
    count: int
    role: str
    result: Value | None = None  # a model; None if it never returns
    is_open: bool = True


def _placeholder(cx: Context, thing: object) -> ir.Value:
    op = cx.b.emit(ops.CONVERT, [constant(0, U32)], [U32])
    cx.kernel.placeholders[op] = thing
    return op.result


def _load_words(cx: Context, address: ir.Value, count: int) -> list[ir.Value]:
    return [cx.b.value(ops.LOAD, [cx.b.offset(address, i, 4)], U32, align=4) for i in range(count)]


def _store_word(cx: Context, address: ir.Value, place: int, word: ir.Value) -> None:
    cx.b.emit(ops.STORE, [cx.b.offset(address, place, 4), word], align=4)


def _with_values(cx: Context, model: Value, values: Sequence[ir.Value]) -> Value:
    rest = iter(values)
    return rebuild(cx.state, model, lambda _: next(rest))


def trace(
    cx: Context,
    ray: Tuple,
    has_instances: bool,
    query: Value,
    numbers: Tuple,
    miss: Value,
    hit_groups: Tuple,
) -> Value:
    parcel = functions.Parcel(cx, Tuple((query, miss, hit_groups)))
    key = parcel.key, shape_of(cx.state, numbers)
    site = _Site(key, parcel, numbers, hit_groups, has_instances, cx.b.span)
    number, zero = _placeholder(cx, site), constant(0, U32)
    words = payloads.to_words(cx, [*leaves(cx.state, numbers), *parcel.sent])
    if site.is_in_memory:
        memory = cx.b.value(ops.LOCAL, [], PTR, buffer=ir.Buffer(4 * len(words), 4))
        for place, word in enumerate(words):
            _store_word(cx, memory, place, word)
        words = payloads.to_words(cx, [memory])
    # The record is chosen by the site alone: each structure has one input, so no stride is needed.
    choice = [number, constant(1, U32), number, constant(len(words), U32)]
    args = [zero, *leaves(cx.state, ray), *choice, *words, *[zero] * (_REGISTERS - len(words))]
    words = device_call(cx, "trace_typed_32", [U32] * _REGISTERS, args)
    if site.is_in_memory:
        words = _load_words(cx, memory, site.word_count)
    return _with_values(cx, numbers, payloads.from_words(cx, site.own_types, words))


def _run_program(cx: Context, site: _Site, choose: Callable[[Tuple], list[Value]]) -> None:
    """`choose` gives the program, and what follows the query and the numbers in its call."""
    count = 2 if site.is_in_memory else site.word_count
    words = [device_call(cx, "get_payload", [U32], [constant(i, U32)])[0] for i in range(count)]
    if site.is_in_memory:
        (memory,) = payloads.from_words(cx, [PTR], words)
        words = _load_words(cx, memory, site.word_count)
    values = payloads.from_words(cx, [*site.own_types, *site.parcel.types], words)
    own, received = values[: len(site.own_types)], values[len(site.own_types) :]

    def keep(new: Sequence[ir.Value]) -> None:
        place = 0
        for before, after in zip(own, new, strict=True):
            for i, word in enumerate(payloads.to_words(cx, [] if after is before else [after])):
                if site.is_in_memory:
                    _store_word(cx, memory, place + i, word)
                else:
                    device_call(cx, "set_payload", [], [constant(place + i, U32), word])
            place += payloads.word_count([before.type])

    cx.function.keep_payload = keep
    contents = site.parcel.opened(cx, received)
    assert isinstance(contents, Tuple)
    program, *rest = choose(contents)
    cx.call(program, [contents.items[0], _with_values(cx, site.numbers, own), *rest], {})


@rule(rays.keep)
def _keep(cx: Context, numbers: Value) -> None:
    assert cx.function.keep_payload
    cx.function.keep_payload(leaves(cx.state, numbers))


def _throw(cx: Context, code: ir.Value, words: Sequence[ir.Value] = ()) -> None:
    device_call(cx, f"throw_exception_{len(words)}", [], [code, *words])


def throw(cx: Context, layout: Value, words: Sequence[ir.Value]) -> NoReturn:
    _throw(cx, _placeholder(cx, layout), words)
    cx.function.halts.append(cx.b.emit(ops.RETURN, failed=True))
    raise Unreachable


def _begin_program(cx: Context) -> None:
    functions.add_log(cx)
    if cx.nesting.role != rays.EXCEPTION:  # returning would end only this program, not the thread
        cx.function.before_halt = partial(_throw, cx, constant(_FAILED, U32))


def call(
    cx: Context, function: Value, index: ir.Value, count: int, role: str, args: Value
) -> Value:
    parcel = functions.Parcel(cx, Tuple((function, args)))
    key = parcel.key, role
    table = cx.kernel.tables.get(key)
    if not isinstance(table, _Table):
        cx.kernel.tables[key] = table = _Table(ir.Function("callables"), count, role)
        _compile_table(cx, table, parcel)
    elif table.is_open:
        raise outlining.recursion_in_rays("a callable")
    if table.result is None:
        flow.dead_end(cx)
    number = cx.b.apply(ops.ADD, _placeholder(cx, table), index)
    (address,) = device_call(cx, f"call_{_PREFIXES[role]}", [U64], [number])
    operands = [address, *payloads.to_words(cx, parcel.sent)]
    words = cx.b.emit(ops.CALL_ADDRESS, operands, table.function.results).results
    types = [x.type for x in leaves(cx.state, table.result)]
    return _with_values(cx, table.result, payloads.from_words(cx, types, words))


def _compile_table(cx: Context, table: _Table, parcel: functions.Parcel) -> None:
    born = stamp()
    with functions.inside(cx, table.function, table.role):
        _begin_program(cx)
        index, *words = functions.add_parameters(
            cx, [U32] * (1 + payloads.word_count(parcel.types))
        )
        contents = parcel.opened(cx, payloads.from_words(cx, parcel.types, words))
        assert isinstance(contents, Tuple)
        result = cx.call(contents.items[0], [Number(index), contents.items[1]], {})
        if any(isinstance(x, View) and x.born > born for x in reachable(cx.state, [result])):
            raise CompileError("a callable cannot return its own px.local array", "use .copy()")
        returned = cx.b.emit(ops.RETURN, payloads.to_words(cx, leaves(cx.state, result)))
        table.function.results = [U32] * len(returned.args)
        table.result = rebuild(cx.state, result, lambda x: x)
        for halt in cx.function.halts:
            halt.args = [constant(0, U32)] * len(returned.args)
    table.is_open = False


@dataclass
class _Linker:
    """Numbers the sites, tables and throws that the kernel reaches, and compiles their programs."""

    cx: Context
    module: ir.Module
    pending: list[ir.Function] = field(default_factory=list)
    sites: dict[Hashable, int] = field(default_factory=dict)
    site_list: list[_Site] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)
    hit_groups: list[list[list[str | None]]] = field(default_factory=list)
    callables: list[str] = field(default_factory=list)
    tables: dict[ir.Function, int] = field(default_factory=dict)  # the number of the first callable
    thrown: list[Value] = field(default_factory=list)  # the layout for each code, from 1 on
    programs_of: list[list[ir.Function]] = field(default_factory=list)  # for each site
    uses: dict[ir.Function, set[int | ir.Function]] = field(default_factory=dict)

    def name(self, role: str, function: ir.Function, index: int | None = None) -> str:
        name = f"__{_PREFIXES[role]}__{len(self.module.programs)}"
        self.module.programs.append(ir.Program(name, function, index))
        if function not in self.uses:
            self.uses[function] = set()
            self.pending.append(function)
        if function not in self.module.functions:
            self.module.functions.append(function)
        return name

    def program(self, role: str, body: Callable[[], object]) -> str:
        function = ir.Function(_PREFIXES[role])
        with functions.inside(self.cx, function, role):
            _begin_program(self.cx)
            body()
            self.cx.b.emit(ops.RETURN)
        return self.name(role, function)

    def fill_placeholders(self) -> None:
        while self.pending:
            function = self.pending.pop()
            for op in function.body.walk():
                if (thing := self.cx.kernel.placeholders.get(op)) is not None:
                    op.args = [constant(self._number_of(thing, self.uses[function]), U32)]

    def _number_of(self, thing: object, uses: set[int | ir.Function]) -> int:
        if isinstance(thing, _Site):
            if thing.key not in self.sites:
                self._add_site(thing)
            uses.add(self.sites[thing.key])
            return self.sites[thing.key]
        if isinstance(thing, _Table):
            if thing.function not in self.tables:
                self.tables[thing.function] = len(self.callables)
                for index in range(thing.count):
                    self.callables.append(self.name(thing.role, thing.function, index))
            uses.add(thing.function)
            return self.tables[thing.function]
        assert isinstance(thing, Value)
        self.thrown.append(thing)
        return len(self.thrown)

    def _add_site(self, site: _Site) -> None:
        if len(self.sites) == MAX_TRACE_SITES:
            problem = f"OptiX lets a raygen function trace in {MAX_TRACE_SITES} different ways"
            hint = "each scene, ray type, class of payload and miss function is another; share some"
            raise CompileError(problem, hint, site.span)
        self.sites[site.key] = len(self.sites)
        self.site_list.append(site)
        self.cx.b.span, first = site.span, len(self.module.functions)
        self.misses.append(self._of_site(rays.MISS, site, lambda contents: [contents.items[1]]))
        kinds = range(len(site.hit_groups.items))
        self.hit_groups.append([self._hit_group(site, kind) for kind in kinds])
        self.programs_of.append(self.module.functions[first:])

    def _of_site(self, role: str, site: _Site, choose: Callable[[Tuple], list[Value]]) -> str:
        return self.program(role, partial(_run_program, self.cx, site, choose))

    def _hit_group(self, site: _Site, kind: int) -> list[str | None]:
        group, names = site.hit_groups.items[kind], list[str | None]()
        assert isinstance(group, Tuple)
        roles = rays.CLOSEST_HIT, rays.ANY_HIT, rays.INTERSECTION
        for role, program in zip(roles, group.items, strict=True):
            choose = partial(lambda program, _: [program, Const(kind)], program)
            names.append(None if is_none(program) else self._of_site(role, site, choose))
        return names

    def depth(self, most: int) -> int:
        """How deep traces may nest, or one more than `most`."""
        depth, sites = 0, self._sites_in(self.module.entry)
        while sites and depth <= most:
            programs = [program for site in sites for program in self.programs_of[site]]
            depth, sites = depth + 1, {x for each in programs for x in self._sites_in(each)}
        return depth

    def _sites_in(self, function: ir.Function) -> set[int]:
        found: set[int] = set()
        for used in self.uses[function]:
            found |= {used} if isinstance(used, int) else self._sites_in(used)
        return found


def _catch(cx: Context, thrown: Sequence[Value], most: int) -> None:
    def handle(layout: Value) -> None:
        value = payloads.from_details(
            cx, layout, lambda i: device_call(cx, f"get_exception_detail_{i}", [U32])[0]
        )
        cx.call(cx.function.arguments.items[-1], [value], {})

    (code,) = device_call(cx, "get_exception_code", [I32])
    failures.check(cx, cx.b.apply(ops.NE, code, _TOO_DEEP), [too_deep(most)])
    failures.check(cx, cx.b.apply(ops.LE, 0, code), ["a ray's programs overflowed their stack"])
    for number, layout in enumerate(thrown, 1):
        flow.when(cx, cx.b.apply(ops.EQ, code, number), partial(handle, layout))


def link(cx: Context, module: ir.Module) -> None:
    assert cx.signature.rays
    linker, most = _Linker(cx, module), cx.signature.rays.max_depth
    raygen = linker.name(rays.RAYGEN, module.entry)
    linker.fill_placeholders()
    cx.b.span = module.span
    exception = linker.program(rays.EXCEPTION, partial(_catch, cx, linker.thrown, most))
    depth, sites = linker.depth(most), linker.site_list
    module.pipeline = Pipeline(
        raygen,
        exception,
        linker.misses,
        linker.hit_groups,
        linker.callables,
        tables=len(linker.tables),
        payload_words=max((2 if x.is_in_memory else x.word_count for x in sites), default=0),
        depth=min(depth, most),
        may_go_deeper=depth > most,
        has_instances=[site.has_instances for site in sites],
    )
