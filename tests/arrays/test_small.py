"""Small arrays, against NumPy running the same function."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest
from support import normal

import pyptx as px

W = np.array([[1, 2, 0], [0, 1, 3], [4, 0, 1]], np.float32)


@px.kernel
def call(function, out, *arrays):
    out[...] = function(*arrays)


def check(function, *arrays, rtol=2e-5):
    """The arrays must also end up as NumPy leaves them."""
    copies = [x.copy() for x in arrays]
    expected = np.asarray(function(*copies))
    is_float = expected.dtype.kind == "f"
    out = px.zeros(expected.shape, arrays[0].dtype if is_float else expected.dtype)
    call[1, 1](function, out, *(given := [px.asarray(x) for x in arrays]))
    for found, wanted in zip((out, *given), (expected, *copies), strict=True):
        np.testing.assert_allclose(found.numpy(), wanted, rtol=rtol, atol=rtol)


EXPRESSIONS = {
    "operators": lambda v, m: -v * 2 + m / (1 + v**2) - abs(m.T) // 0.25 % 3,
    "comparisons": lambda v, m: np.where((m > v) & ~(m >= 1) | (v == v[0]), m, 0.5),
    "ufuncs": lambda v, m: np.exp(v)[:, None] * np.arctan2(m, v) + np.clip(m, -0.5, None),
    "products": lambda v, m: m @ m.T @ v + v @ m + np.dot(v, v) + np.outer(v, v)[1] + m.dot(v),
    "cross": lambda v, m: np.cross(m, v) + np.cross(v, (0, 0, 1)) + np.trace(m),
    "making": lambda v, m: np.array([[1, v[0], 2.5], v, [*m[0]]]) + np.eye(3) + np.ones_like(m),
    "constants": lambda v, m: np.full(3, 2.0) * np.arange(3) + np.linspace(0, 1, 3) + W @ v + W[1],
    "sums": lambda v, m: m.sum(0) + m.mean(-1, keepdims=True) + np.prod(v) + m.var(1) + v.std(),
    "extremes": lambda v, m: m.max(1) - np.min(m, axis=0) + max(v) + (m > 0).any(0) + np.all(v),
    "places": lambda v, m: np.array([m.argmax(), v.argmin(), *np.argmax(m, 0), (m > 0).sum()]),
    "running totals": lambda v, m: (m + 0).cumsum(1) + np.cumprod(v),
    "slices": lambda v, m: (m * 2)[::-1, 1:].T.reshape(-1)[::2] + (m + 0)[..., None, -1][:, 0],
    "joining": lambda v, m: np.concatenate([v, m[0], [1]]) + np.stack([v, v]).flatten()[1],
    "moving": lambda v, m: np.diag(v) + np.roll(m, 1, 0) + np.triu(m) + np.flip(m * 1) + np.diag(m),
    "run-time index": lambda v, m: (m + 1)[int(v[0] > 0)] * (v + 1)[-1 - int(v[1] > 0)],
    "arrays of indices": lambda v, m: m[np.array([2, int(v[0] > 0)])] + (v * 2)[[2, 0, 0]],
    "norms": lambda v, m: np.linalg.norm(m, axis=1) + np.linalg.norm(m) + np.linalg.norm(v, 1),
    "tuples": lambda v, m: np.divmod(v, 0.5)[1] + (1, 2, 3) + sum(m, v * 0) + np.float32(v * 1),
}


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(device, name):
    function = EXPRESSIONS[name]
    check(function, normal(3), normal(3, 3))


def aliases(v, m):
    a = v * 2
    b, c = a, a[1:]
    b += 1
    c *= 3
    a[0], a[2] = a[2], a[0]
    return a + b + c[0]


def views_of_memory(v, m):
    row = m[1]
    row += v
    m[2] -= row
    v[1:] = v[:-1]
    np.multiply(m.T, 2, out=m)
    m[:, 0] = 7
    return row


def steps(v, m):
    x = m[0]  # a view at first, and then an array of its own
    for _ in range(int(abs(v[0]) * 3)):
        x = x + v
    m[0] = 5
    x[1] = 9
    return x


def accumulating(v, m):
    total, best = np.zeros((3, 3)), W[0]
    for i in range(len(m)):
        total += np.outer(m[i], v)
        total[i, i] = total[i].sum()
        total[i][0] -= 1
        if m[i] @ v > 0:
            best = m[i] * 2
    return total + best


@dataclasses.dataclass
class Ray:
    origin: px.Array
    direction: px.Array

    def at(self, t):
        return self.origin + t * self.direction


def structs(v, m):
    ray = Ray(m[0], v / np.linalg.norm(v))
    for _ in range(len(m)):
        ray.direction *= 0.5
        ray.origin = ray.at(2)
    return ray.origin


def scattering(v, m):
    m[np.array([2, 0])] += v
    x, y, z = m[2]
    return np.array([z, y, x])


@pytest.mark.parametrize("sign", [0, 1])
@pytest.mark.parametrize(
    "function", [aliases, views_of_memory, steps, accumulating, structs, scattering]
)
def test_changes(device, function, sign):
    check(function, np.array([0.2 + sign, -1, 2], np.float32), normal(3, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.array([a.sum(), a.max(), np.min(a), a.mean(), np.linalg.norm(a)]),
        lambda a: np.array([a[:, 0] @ a[:, 1], np.dot(a[:, 0], a[:, 0]), a.argmax(), a[:0].sum()]),
        lambda a: a.sum(0) + a.T.argmin(axis=1),
    ],
)
def test_reductions_of_any_length(device, function):
    for length in (1, 5, 1000):
        check(function, normal(length, 2), rtol=1e-4)


def test_only_what_is_needed_is_specialised(cpu):
    @px.kernel
    def lengths(position, out):
        i = px.global_idx.x
        out[i] = position[i].sum() + (position[i] * 2)[0]

    def compiled(*shape):
        return lengths.compile(np.empty(shape, "f4"), np.empty(1, "f4"), arch="sm_90").ptx

    assert compiled(5, 3) == compiled(900, 3) != compiled(5, 2)
    assert "f64" not in compiled(5, 3) and "local" not in compiled(5, 3)
    for width in [3] * 30 + [2, 16, 3]:
        lengths[1, 4](np.ones((4, width), "f4"), out := np.zeros(4, "f4"))
        assert out.tolist() == [width + 2] * 4
    with pytest.raises(px.CompileError, match="longer than 16"):
        compiled(5, 17)
    with pytest.raises(px.LaunchError, match="example array"):
        lengths.compile(px.Array[px.f32, 2], px.Array[px.f32, 1])


def test_the_native_launcher_checks_extents(device):
    @px.kernel
    def doubled(a):
        a[0] = a[0] * 2

    arrays = [px.full((1, n), 1, px.f32) for n in (3, 4)]
    for _ in range(20):
        for array in arrays:
            doubled[1, 1](array)
    assert [x.numpy().tolist() for x in arrays] == [[[2**20] * n] for n in (3, 4)]


def test_slices_of_a_flat_array(device):
    @px.kernel
    def unit(flat):
        i = px.global_idx.x
        flat[3 * i : 3 * i + 3] /= np.linalg.norm(flat[3 * i : 3 * (i + 1)] * 1)

    unit[1, 10](flat := px.asarray(host := normal(30)))
    rows = host.reshape(10, 3)
    np.testing.assert_allclose(flat.numpy(), (rows.T / np.linalg.norm(rows, axis=1)).T.flat, 1e-5)
    with pytest.raises(px.KernelError, match=r"shape \(3,\)"):
        unit[1, 10](flat[:29])
        px.synchronize()


class Particle(NamedTuple):
    mass: px.f32
    strain: np.dtype((np.float32, (2, 2)))


@pytest.mark.parametrize("dtype", [Particle, np.dtype([("mass", "f4"), ("strain", "f4", (2, 2))])])
def test_a_field_that_is_a_matrix(device, dtype):
    @px.kernel
    def deform(particles, out):
        old = particles[0]
        particles[0].strain = old.strain @ particles[1].strain.T
        particles[1].strain[0, 1] += old.mass
        particles[1] = Particle(2, particles[1].strain * 2)
        out[...] = particles["strain"][:, 1, 0] + old.strain[0]

    particles = px.zeros(2, dtype)
    host = particles.numpy()
    host["mass"], host["strain"] = 3, (strain := normal(2, 2, 2))
    particles[...] = host
    deform[1, 1](particles, out := px.zeros(2, px.f32))
    expected = np.array([strain[0] @ strain[1].T, 2 * (strain[1] + [[0, 3], [0, 0]])])
    np.testing.assert_allclose(particles.numpy()["strain"], expected, 1e-5)
    np.testing.assert_allclose(out.numpy(), expected[:, 1, 0] + strain[0, 0], 1e-5)


def test_atomics_and_warps(device):
    @px.kernel
    def pull(position, force, centre, reaction):
        if (i := px.global_idx.x) < len(position):
            d = centre - position[i]
            f = d / np.linalg.norm(d) ** 3
            force[i] += f
            px.atomic.add(reaction, 0, -f)
            px.atomic.max(reaction, 1, px.warp.sum(f))

    position, centre = normal(32, 3), np.full(3, 4, "f4")
    force, reaction = px.zeros((32, 3), px.f32), px.zeros((2, 3), px.f32)
    pull.over(32)(px.asarray(position), force, px.asarray(centre), reaction)
    f = (d := centre - position) / np.linalg.norm(d, axis=1, keepdims=True) ** 3
    np.testing.assert_allclose(force.numpy(), f, 1e-5)
    np.testing.assert_allclose(reaction.numpy(), [-f.sum(0), f.sum(0)], 1e-5)


def test_types(cpu):
    def types(x, h, n):
        weak = np.zeros(2)
        weak += x
        sized = np.zeros(2, np.float32)
        sized += px.f64(1)
        halves = np.array([h, h])
        found = np.array([1.0, x]), np.eye(2) * x, weak, sized, halves * 2, halves.sum()
        return (*found, halves @ halves, np.array([n, 1]), np.array([n, n]).sum(), W * h)

    f16, f32 = px.f16, px.f32
    first = px.result_type(
        lambda *args: tuple([np.ravel(x)[0] for x in types(*args)]), f32, f16, px.u8
    )
    assert first == (f32, f32, f32, f32, f16, f32, f32, px.u8, px.u64, f32)


def test_printing(device, capfd):
    px.kernel(lambda v: print(v * 2, f"{np.eye(2, dtype=px.i32)}"))[1, 1](px.full(2, 1, px.f32))
    px.synchronize()
    assert capfd.readouterr().out == "[2.0, 2.0] [[1, 0], [0, 1]]\n"


def _chosen_then_changed(v):
    a, b = v * 1, v * 2
    c = a if v[0] > 0 else b
    c += 1
    return a


def _integers_in_place(v):
    counts = np.zeros(3, np.int32)
    counts += v


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: v + np.ones(2), r"could not be broadcast together with shapes \(3,\) \(2,\)"),
        (lambda v: np.eye(2) @ (v * 1), "mismatch in its core dimension"),
        (lambda v: (v * 1)[3], "index 3 is out of bounds for axis 0 with size 3"),
        (lambda v: (v * 1).reshape(2, 2), "cannot reshape array of size 3"),
        (lambda v: (v * 1).sum(1), "axis 1 is out of bounds"),
        (lambda v: 1 if v > 0 else 0, "ambiguous"),
        (lambda v: math.exp(v * 1), "use NumPy's function"),
        (lambda v: np.zeros((30, 30)), "too large for a thread"),
        (lambda v: v[v > 0], "mask"),
        (lambda v: np.add(W, v, out=W), "cannot be written"),
        (lambda v: np.array([v, v[:2]]), "rows"),
        (_chosen_then_changed, "cannot be changed"),
        (_integers_in_place, "cannot cast the result from f32 to i32"),
    ],
)
def test_mistakes(cpu, function, message):
    with pytest.raises(px.CompileError, match=message) as caught:
        call.compile(function, np.zeros(3, "f4"), np.zeros(3, "f4"))
    assert __file__ in str(caught.value)


@pytest.mark.parametrize("decimals", [0, 2, -1])
def test_round_follows_numpy(device, decimals):
    @px.kernel
    def rounded(floats, integers):
        floats[:] = np.round(floats, decimals)
        integers[:] = np.round(integers, decimals)

    given = np.float32([0.5, 1.5, -2.345, 125, np.inf]), np.int32([5, 15, -26, 7])
    arrays = [px.asarray(x.copy()) for x in given]
    rounded[1, 1](*arrays)
    for found, x in zip(arrays, given, strict=True):
        np.testing.assert_allclose(found.numpy(), np.round(x, decimals), rtol=1e-6)
