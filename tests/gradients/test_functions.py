"""Derivatives inside a kernel, against differences of the same functions in CPython."""

import cmath
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support import costly

import pyptx as px

pytestmark = pytest.mark.webgpu_needs("f64")


def both_modes(function, points, out):
    """For each point: the value, the gradient, and the same from forward mode."""
    point, n = points[px.thread_idx.x].copy(), points.shape[1]
    row = out[px.thread_idx.x]
    value, gradient = px.value_and_grad(function)(point)
    row[0], row[1] = value, gradient
    for k in px.unroll(range(n), by=1):
        row[2, k] = px.jvp(function, (point,), (np.arange(n) == k,))[1]


def derivatives(function, points, dtype=px.f64):
    points = px.asarray(np.reshape(points, (len(points), -1)), dtype)
    out = px.zeros((len(points), 3, points.shape[1]), dtype)
    px.kernel(both_modes)[1, len(points)](function, points, out)
    return out.numpy()


def differences(function, point, step=1e-6):
    steps = np.eye(len(point)) * step
    return np.array([function(point + x) - function(point - x) for x in steps]) / (2 * step)


def check(function, points, tolerance=1e-6):
    points = np.array(points, float).reshape(len(points), -1)
    for point, (values, *found) in zip(points, derivatives(function, points), strict=True):
        assert values[0] == pytest.approx(function(point.copy()), tolerance, tolerance)
        expected = differences(function, point)
        np.testing.assert_allclose(
            found, [expected] * 2, tolerance, tolerance * abs(expected).max()
        )


def random_points(count, length):
    return np.random.default_rng(length).uniform(-2, 2, (count, length))


def branches(v):
    x, y, z = v
    if x > 1:
        return x * y
    if y > 0 and z > 0:
        x = math.sin(x * z)
        if x > 0.5:
            return x / y
    elif z < -1:
        y = y * y
    return max(x, y) * min(y, z) + abs(x)


def loops(v):
    x, y, z = v
    total = 0.0
    for i in range(2, int(abs(z) * 9), 2):
        if math.sin(x * i) > 0.8:
            continue
        for j in range(i, 0, -1):
            y = math.cos(y + x / j)
            if y > 0.99:
                break
            total += y * z
        if total > 9:
            return total * x
    while abs(x) > 0.1:
        x, y = x * 0.6, y * x + 0.1
    return total + x * y


def own_array(v):
    cells = px.local(6, px.f64) if IS_KERNEL else np.empty(6)
    for i in range(6):
        cells[i] = v[i % 3] * i / 9
    for turn in range(int(abs(v[0]) * 4)):
        for i in range(1, 5):
            cells[i] = math.sin(cells[i - 1] * cells[(i + turn) % 6]) + cells[i + 1]
    return cells[2] * cells[4]


def swapped_arrays(v):
    a, b = (px.local(4, px.f64) if IS_KERNEL else np.empty(4) for _ in range(2))
    for i in range(4):
        a[i] = v[i % 3] + i
    for _ in range(int(abs(v[1]) * 3) + 1):
        for i in range(4):
            b[i] = math.sin(a[i] * a[i - 1])
        a, b = b, a
    return a[0] * b[1]


class Spring(NamedTuple):
    length: float
    ends: tuple


@dataclass
class Body:
    place: np.ndarray
    mass: float

    def kick(self, by):
        self.place = self.place + by / self.mass


@px.func(inline=False)
def stretch(spring):
    return (np.linalg.norm(spring.ends[0] - spring.ends[1]) - spring.length) ** 2


def structs(v):
    body = Body(v * v, 2 + v[0] ** 2)
    body.kick(np.cross(v, v[::-1]))
    return stretch(Spring(v[1], (body.place, v)))


def complex_numbers(v):
    z = complex(v[0], v[1])
    return abs(cmath.exp(z * v[2]) / (z + 3)) + cmath.phase(z) + cmath.sqrt(z).imag


def nested(v):
    inner = px.grad(lambda x: math.sin(x * v[1]) * x) if IS_KERNEL else None
    slope = (
        inner(v[0]) if IS_KERNEL else math.sin(v[0] * v[1]) + math.cos(v[0] * v[1]) * v[0] * v[1]
    )
    return slope * v[2]


IS_KERNEL = True


@pytest.mark.parametrize(
    "function",
    [
        *(branches, own_array, structs, nested),
        *(costly(x, on=["webgpu"]) for x in (loops, swapped_arrays, complex_numbers)),
    ],
)
def test_plain_functions(device, function, monkeypatch):
    points = random_points(32, 3)
    found = derivatives(function, points)
    monkeypatch.setitem(globals(), "IS_KERNEL", False)
    for point, (values, *modes) in zip(points, found, strict=True):
        assert values[0] == pytest.approx(function(point))
        np.testing.assert_allclose(modes, [differences(function, point)] * 2, 1e-5, 1e-7)


