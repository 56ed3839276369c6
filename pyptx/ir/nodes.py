"""The IR's data: values, ops, regions, functions and modules.

Control flow is structured, but scope follows dominance: a value made inside a region may be used
after it, provided that every way out of the region passes its definition.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyptx.errors import Span
from pyptx.ir import ops
from pyptx.ir.ops import OpSpec
from pyptx.ir.programs import Pipeline
from pyptx.ir.types import Type


class Value:
    __slots__ = ("type",)

    def __init__(self, type: Type) -> None:
        self.type = type


class Constant(Value):
    __slots__ = ("value",)

    def __init__(self, type: Type, value: Any) -> None:
        self.type = type
        self.value = value


def same(a: Value, b: Value) -> bool:
    """Whether two values are surely equal, bit for bit."""
    if isinstance(a, Constant) and isinstance(b, Constant):
        return a.type is b.type and repr(a.value) == repr(b.value)
    return a is b


def is_constant(value: Value, number: float) -> bool:
    return isinstance(value, Constant) and value.value == number


class Op:
    __slots__ = ("args", "attrs", "regions", "results", "span", "spec")

    def __init__(
        self,
        spec: OpSpec,
        args: Sequence[Value] = (),
        results: Sequence[Value] = (),
        attrs: dict[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        self.spec = spec
        self.args = list(args)
        self.results = list(results)
        self.attrs = attrs or {}
        self.regions: Sequence[Region] = ()
        self.span = span

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def target(self) -> Op:
        target: Op = self.attrs["target"]
        return target


class Region:
    __slots__ = ("ops", "params")

    def __init__(self, params: Sequence[Value] = ()) -> None:
        self.params = list(params)
        self.ops: list[Op] = []

    def walk(self) -> Iterator[Op]:
        """Every op, in source order, nested ones included."""
        stack = [iter(self.ops)]
        while stack:
            for op in stack[-1]:
                yield op
                if op.regions:
                    stack += [iter(region.ops) for region in reversed(op.regions)]
                    break
            else:
                stack.pop()


class Buffer:
    """Statically sized storage. Ops that name the same buffer get the same address."""

    def __init__(self, size: int, align: int, data: bytes | None = None) -> None:
        self.size = size
        self.align = align
        self.data = data

    def __repr__(self) -> str:
        return f"<{self.size} bytes, align {self.align}>"


class Fact(NamedTuple):
    """What is known of an integer or a pointer: its range, and how many low bits are zero."""

    low: int
    high: int
    zeros: int = 0


class Function:
    def __init__(self, name: str) -> None:
        self.name = name
        self.body = Region()
        self.results: list[Type] = []
        self.facts: dict[Value, Fact] = {}  # about parameters
        self.names: dict[Value, str] = {}  # of a kernel's parameters, as in "a.shape[0]"
        self.noalias: set[Value] = set()
        self.global_pointers: set[Value] = set()  # of the parameters of a function that is called
        self.options: Options | None = None  # if it is a kernel, and so can be launched

    def __repr__(self) -> str:
        return f"@{self.name}"


class Options(NamedTuple):
    """The options of `@kernel`."""

    fma: bool = True
    fastmath: bool = False
    wraparound: bool = True
    max_threads: int | None = None
    min_blocks: int | None = None
    max_registers: int | None = None
    check: bool = False
    optimize: bool = True
    stages: int | None = None
    max_turns: int | None = None


class Program(NamedTuple):
    """An entry point of OptiX's. Its function begins with the parameters of the module's entry."""

    name: str
    function: Function
    index_in_table: int | None  # of a callable, whose function takes this and then its own words


class Module:
    """An entry point and the functions that it calls."""

    def __init__(self, entry: Function, callees: Sequence[Function], options: Options) -> None:
        self.entry = entry
        self.functions = [entry, *callees]
        self.options = options
        self.cluster = (1, 1, 1)
        self.arrays: list[Value] = []  # the parameters that are the addresses of arguments
        self.overlaps: list[tuple[Value, Value]] = []  # array parameters that share memory
        self.span: Span | None = None  # of the kernel's definition
        self.tensor_maps = 0  # how many follow the entry's parameters
        self.starts_early = False  # it waits for the last launch itself
        self.programs: list[Program] = []  # with the next, only if it runs through OptiX
        self.pipeline: Pipeline | None = None

    def walk(self) -> Iterator[Op]:
        for function in self.functions:
            yield from function.body.walk()


def receivers(op: Op) -> list[Value] | None:
    """The values that a jump's (or a loop's) operands flow into; None for other ops."""
    if op.spec is ops.EXIT:
        return op.target.results
    if op.spec is ops.REPEAT:
        return op.target.regions[0].params
    return op.regions[0].params if op.spec is ops.LOOP else None
