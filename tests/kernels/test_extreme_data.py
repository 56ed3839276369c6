"""Every function of the library against PyTorch in f64, on data at the ends of its type.

Each operand in turn gets each kind of data, while the others are ordinary. A reference gives every
result together with the size of the terms behind it, to which the error must be small.
"""

import itertools
import math
import operator
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import pytest
from support import assert_rounded, costly, epsilon, normal

import pyptx as px
from pyptx import kernels

torch = pytest.importorskip("torch")
functional = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def one_torch_thread():
    """On such small arrays, its threads only spin against the other tests."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def sprinkled(x, *values):
    """`x` with each of `values` in a few places, and the first of them at the very end."""
    flat = x.flatten()
    for i, value in enumerate(values):
        flat[::-1][3 * i :: len(flat) // 3 + 1] = value
    return flat.reshape(x.shape)


# From normal numbers and the type's `finfo`.
KINDS = {
    "zero": lambda x, limits: 0 * x,
    "constant": lambda x, limits: 0 * x + 12345.678,
    "nearly constant": lambda x, limits: 12345.678 * (1 + (x > 1) * float(limits.eps)),
    "off centre": lambda x, limits: x + 300,
    "huge": lambda x, limits: x * float(limits.max) ** 0.8,
    "huge constant": lambda x, limits: 0 * x - float(limits.max) ** 0.8,
    "outliers": lambda x, limits: sprinkled(x, float(limits.max) ** 0.8),
    "tiny": lambda x, limits: x * float(limits.tiny) ** 0.8,
    "infinite": lambda x, limits: sprinkled(x, np.inf),
    "minus infinite": lambda x, limits: sprinkled(x, -np.inf),
    "both infinities": lambda x, limits: sprinkled(x, np.inf, -np.inf),
    "all minus infinite": lambda x, limits: 0 * x - np.inf,
    "NaN": lambda x, limits: sprinkled(x, np.nan),
    "all NaN": lambda x, limits: x * np.nan,
}
# A sum of these overflows or not by its order, so they go only where there is no plain sum.
LIMITS = {
    "largest": lambda x, limits: np.tanh(x) * float(limits.max),
    "largest constant": lambda x, limits: 0 * x + float(limits.max),
    "squares overflow": lambda x, limits: x * float(limits.max) ** 0.5,
}
SUBNORMAL = {"subnormal": lambda x, limits: x * float(limits.tiny) / 8}
ALL_KINDS = KINDS | LIMITS | SUBNORMAL


class Case(NamedTuple):
    ours: Any
    reference: Any  # gives a pair of a result and a size, for each of our results
    shapes: list
    kinds: dict = KINDS  # for its first operand
    mixes_infinities: bool = False  # so that the formula decides between infinity and NaN


def exact(function):
    return lambda *args: [(function(*args), 0)]


def relative(function):
    return lambda *args: [(result := function(*args), result.abs())]


def of_sums(function):
    return lambda *args: [(function(*args), function(*map(torch.abs, args)))]


def softmax(x):
    distances = (x.amax(-1, keepdim=True) - x).nan_to_num(posinf=0).clamp(max=1e3)
    return [(y := x.softmax(-1), y * (1 + distances))]


def softmax_backward(dy, y):
    size = (dy.abs() + (dy * y).abs().sum(-1, keepdim=True)) * y.abs()
    return [(torch._softmax_backward_data(dy, y, -1, y.dtype), size)]


def unit_for(row, least):
    """The power of two that brings the finite numbers of `row`, and `least`, below 1."""
    size = float(row.detach().nan_to_num(0, 0, 0).abs().max())
    return 2.0 ** -math.frexp(max(size, least))[1]


def norm(x, weight, bias, eps, is_centred):
    """Also the rows' `1 / sqrt(variance + eps)`.

    PyTorch has the faults that this looks for, in f64 too. So it gets each row exactly moved and
    scaled, which changes neither the result nor the gradients.
    """
    results, gains = [], []
    for row in x:
        first = 0.5 if row.abs().max() > 1 else 1  # so that no difference overflows
        row = row * first
        if is_centred:
            row = row - row.detach().median().nan_to_num(0, 0, 0)
        second = unit_for(row, max(eps**0.5 * first, 1e-300))
        row, unit = row * second, first * second
        small = eps * unit * unit
        if is_centred:
            results.append(functional.layer_norm(row, row.shape, weight, bias, small))
        else:
            results.append(functional.rms_norm(row, row.shape, weight, small))
        spread = row.var(correction=0) if is_centred else row.square().mean()
        gains.append((spread + small).rsqrt() * unit)
    return torch.stack(results), torch.stack(gains).detach()[:, None]


def norm_cases(name, length, eps=1e-5):
    is_centred, rows, vector = name == "layer_norm", (2, length), (length,)

    def sizes(x):
        return norm(x.detach(), None, None, eps, is_centred)[0].abs() + is_centred

    def forward(x, weight, bias=None):
        size = sizes(x) * weight.abs() + (bias.abs() if is_centred else 0)
        return [(norm(x, weight, bias, eps, is_centred)[0], size)]

    def backward(x, dy, weight):
        bias = torch.zeros_like(weight)
        inputs = [t.requires_grad_() for t in (x, weight, bias)[: 2 + is_centred]]
        y, gain = norm(x, weight, bias, eps, is_centred)
        slopes, size = (dy * weight.detach()).abs(), sizes(x)
        at_x = (slopes + size * (slopes * size).mean(-1, keepdim=True)) * gain
        bounds = at_x, (dy.abs() * size).sum(0), dy.abs().sum(0)
        return list(zip(torch.autograd.grad(y, inputs, dy), bounds, strict=False))

    def ours_backward(x, dy, weight):
        return getattr(kernels, f"{name}_backward")(dy, x, weight, eps=eps)

    kinds = ALL_KINDS if eps else KINDS | LIMITS  # or the gradient is out of range
    ours = partial(getattr(kernels, name), eps=eps)
    return (
        Case(ours, forward, [rows, *[vector] * (1 + is_centred)], ALL_KINDS),
        Case(ours_backward, backward, [rows, rows, vector], kinds, True),
    )


def sort(x):
    return [(result, 0) for result in x.sort(stable=True)]


def histogram(x):
    return torch.histogram(x[x.isfinite()], 7, range=(-1.5, 20_000)).hist


def largest_number(x):
    return x.nan_to_num(-math.inf, math.inf, -math.inf).amax(0)


POOL = {"stride": 2, "padding": 1}
CASES = {
    "add": Case(kernels.add, relative(torch.add), [(5, 300), (300,)], ALL_KINDS),
    "sum": Case(kernels.sum, of_sums(torch.sum), [(9000,)]),
    "cumsum": Case(kernels.cumsum, of_sums(lambda x: x.cumsum(-1)), [(2, 20_003)]),
    "sort": Case(partial(kernels.sort, indices=True), sort, [(2, 200)], ALL_KINDS),
    "histogram": Case(
        lambda x: kernels.histogram(x, 7, (-1.5, 20_000)), exact(histogram), [(3000,)], ALL_KINDS
    ),
    "transpose": Case(kernels.transpose, exact(torch.t), [(131, 70)], ALL_KINDS),
    "max_pool2d": Case(
        partial(kernels.max_pool2d, size=3, **POOL),
        exact(partial(functional.max_pool2d, kernel_size=3, **POOL)),
        [(2, 3, 9, 6)],
        ALL_KINDS,
    ),
    "avg_pool2d": Case(
        partial(kernels.avg_pool2d, size=3, **POOL),
        of_sums(partial(functional.avg_pool2d, kernel_size=3, **POOL)),
        [(2, 3, 9, 6)],
    ),
    "softmax": Case(kernels.softmax, softmax, [(5, 100)], ALL_KINDS),
    "softmax, long": Case(kernels.softmax, softmax, [(2, 33_000)], ALL_KINDS),
    "softmax_backward": Case(kernels.softmax_backward, softmax_backward, [(5, 100)] * 2),
    "elementwise": Case(
        px.elementwise(lambda a, b: np.maximum(a, b) * math.tanh(a)),
        lambda a, b: [(y := torch.maximum(a, b) * a.tanh(), y.abs() * 2)],
        [(5, 300), (300,)],
        ALL_KINDS,
    ),
    "reduce, add": Case(
        partial(px.reduce, operator.add, map=operator.mul, initial=0.0, axis=1),
        of_sums(lambda a, b: (a * b).sum(1)),
        [(3, 700), (700,)],
    ),
    "reduce, max": Case(
        partial(px.reduce, max, initial=-math.inf, axis=0),
        exact(largest_number),
        [(90, 7)],
        ALL_KINDS,
    ),
    "reduce, np.minimum": Case(
        partial(px.reduce, np.minimum, initial=math.inf), exact(torch.amin), [(20_000,)], ALL_KINDS
    ),
    "gelu": Case(
        px.elementwise(kernels.gelu),
        lambda x: [(functional.gelu(x, approximate="tanh"), x.abs())],
        [(300,)],
    ),
    "sgemm": Case(kernels.sgemm, of_sums(torch.matmul), [(30, 45), (45, 67)]),
}
for _name in ("layer_norm", "rms_norm"):
    for _how, _settings in {"": [1000], ", no eps": [1000, 0.0], ", long": [33_000]}.items():
        CASES[_name + _how], CASES[f"{_name}_backward{_how}"] = norm_cases(_name, *_settings)


def attention(q, k, v):
    """A score's rounding in f32 changes its weight by that share, unless others are far behind."""
    attend = partial(functional.scaled_dot_product_attention, q, k)
    rounding = 2.0**-21 * (q.abs() @ k.abs().T).amax(-1, keepdim=True) / 8
    return [(attend(v), attend(v.abs()) * (1 + rounding.nan_to_num(0, 0) / epsilon(px.f16)))]


