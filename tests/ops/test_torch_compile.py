"""Ops, launches and library calls under torch.compile and torch.export."""

import dataclasses
from typing import NamedTuple

import pytest
from example_ops import add_to, exp, multiply, normalize, scale, scale_kernel, square_in_place
from support import run_python

import pyptx as px
from pyptx import kernels

torch = pytest.importorskip("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402

from pyptx.interop.torch import opcheck  # noqa: E402

close = torch.testing.assert_close
pytestmark = pytest.mark.not_on_webgpu("sharing arrays with frameworks")


@pytest.fixture
def random(device):
    torch.manual_seed(0)
    torch.compiler.reset()
    return lambda *shape: torch.rand(shape, device=str(device))


@pytest.fixture
def backend(device):
    """Inductor needs a C++ compiler for the CPU."""
    return CompileCounterWithBackend("inductor" if device.kind == "cuda" else "aot_eager")


def model(x, y):
    unit, norm = normalize(multiply(exp(x + 1, y), scale(y, len(x))))
    return square_in_place(unit + 1) * norm


def with_gradients(function, *inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.sum(), inputs)


def test_dynamic_shapes_and_gradients(random, backend):
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for n in (3, 70, 1000):
        inputs = [random(n).double().requires_grad_() for _ in range(2)]  # sums come in any order
        close(with_gradients(compiled, *inputs), with_gradients(model, *inputs))
    assert backend.frame_count == 1


def test_a_branch_on_a_length_is_a_guard(random, backend):
    shortened = px.op(lambda x: (scale(x[:5], 2), 5) if len(x) > 8 else (scale(x, 3), len(x) - 1))

    def function(x):
        y, count = shortened(x)
        return y * count

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for n in (3, 4, 20, 30, 8):
        close(compiled(x := random(n)), x[:5] * 10 if n > 8 else x * 3 * (n - 1))
    assert backend.frame_count == 2


def test_writes_keep_their_order(random, backend):
    def function(x, y):
        before = x + 0
        add_to(x[1:], y[:-1])
        doubled = x * 2
        add_to(doubled, square_in_place(y))
        return before, doubled

    x, y = random(6), random(6)
    copies = x.clone(), y.clone()
    close(torch.compile(function, fullgraph=True, backend=backend)(x, y), function(*copies))
    close((x, y), copies)


@dataclasses.dataclass
class Affine:
    weight: px.Array
    shift: float


class Pair(NamedTuple):
    first: px.Array
    second: px.Array


@px.autotune({"block": [32, 64]}, grid=lambda x, block: -(-len(x) // block))
@px.kernel
def apply(x, affine, function, count: px.Const, pair):
    if (i := px.global_idx.x) < len(x):
        pair.first[i] = function(x[i] * affine.weight[i] + affine.shift)
        pair.second[i] = count


def halve(x):
    return x / 2


def launches(x):
    a, b, c = (torch.empty_like(x) for _ in range(3))
    scale_kernel[(len(x) + 31) // 32, 32](x + 1, 2, a)
    scale_kernel.over(len(x))(a, out=b, k=0.5)
    scale_kernel.launch(b, 3, c, grid=len(x), block=1)
    apply(c, Affine(x, 1.5), halve, 7, Pair(a, b))
    return a + b


def test_bare_launches(random, backend):
    compiled = torch.compile(launches, fullgraph=True, dynamic=True, backend=backend)
    for n in (5, 90):
        close(compiled(x := random(n)), (3 * (x + 1) * x + 1.5) / 2 + 7)
    assert backend.frame_count == 1


@px.elementwise
def cube(x):
    return x**3


def test_library_calls(random, backend):
    def function(x, weight):
        kernels.softmax(cube(x), out=(shares := torch.empty_like(x)))
        return kernels.layer_norm(shares, weight, eps=1e-3) + px.reduce(max, x, initial=0.0)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for shape in [(3, 8), (9, 301), (2, 1500)]:
        x, weight = random(*shape), random(shape[1])
        expected = torch.nn.functional.layer_norm((x**3).softmax(-1), shape[1:], weight, eps=1e-3)
        close(compiled(x, weight), expected + x.max())
    assert backend.frame_count == 1


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_what_a_graph_cannot_hold_is_a_graph_break(random, backend):
    total, launch = px.zeros(4, px.f32), scale_kernel[1, 32]

    def function(x):
        for _ in range(2):
            add_to(total, x + 1)
            scale_kernel[1, 32](total, 2, x)
        launch(x, 0.5, x)
        return x + 1

    compiled = torch.compile(function, backend=backend)
    for _ in range(12):
        total[...] = 0
        assert compiled(random(4) * 0).tolist() == [5] * 4


def test_opcheck(random):
    x, y = random(5), random(5)
    assert set(opcheck(multiply, x.clone().requires_grad_(), y).values()) == {"SUCCESS"}
    assert set(opcheck(add_to, x, y).values()) == {"SUCCESS"}
    assert set(opcheck(square_in_place, x.clone().requires_grad_()).values()) == {"SUCCESS"}


class Module(torch.nn.Module):
    def forward(self, x):
        scale_kernel.over(x.shape[0])(x.detach(), 2, y := torch.empty_like(x))
        return multiply(exp(x), y)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("strict", [False, True])
def test_export(random, strict, tmp_path):
    shapes = ({0: torch.export.Dim("n")},)
    program = torch.export.export(Module(), (random(4),), dynamic_shapes=shapes, strict=strict)
    x = random(300).requires_grad_()
    close(with_gradients(program.module(), x), (2 * x * x.exp(), (2 * x * x.exp(),)))
    close(program.run_decompositions().module()(x.detach()), 2 * x * x.exp())
    if strict:
        torch.export.save(program, path := tmp_path / "program.pt2")
        script = f"""if True:
            import sys, torch, pyptx.interop.torch
            sys.path[:0] = {__import__("sys").path!r}
            x = torch.ones(2, device={str(x.device)!r})
            print(torch.export.load({str(path)!r}).module()(x).int().tolist())
        """
        assert run_python("-c", script).stdout.strip() == "[5, 5]"


@pytest.mark.gpu
def test_cuda_graphs(gpu):
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for _ in range(6):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = [torch.rand(500, device="cuda").double().requires_grad_() for _ in range(2)]
        close(with_gradients(compiled, *inputs), with_gradients(model, *inputs))
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


class Settings:
    factor = 1.0


@px.op
def scale_by(x, settings):
    return scale(x, settings.factor)


def test_an_object_that_compiled_code_makes_has_its_attributes(random, backend):
    def function(x):
        settings = Settings()
        settings.factor = 3.0
        return scale_by(x + 1, settings) + 1

    x = random(5)
    close(torch.compile(function, backend=backend)(x), 3 * x + 4)


@px.op
def mapped(x, function, dtype):
    return px.elementwise(function)(x, out=px.empty(x.shape, dtype))


def test_another_function_or_type_is_another_graph(random, backend):
    compiled = torch.compile(lambda x, f, t: mapped(x, f, t) + 1, fullgraph=True, backend=backend)
    x = random(5)
    close(compiled(x, halve, px.f32), x / 2 + 1)
    close(compiled(x, lambda v: v * 3, px.f32), x * 3 + 1)
    close(compiled(x, halve, px.f64), (x / 2).double() + 1)


class Layer(torch.nn.Module):
    @px.op
    def forward(layer, x, unit):  # noqa: N805
        y = scale(x, layer.k)
        return {"pair": Pair(y, scale(y, 2)), "affine": Affine(scale(y, 3), 1.5), "unit": unit}


def test_methods_and_results_of_any_structure(random, backend):
    def function(x):
        found = layer(x, "metres")
        return found["pair"][1] + getattr(found["affine"], first) * len(found["unit"])

    layer, x, first = Layer(), random(4), dataclasses.fields(Affine)[0].name
    layer.k = 2.0
    close(torch.compile(function, fullgraph=True, backend=backend)(x), 40 * x)