OF_ONE = (
    "acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma lgamma "
    "log1p radians sin sinh tan tanh"
)
OF_POSITIVE = "acosh log log10 log2 sqrt gamma lgamma"
OF_TWO = (
    *(math.atan2, math.copysign, math.fmod, math.hypot, math.remainder, np.logaddexp, np.fmax),
    *(np.fmin, np.maximum, np.minimum, lambda x, y: x % y + x // y, lambda x, y: abs(x) ** y),
    lambda x, y: px.fma(x, y, x) * px.rsqrt(abs(y)) if IS_KERNEL else (x * y + x) / abs(y) ** 0.5,
    lambda x, y: math.ldexp(x, 3) * math.frexp(y)[0] + math.modf(x)[0] * math.floor(y) + x**3,
)


@px.kernel
def slopes_of_each(functions: px.Const, points, out):
    for i in px.unroll(range(len(functions))):
        out[i] = px.grad(lambda v: functions[i](*v))(points)  # noqa: B023


@pytest.mark.parametrize(
    ("functions", "point"),
    [
        (tuple(getattr(math, x) for x in OF_ONE.split()), [-0.6]),
        (tuple(getattr(math, x) for x in OF_POSITIVE.split()), [2.7]),
        (OF_TWO, [-2.3, 0.7]),
    ],
)
@pytest.mark.parametrize("dtype", [px.f32, px.f64])
@pytest.mark.thorough("webgpu")
def test_all_of_math(device, functions, point, dtype, monkeypatch):
    out = px.zeros((len(functions), len(point)), dtype)
    slopes_of_each[1, 1](functions, px.asarray(point, dtype), out)
    monkeypatch.setitem(globals(), "IS_KERNEL", False)
    expected = [differences(lambda v, f=f: f(*v), np.array(point)) for f in functions]
    np.testing.assert_allclose(out.numpy(), expected, 1e-5 if dtype is px.f32 else 1e-8, 1e-8)


def rotation(m):
    left, _, right = np.linalg.svd(m, full_matrices=False)
    return left @ right


def logarithm(m):
    values, vectors = np.linalg.eigh(m @ m.T)
    return vectors * np.log(values) @ vectors.T


def strain(m):
    left, values, right = np.linalg.svd(m)
    return left * np.log(values) @ right


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (np.linalg.det, (3, 3)),
        (np.linalg.det, (4, 4)),
        (np.linalg.inv, (3, 3)),
        (lambda m: np.linalg.solve(m[:2], m[2]), (3, 2)),
        (lambda m: np.linalg.cholesky(m @ m.T), (3, 3)),
        (np.linalg.eigvalsh, (3, 3)),
        costly(np.linalg.svdvals, (2, 3)),
        costly(rotation, (3, 2)),
        (rotation, (3, 3)),
        (logarithm, (3, 3)),
        (strain, (2, 2)),
    ],
)
@pytest.mark.thorough("webgpu")
def test_linear_algebra(device, function, shape):
    def weighed(v):
        result = np.ravel(function(v.reshape(shape)))
        return (result * np.cos(np.arange(len(result)))).sum()

    points = random_points(3, math.prod(shape))
    points[0] = np.eye(*shape).ravel()  # where singular values and eigenvalues are equal
    if function is np.linalg.det:
        points[1, :: shape[0]] = 0
    if function in (np.linalg.eigvalsh, np.linalg.svdvals):  # which have a kink there
        points = points[1:]
    check(weighed, points, 1e-5)


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (lambda v: abs(v[0]) + np.linalg.norm(v) + math.hypot(*v), [0, 0], [0, 0]),
        (lambda v: max(v[0], v[1]) + 2 * np.minimum(*v) + 4 * np.fmax(*v), [1, 1], [3.5, 3.5]),
        (lambda v: np.logaddexp(*v) + 2 * np.logaddexp2(*v) + v.std(), [0, 0], [1.5, 1.5]),
        (lambda v: math.sqrt(v[0]) + v[1] ** v[0], [0, 2], [math.inf, 0]),
        (lambda v: np.where(v > 0, np.sqrt(v) * v[1], 0).sum(), [-1, 4], [0, 3]),
        (lambda v: np.where(v != 0, v[0] / v, 1).sum(), [2, 0], [0, 0]),
        (lambda v: (log := math.log(v[0])) * 0 if v[0] > 0 else v[1], [0, 1], [0, 1]),  # noqa: F841
        (lambda v: v[0] * px.stop_gradient(v[0] * v[1]), [2, 3], [6, 0]),
    ],
)
def test_kinks_and_branches_that_are_not_taken(device, function, point, expected):
    assert derivatives(function, [point], px.f32)[0, 1:].tolist() == [expected] * 2