def conv2d(x, weight, bias):
    """The padding is written out, since PyTorch's kernels differ in whether they multiply it."""
    return functional.conv2d(functional.pad(x, [1] * 4), weight, bias)


ON_TENSOR_CORES = {
    "matmul": Case(kernels.matmul, of_sums(torch.matmul), [(29, 33), (33, 67)]),
    "conv2d": Case(
        partial(kernels.conv2d, padding=1), of_sums(conv2d), [(2, 3, 6, 5), (8, 3, 3, 3), (8,)]
    ),
    "attention": Case(kernels.attention, attention, [(20, 64), (140, 64), (140, 64)]),
}


def assert_matches(found, expected, size, tolerance, mixes_infinities):
    expected, size = np.broadcast_arrays(expected.detach().numpy(), np.asarray(size))
    if found.dtype.kind == "i":
        np.testing.assert_array_equal(found, expected)
        return
    wide, limits = found.astype(float), ml_dtypes.finfo(found.dtype)
    is_finite = np.isfinite(expected)
    if mixes_infinities:
        assert not np.isfinite(wide[~is_finite]).any()
    else:
        np.testing.assert_array_equal(wide[~is_finite], expected[~is_finite])
    flushed = np.finfo(np.float64 if found.dtype == np.float64 else np.float32).tiny
    slack = tolerance * np.nan_to_num(size) + 1e4 * flushed * (tolerance * size > 0)
    may_overflow = abs(expected) + slack > float(limits.max)
    kept = is_finite & ~(may_overflow & np.isinf(wide))
    assert_rounded(found[kept], expected[kept], slack[kept])


