"""A translated template is right for whatever arguments it accepts, and says so of the others."""

import inspect
import math

import numpy as np
import pytest

import pyptx as px

from .test_constructs import load

CODE = """
#define PIECES(n, size) (((n) + (size) - 1) / (size))
#define ROW(i) a[(i) * WIDTH]
template <int N> struct Traits { static constexpr int value = N > 8 ? 3 : 5; };
template <class T> __device__ float weight(T) { return 1; }
template <> __device__ float weight(double) { return 2; }
__device__ float negated(float x) { return -x; }
__device__ float squared(float x) { return x * x; }

template <class T> __global__ void fade(T *a, const T *b, int n) {
    T left = 1.0f;
    for (int i = 0; i < n; i++) {
        const T share = 1.0f - expf(-b[i]);
        a[i] = share * left + exp(b[i]) / 64;
        left *= 1.0f - share;
    }
}
template <int THREADS, int WIDTH> __global__ void stride(int *a) {
    static_assert(THREADS % WIDTH == 0, "whole rows");
    for (int r = 0; r < 6; r += THREADS / (2 * WIDTH)) ROW(r) = PIECES(THREADS, 5);
}
template <int WIDTH, bool NEGATE> __global__ void branch(int *a) {
    int x = a[0] & 7;
    if constexpr (NEGATE) x = -x;
    if constexpr (WIDTH > 32) a[0] = x / 2;
    else if constexpr (WIDTH + 1 == 12) a[0] = 99;
    else a[0] = x % 4;
}
template <int N, int M> __global__ void trait(int *a) { a[0] = Traits<N>::value * M; }
template <int N> __global__ void measure(int *a) { int row[N]; a[0] = sizeof(row); }
template <int N> __global__ void shift(int *a) { a[0] = N / 2; }
template <int BY, class A, class B> __global__ void mix(const A *a, B *b) { b[0] = a[0] / 2 + BY; }
template <class T> __global__ void special(T *a) { a[0] = weight(a[0]); }
template <float (*OP)(float)> __global__ void apply(float *a) { a[0] = OP(a[0]); }

template <int N> void launch_for(int *a) { trait<N, 1><<<1, 1>>>(a); measure<N><<<1, 1>>>(a); }
template void launch_for<16>(int *);
void launch(float *a, int *b) {
    fade<<<1, 1>>>(a, a, 4);
    stride<256, 64><<<1, 1>>>(b);
    branch<16, false><<<1, 1>>>(b);
    launch_for<4>(b);
    mix<1><<<1, 1>>>(a, a);
    shift<-3><<<1, 1>>>(b);
    special<<<1, 1>>>(a);
    special<<<1, 1>>>((double *)a);
    apply<negated><<<1, 1>>>(a);
    apply<squared><<<1, 1>>>(a);
}
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    found = load(tmp_path_factory.mktemp("templates"), CODE)
    assert not found["refusals"]
    return found


def first(kernel, *settings, start=7, dtype=px.i32):
    kernel[1, 1](a := np.array([start], dtype), *settings)
    return a[0]


@pytest.mark.parametrize(
    ("dtype", "error"), [(px.f32, 1e-6), (px.f64, 1e-6), (px.f16, 2e-3), (px.bf16, 2e-2)]
)
def test_one_body_serves_every_float(cpu, module, dtype, error):
    a, b = np.zeros(4, dtype), np.array([0.5, 0.25, 1, 2], dtype)
    module["fade"][1, 1](a, b, 4, dtype)
    left, wanted = 1, []
    for x in b.astype(float):
        wanted.append((1 - math.exp(-x)) * left + math.exp(x) / 64)
        left *= math.exp(-x)
    np.testing.assert_allclose(a.astype(float), wanted, error)
    assert inspect.getsource(module["fade"].__wrapped__).count("share =") == 1


@pytest.mark.parametrize(("threads", "width"), [(256, 64), (12, 2), (6, 3)])
def test_numbers_are_free_also_in_macros(cpu, module, threads, width):
    a, wanted = np.zeros((2, 6 * width), np.int32)
    module["stride"][1, 1](a, threads, width)
    wanted[:: threads // 2 // width * width] = math.ceil(threads / 5)
    assert a.tolist() == wanted.tolist()


@pytest.mark.parametrize(("given", "wanted"), [(px.i32, -8), (px.f32, -8.5)])
def test_the_usual_types_and_negative_numbers_need_no_instance(cpu, module, given, wanted):
    module["mix"][1, 1](np.array([-7], given), b := np.zeros(1), -5, given, px.f64)
    assert b[0] == wanted


def test_static_assert_is_kept(cpu, module):
    with pytest.raises(px.CompileError, match="whole rows"):
        module["stride"][1, 1](np.zeros(99, np.int32), 9, 2)


@pytest.mark.parametrize(
    ("width", "negate", "wanted"), [(16, False, 3), (5, True, -3), (33, False, 3), (640, True, -3)]
)
def test_if_constexpr_gets_its_arms_from_several_instances(cpu, module, width, negate, wanted):
    assert first(module["branch"], width, negate) == wanted


def test_what_depends_on_a_value_is_right_for_those_that_the_file_uses(cpu, module):
    assert [first(module["trait"], n, 7) for n in (4, 16)] == [35, 21]
    assert [first(module["measure"], n) for n in (4, 16)] == [16, 64]
    assert first(module["shift"], -3) == -1
    assert [first(module["special"], x, dtype=x) for x in (px.f32, px.f64)] == [1, 2]
    functions = module["negated"], module["squared"]
    assert [first(module["apply"], x, dtype=px.f32) for x in functions] == [-7, 49]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("trait", (9, 1)), ("measure", (5,)), ("shift", (-5,)), ("branch", (11, False))],
)
def test_and_refuses_other_values(cpu, module, name, settings):
    with pytest.raises(px.CompileError, match="--instance"):
        first(module[name], *settings)