@px.kernel
def hessians(function, point, out):
    x, gradient = point.copy(), px.grad(function)
    for k in px.unroll(range(len(x)), by=1):
        direction = (np.arange(len(x)) == k) * 1.0
        out[0, k] = px.jvp(gradient, (x,), (direction,))[1]
        out[1, k] = px.grad(lambda y: gradient(y) @ direction)(x)  # noqa: B023
        out[2, k] = px.grad(lambda y: px.jvp(function, (y,), (direction,))[1])(x)  # noqa: B023


def near_identity(v):
    x, y, z = v - np.array([0.9, 1.3, 0.7])
    return np.array([[1 + x, y], [y, 1 + z]])


@pytest.mark.thorough
@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize(
    "function",
    [
        *(np.exp, np.exp2, np.expm1, np.sqrt, np.log, np.log1p, np.sin, np.cos, np.tan, np.sinh),
        *(np.cosh, np.tanh, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh),
        *(lambda z: z**1.5, lambda z: (1 + 2j) ** (4 * z)),
    ],
)
def test_complex_functions_on_the_axes(device, function):
    def mixed(v):
        w = function(complex(v[0], v[1]))
        return w.real + 0.3 * w.imag

    check(mixed, [[0, 0.5], [0.8, 0.8], [-0.3, -0.6], [1.5 if function is np.arccosh else 0.5, 0]])


@pytest.mark.thorough
def test_the_extreme_of_a_long_view(device):
    @px.kernel
    def kernel(x, out):
        out[0] = x.max() - 2 * x.min()

    def spread(x):
        kernel[1, 1](x, out := px.empty(1, x.dtype))
        return out

    x = np.random.default_rng(0).permutation(3000).astype(np.float32)
    np.testing.assert_array_equal(px.grad(spread)(x), (x == 2999) - 2.0 * (x == 0))


@px.custom_jvp
def cube(x):
    return px.bitcast(px.bitcast(x * x * x, px.u64), px.f64) if IS_KERNEL else x**3


@cube.defjvp
def _(primals, tangents):
    return cube(*primals), 3 * primals[0] ** 2 * tangents[0]


@pytest.mark.parametrize(
    "function",
    [
        # Software drivers take minutes to compile tapes of tapes.
        pytest.param(loops, marks=pytest.mark.webgpu_needs("hardware")),
        pytest.param(own_array, marks=pytest.mark.webgpu_needs("hardware")),
        lambda v: (v[0] * v[1] - 0.9 * 1.3) ** 2 + (v[2] - 0.7) ** 2,  # at its minimum
        lambda v: cube(math.sin(v[0]) * cube(v[1])) * v[2],
        costly(lambda v: math.hypot(v[0] - 0.9, v[1] - 1.3, v[2]) + np.logaddexp(v[0], 0.9)),
        costly(lambda v: (np.linalg.svdvals(near_identity(v)) ** 4).sum()),
        costly(lambda v: (np.linalg.eigvalsh(near_identity(v)) ** 3).sum()),
        costly(lambda v: rotation(np.outer(v, v[::-1])[:2, :2] + np.eye(2))[0, 1]),
    ],
)
def test_second_derivatives(device, function, monkeypatch):
    point, out = np.array([0.9, 1.3, 0.7]), px.zeros((3, 3, 3))
    hessians[1, 1](function, px.asarray(point), out)
    monkeypatch.setitem(globals(), "IS_KERNEL", False)
    expected = differences(lambda x: differences(function, x, 1e-4), point, 1e-4)
    np.testing.assert_allclose(out.numpy(), [expected] * 3, 1e-4, 1e-5)


def test_arguments_results_and_pullbacks(device):
    def energy(body, stiffness, count, scale=1.0):
        return stiffness * body.mass * (body.place**count).sum() * scale, body.mass

    @px.kernel
    def kernel(x, out):
        body = Body(x.copy(), x[0])
        (by_body, by_k), mass = px.grad(energy, (0, 1), has_aux=True)(body, 2.0, 2, scale=3.0)
        out[0], out[1] = by_body.place, (by_body.mass, by_k)
        factor = x[1]
        (product, _), pull_back = px.vjp(lambda a, b: (a * b * factor, a.sum()), x, mass)
        factor = 0
        out[2], out[3] = product, pull_back((np.array([1, 10]), 100))[0]

    kernel[1, 1](px.asarray([2.0, 5.0]), out := px.zeros((4, 2)))
    assert out.numpy().tolist() == [[48, 120], [174, 174], [20, 50], [110, 200]]