def check(case, dtype, tolerance):
    limits = ml_dtypes.finfo(np.dtype(dtype))
    ordinary = [normal(*shape, dtype=float, seed=i) for i, shape in enumerate(case.shapes)]
    failures = []
    for operand in range(len(ordinary)):
        kinds = case.kinds if operand == 0 else KINDS
        for kind, make in kinds.items():
            if kind == "subnormal" and px.Device().kind == "webgpu":  # it may flush them
                continue
            args = [make(x, limits) if i == operand else x for i, x in enumerate(ordinary)]
            args = [x.astype(dtype) for x in args]
            found = case.ours(*args)
            expected = case.reference(*[torch.tensor(x.astype(float)) for x in args])
            results = found if isinstance(found, tuple) else (found,)
            for i, (result, pair) in enumerate(zip(results, expected, strict=True)):
                try:
                    assert_matches(result.numpy(), *pair, tolerance, case.mixes_infinities)
                except AssertionError as error:
                    failures.append(f"operand {operand} {kind}, result {i}: {error}"[:300])
    assert not failures, "\n".join(failures)


def variations():
    """Without a GPU or --thorough: f32 alone, and on WebGPU only what compiles quickly there."""
    for name in CASES:
        if "long" in name and name != "layer_norm, long":
            yield costly(name, px.f32)
        elif name in ("layer_norm", "softmax", "add", "max_pool2d", "gelu", "reduce, max"):
            yield pytest.param(name, px.f32)
        else:
            yield costly(name, px.f32, on=["webgpu"])
        for dtype in {"sgemm": [], "gelu": [px.f16, px.bf16]}.get(name, [px.f16, px.bf16, px.f64]):
            yield costly(name, dtype)


