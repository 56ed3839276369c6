import functools
import math
import operator

import numpy as np
import pytest
from support import apply, check_like_python, like_python

import pyptx as px


def blend(a, b=2, /, *rest, scale=10, **more):
    return (a - b + sum(rest)) * scale + more.get("shift", 0)


def forward(*args, **keywords):
    return blend(*args, **keywords)


@like_python(1, 5)
def test_arguments(n):
    return blend(n), blend(n, 1, 2, 3), blend(n, scale=n), forward(*(n, 7), shift=n, scale=2)


def twice(function, x):
    return function(function(x))


def make_adder(k):
    return lambda x: x + k


add_three, triple = make_adder(3), functools.partial(operator.mul, 3)


@like_python(1, 5)
def test_functions_as_values(n):
    steps = (add_three, triple, make_adder(n), abs, lambda x, k=n: x - k)
    product = functools.reduce(operator.mul, (n, 2, 3))
    return [twice(step, n) for step in steps], product, tuple(map(triple, (n, 1)))


@like_python(0, 1, 6)
def test_closures_share_their_variables(n):
    count, scale = 0, 1

    def bump(by):
        nonlocal count
        if by % 2:
            count += by * scale

    for k in range(n):
        bump(k)
        scale += 1
    late = [lambda: k for k in range(3)]  # noqa: B023
    return count, late[0]()


def fibonacci(n):
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def halves(n, depth=0):
    if n <= 1:
        return 0, depth
    total, deepest = halves(n // 2, depth + 1)
    return total + 0.5, deepest


@pytest.mark.not_on_webgpu("recursion")
@like_python(*range(13))
def test_recursion(n):
    return fibonacci(n), is_even(n), halves(n * 9)[0] * 1.0, halves(n * 9)[1], fibonacci(6)


@pytest.mark.not_on_webgpu("recursion")
@like_python(0)
def test_recursion_on_large_constants_runs_on_the_device(n):
    return fibonacci(22)


@pytest.mark.not_on_webgpu("recursion")
def test_recursion_over_an_array(device):
    def total(a) -> px.f32:
        return a[0] if len(a) == 1 else total(a[: len(a) // 2]) + total(a[len(a) // 2 :])

    a = np.arange(3 * 37, dtype=np.float32).reshape(3, 37)
    np.testing.assert_array_equal(apply(total, px.f32, a), a.sum(axis=1))


@pytest.mark.not_on_webgpu("recursion")
def test_runaway_recursion_is_an_error_and_not_a_crash(device):
    def down(n):
        return 0 if n == 0 else down(n + 1) * 3 + 1

    with pytest.raises(px.KernelError, match="recursion needs more than"):
        apply(down, px.i64, np.array([1]))
    assert apply(down, px.i64, np.array([-3])).tolist() == [13]


@px.func(inline=False)
def polynomial(x, coefficients):
    assert x < 100, "too large"
    total = 0.0
    for c in coefficients:
        total = total * x + c
    return total, x > 1


@like_python(0.5, 2.0)
def test_real_calls(x):
    return polynomial(x, (1, x, 3)), polynomial(x + 1, (1, x, 3))


@pytest.mark.webgpu_needs("f64")
def test_real_call_stays_a_call_and_can_fail(device):
    @px.kernel
    def run(a):
        a[0] = polynomial(a[0], a)[0]

    assert "call" in run.compile(px.Array[px.f64, 1], arch="sm_80").ptx
    with pytest.raises(px.KernelError, match="too large"):
        run[1, 1](a := np.array([100.0]))
    assert a[0] == 100


@pytest.mark.webgpu_needs("f64")
def test_no_inline_gives_way_where_it_would_change_the_meaning(device):
    @px.func(inline=False)
    def fill(values):
        values[0] = px.block.sum(1)

    @px.kernel
    def run(out):
        fill(values := [0])
        out[px.thread_idx.x] = values[0]

    run[1, 40](out := np.zeros(40))
    assert (out == 40).all()


@pytest.mark.webgpu_needs("f64")
def test_annotations_convert(device):
    def wrap(x: px.u8) -> px.f16:
        y: px.i8 = x
        return y + 2049

    with pytest.raises(px.CompileError, match="2049 does not fit in i8"):
        apply(wrap, px.f64, np.array([1]))

    def narrow(x: px.u8) -> px.f16:
        return int(x) + 2048

    assert apply(narrow, px.f64, np.array([257, 3])).tolist() == [2048, 2052]


def table(n):
    return tuple(sorted({math.gcd(n, k) for k in range(1, n)}))


@pytest.mark.webgpu_needs("f64")
def test_static_runs_in_python(device):
    @px.kernel
    def run(out, n: px.Const[int]):
        assert px.static(n > 1), "n is too small"
        for i, divisor in enumerate(px.static(table(n))):
            out[i] = divisor

    run[1, 1](out := np.zeros(5), 12)
    assert out.tolist() == [1, 2, 3, 4, 6]
    with pytest.raises(px.CompileError, match="n is too small"):
        run[1, 1](out, 1)


SETTINGS = {"gain": 3, 7: 0.5}
WEIGHTS = np.array([[1.0, 2.0], [3.0, 4.0]])
OFFSETS = [5, 6, 7]


@like_python(0, 1)
def test_captured_containers(n):
    return (
        SETTINGS["gain"] * n,
        SETTINGS[7],
        float(WEIGHTS[n, 1]),
        OFFSETS[n + 1],
        len(WEIGHTS),
        {0: 5, 1: 8}[n],
    )


@pytest.mark.skipif(not hasattr(functools, "Placeholder"), reason="needs Python 3.14")
def test_placeholders_in_partial_functions(cpu):
    def digits(a, b, c=7, d=8):
        return 1000 * a + 100 * b + 10 * c + d

    captured = functools.partial(digits, functools.Placeholder, 2)

    def both(n):
        return captured(n), captured(n, 3), functools.partial(digits, functools.Placeholder, n)(4)

    check_like_python(both, 1, 5)
    with pytest.raises(px.CompileError, match="Placeholder gets no argument"):
        px.kernel(lambda a: a.fill(captured() + a[0]))[1, 1](px.zeros(1))