def test_a_gradient_that_was_made_on_the_host_follows_its_function(device):
    for k in (2, 3):
        slope = px.grad(lambda x, k=k: k * x * x)
        assert derivatives(lambda v, slope=slope: slope(v[0]), [[5]])[0, :, 0].tolist() == [
            10 * k,
            2 * k,
            2 * k,
        ]


def test_a_rule_stands_for_inline_ptx(device):
    @px.custom_jvp
    def power(x):
        if px.target.kind == "cuda":
            return px.asm("ex2.approx.f32 $0, $1;", x, returns=px.f32)
        return math.exp2(x)

    for factor in (math.log(2), 5):  # a new rule takes effect
        power.defjvp(lambda x, t, factor=factor: (y := power(*x), y * factor * t[0]))
        found = derivatives(lambda v: power(v[0] * v[1]), [[1, 3]], px.f32)
        np.testing.assert_allclose(found[0, 1:], [[24 * factor, 8 * factor]] * 2, 1e-5)


def test_a_loop_past_the_limit_is_an_error(device):
    def iterate(x, out, count):
        def last(y):
            for _ in range(count):
                y = math.sin(y)
            return y

        out[0] = px.grad(last)(x)

    out, y, expected = px.zeros(1), 1.0, 1.0
    limit = 64 if device.kind == "webgpu" else 1024
    with pytest.raises(px.KernelError, match=f"at most {limit} turns.*max_turns") as caught:
        px.kernel(iterate)[1, 1](1.0, out, limit + 1)
        px.synchronize()
    assert "for _ in range(count)" in str(caught.value)
    px.kernel(iterate, max_turns=limit + 1)[1, 1](1.0, out, limit + 1)
    for _ in range(limit + 1):
        y, expected = math.sin(y), expected * math.cos(y)
    assert out[0] == pytest.approx(expected)


@pytest.mark.webgpu_needs("hardware")
def test_a_loop_with_many_values_keeps_fewer_turns(device):
    def iterate(x, out, count):
        def last(y):
            for _ in range(count):
                y = np.sin(y)
            return y.sum()

        out[:] = px.grad(last)(x.copy())

    start, out = np.linspace(0.1, 1, 16), px.zeros(16)  # 1024 turns would take 128 KiB
    with pytest.raises(px.KernelError, match=r"at most (512|64) turns.*max_turns"):
        px.kernel(iterate)[1, 1](px.asarray(start), out, 513)
        px.synchronize()
    px.kernel(iterate, max_turns=513)[1, 1](px.asarray(start), out, 513)
    y, expected = start, np.ones(16)
    for _ in range(513):
        y, expected = np.sin(y), expected * np.cos(y)
    np.testing.assert_allclose(out.numpy(), expected, 1e-4)


def test_a_sum_needs_no_tape(device):
    @px.kernel(max_turns=1)
    def kernel(x, out):
        out[0] = px.grad(lambda k: sum(math.sin(k * y) for y in x))(2.0)

    kernel[1, 1](px.asarray(x := np.linspace(0, 1, 5000)), out := px.zeros(1))
    assert out[0] == pytest.approx((x * np.cos(2 * x)).sum())


def recursive(x):
    return x if x < 1 else recursive(x / 2) * x


@px.custom_jvp
def without_rule(x):
    return x


def writes(x, array):
    array[0] = x
    return array[0]


def changes(x, items):
    items[0] = x
    return x


def stale_pullback(x, array):
    _, pull_back = px.vjp(lambda y: y * array[0], x)
    array[0] = 0
    return pull_back(1.0)[0]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, a: px.grad(recursive)(x), "through recursion"),
        (lambda x, a: px.grad(lambda y: px.asm("mov.f32 $0, $1;", y, returns=px.f32))(x), "px.asm"),
        (lambda x, a: px.grad(lambda y: px.bitcast(px.bitcast(y, px.u32) + 1, px.f32))(x), "bits"),
        (lambda x, a: px.grad(without_rule)(x), "has no rule yet"),
        (lambda x, a: px.grad(writes)(x, a), "only its own arrays"),
        (lambda x, a: px.grad(changes)(x, [x]), "cannot change an object"),
        (lambda x, a: px.grad(lambda y: (y, y))(x), "no gradient of a tuple"),
        (lambda x, a: px.grad(lambda y: y * x)(3), "no gradient by an int"),
        (lambda x, a: px.grad(abs, 1)(x), "`argnums` cannot be"),
        (lambda x, a: px.jvp(abs, (x,), ((x, x),))[1], "does not match"),
        (stale_pullback, "cannot read an array that the kernel writes"),
    ],
)
def test_what_has_no_derivative_is_refused_at_its_line(use, message):
    @px.kernel
    def kernel(a):
        a[1] = use(a[2], a)

    with pytest.raises(px.CompileError, match=message) as caught:
        kernel.compile(px.Array[px.f32, 1], arch="sm_90")
    assert caught.value.file == __file__