WEBGPU_NEEDS = {
    "cumsum": pytest.mark.webgpu_needs("64-bit atomics", "long loops"),
    "histogram": pytest.mark.webgpu_needs("f64", "64-bit atomics"),
    ("transpose", px.f64): pytest.mark.webgpu_needs(shared_bytes=33280),
}


def with_needs(row):
    need = WEBGPU_NEEDS.get(row.values[0]) or WEBGPU_NEEDS.get(row.values)
    return pytest.param(*row.values, marks=[*row.marks, need]) if need else row


@pytest.mark.parametrize(("name", "dtype"), [with_needs(row) for row in variations()])
def test_function(device, name, dtype):
    tolerance = 32 * epsilon(px.f64 if dtype == px.f64 else px.f32)
    if name in ("elementwise", "reduce, add"):  # their functions round to the operands' type
        tolerance = max(tolerance, epsilon(dtype))
    if name == "cumsum":  # PyTorch adds one element at a time
        tolerance = max(tolerance, 20_000 * epsilon(px.f64))
    check(CASES[name], dtype, tolerance)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("attention", px.f16),
        costly("matmul", px.bf16),
        costly("conv2d", px.bf16),
        costly("matmul", px.f16),
        costly("attention", px.bf16),
        costly("conv2d", px.f16),
    ],
)
def test_function_on_tensor_cores(generation, name, dtype):
    tolerance = epsilon(dtype) if name == "attention" else 32 * epsilon(px.f32)
    check(ON_TENSOR_CORES[name], dtype, tolerance)


@pytest.mark.parametrize("dtype", [px.f32, costly(px.f16), costly(px.bf16), costly(px.f64)])
def test_fill_normal(device, dtype):
    """The numbers are those for mean 0 and deviation 1, scaled and moved."""
    plain = torch.tensor(kernels.fill_normal(px.empty(500, dtype), 1).numpy().astype(float))
    limits = ml_dtypes.finfo(np.dtype(dtype))
    sizes = [0, 3, float(limits.max) ** 0.8, float(limits.tiny) ** 0.8, math.inf, math.nan]
    for mean, deviation in itertools.product(sizes, repeat=2):
        found = kernels.fill_normal(px.empty(500, dtype), 1, mean, deviation).numpy()
        size = mean + plain.abs() * deviation
        assert_matches(found, mean + plain * deviation, size, epsilon(dtype), False)


def test_every_function_is_covered():
    covered = {name.split(",")[0] for name in CASES | ON_TENSOR_CORES} | {"fill_normal"}
    assert set(kernels.__all__) - covered == {"fill_uniform", "fill_integers"}  # take no floats


@pytest.mark.webgpu_needs("f64")
def test_a_number_meets_halves_in_a_comparison_as_in_numpy(device):
    x = np.array([0.1, 0.2, 0.05], np.float16)
    found = px.elementwise(lambda x, limit: x >= limit)(x, 0.1)
    assert np.asarray(found).tolist() == (x >= 0.1).tolist() == [True, True, False]
