"""A kernel that launches a kernel. The child becomes another entry point of the same module."""

from __future__ import annotations

from typing import Any

from pyptx.errors import CompileError
from pyptx.frontend.core import code, failures, flow, promotion
from pyptx.frontend.core.aggregates import leaves, reachable, shape_of
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.records import Outline
from pyptx.frontend.core.registry import method, rule
from pyptx.frontend.core.values import Closure, Compound, Const, Tuple, Value, View, integer
from pyptx.frontend.semantics import binding, inlining, outlining, structs
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, I64, U32, U64
from pyptx.lang.compile_time import ConstAnnotation

_MAX_PARAMETER_BYTES = 4096


@method("kernel", "__getitem__")
def _configured(cx: Context, kernel: Value, configuration: Value) -> Value:
    """`kernel[grid, block]`."""
    if not (isinstance(configuration, Tuple) and len(configuration.items) == 2):
        raise CompileError(
            "a launch is written kernel[grid, block](*args)", "or use kernel.launch(...)"
        )
    return Compound("method", (Const(_launch_with), kernel, *configuration.items))


def _launch_with(
    cx: Context, kernel: Const, grid: Value, block: Value, /, *args: Value, **keywords: Value
) -> None:
    launch(cx, kernel, *args, grid=grid, block=block, **keywords)


@method("kernel", "launch")
def launch(
    cx: Context,
    kernel: Const,
    /,
    *args: Value,
    grid: Value,
    block: Value,
    shared: Value = Const(0),
    **keywords: Value,
) -> None:
    if not cx.target.has_child_launches:
        raise CompileError(
            f"on {cx.target.title}, a kernel cannot launch a kernel", "launch both from the host"
        )
    b, read = cx.b, cx.dependencies.read
    function, options = (
        read("attribute", kernel.value, "_function"),
        read("attribute", kernel.value, "_options"),
    )
    options = ir.Options(*options)
    if (options.fma, options.fastmath) != (cx.options.fma, cx.options.fastmath):
        raise CompileError(
            "a kernel and the one it launches must agree on `fma` and `fastmath`",
            "give both the same options",
        )
    bound = binding.bind_function(cx, function, args, keywords, function.__name__)
    for name, value in bound.items():
        annotation = read("annotation", function, name)
        value = binding.annotated(cx, value, annotation, f"parameter `{name}`")
        bound[name] = (
            value if isinstance(annotation, ConstAnnotation) else outlining.at_run_time(value)
        )
    package = Tuple((Closure(code.code_of(function), {}, {}), *bound.values()))
    for part in reachable(cx.state, [package]):
        if isinstance(part, View) and part.space in ("shared", "local"):
            raise CompileError(
                f"another kernel cannot use this one's {part.space} memory", "pass global memory"
            )
    key = ("kernel", id(kernel.value), shape_of(cx.state, package))
    if key not in cx.kernel.outlines:
        _compile(cx, key, package, list(bound), options)
    operands = [
        *leaves(cx.state, package),
        *(cx.function.hidden[name] for name in ("log", "kernel")),
    ]
    if 8 * len(operands) > _MAX_PARAMETER_BYTES:
        raise CompileError("this launch has too many arguments", "put the data in an array")
    extents = [*_extent(cx, grid), *_extent(cx, block), promotion.to_int(cx, shared, "`shared`")]
    words = [b.convert(b.apply(ops.MIN, b.convert(n, U64), U32.max), U32) for n in extents]

    def start() -> None:
        status = cx.b.value(
            ops.LAUNCH, [*words, *operands], I32, function=cx.kernel.outlines[key].function
        )
        parts: list[Any] = [
            f"launching `{function.__name__}` failed with CUDA error ",
            integer(cx.b.convert(status, I64)),
        ]
        failures.check(cx, cx.b.apply(ops.EQ, status, 0), parts)

    has_blocks = b.apply(
        ops.NE, b.apply(ops.MIN, b.apply(ops.MIN, words[0], words[1]), words[2]), 0
    )
    flow.when(cx, has_blocks, start)


rule(_launch_with)(_launch_with)


def _extent(cx: Context, value: Value) -> list[ir.Value]:
    items = structs.sequence_items(cx, value) or (value,)
    if len(items) > 3:
        raise CompileError("a grid or a block has at most three axes", "use (x, y, z)")
    return [
        *(promotion.to_int(cx, item, "an extent") for item in items),
        *[constant(1)] * (3 - len(items)),
    ]


def _compile(cx: Context, key: Any, package: Tuple, names: list[str], options: ir.Options) -> None:
    assert isinstance(package.items[0], Closure)
    child = ir.Function(package.items[0].code.name)
    child.options, cx.kernel.outlines[key] = options, Outline(child)
    saved = cx.options, cx.frames, cx.signature, cx.nesting.branches
    cx.options, cx.frames, cx.nesting.branches = options, [], 1
    cx.signature = cx.signature._replace(small_grid=False, cluster=(1, 1, 1), cooperative=False)
    with outlining.inside(cx, child, package, ("log", "kernel"), structs.ARGUMENT) as (
        callee,
        args,
    ):
        inlining.expand(cx, callee, dict(zip(names, args, strict=True)))
        cx.b.emit(ops.RETURN)
    cx.options, cx.frames, cx.signature, cx.nesting.branches = saved
