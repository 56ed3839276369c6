"""The instructions that speed depends on. None of this needs a GPU."""

import math
import re

import pytest
from support import assemble

import pyptx as px
from pyptx.abi import architectures

VECTOR, MATRIX = px.Array[px.f32, 1], px.Array[px.f32, 2]


def ptx_of(function, *args, **options):
    return px.kernel(function, **options).compile(*args, arch="sm_90").ptx


def test_python_integers_and_floats_cost_no_64_bit_arithmetic():
    def product(a, b, out, n, scale):
        row, column = divmod(px.global_idx.x, n)
        total = 0.0
        for k in range(n):
            total += scale * a[row * n + k] * b[k, column]
        out[row, column - 1] = total

    ptx = ptx_of(product, VECTOR, MATRIX, MATRIX, int, float)
    assert "fma.rn.f32" in ptx
    assert not re.search(r"(add|mul|fma|cvt)\S*f64|(div|rem|setp|selp|mul\.lo)\S*64", ptx)


def test_only_arrays_that_nothing_writes_use_the_read_only_path():
    def copy(a, b):
        b[px.thread_idx.x] = a[px.thread_idx.x]

    array = px.zeros(8, px.f32, "cpu")
    assert "ld.global.nc" in ptx_of(copy, array[:4], array[4:])
    assert "ld.global.nc" not in ptx_of(copy, array, array[4:])


@pytest.mark.parametrize(
    ("offset", "aligned", "is_vector"), [(0, False, True), (1, False, False), (1, True, True)]
)
def test_vector_accesses_need_proof_or_a_promise(offset, aligned, is_vector):
    def copy(a, b, n):
        i = 4 * px.global_idx.x + offset * n
        px.store(b, i, px.load(a, i, aligned=aligned), aligned=aligned)

    assert (
        ptx_of(copy, VECTOR, VECTOR, int).count(".v4.")
        + 2 * ptx_of(copy, VECTOR, VECTOR, int).count(".v2.b64")
        >= 2
    ) == is_vector


def test_the_upper_bf16_of_a_word_widens_in_one_instruction():
    def total(a, out):
        out[0] = sum(map(px.f32, px.load(a, 8 * px.global_idx.x, 8)))

    ptx = ptx_of(total, px.Array[px.bf16, 1], VECTOR)
    assert (ptx.count("ld.global"), ptx.count("-65536"), ptx.count("cvt.f32.bf16")) == (1, 4, 4)


def test_neighbours_share_one_address():
    def blur(a, out):
        y, x = px.global_idx.y, px.global_idx.x
        if x > 0:
            out[y, x] = a[y, x - 1] + a[y, x] + a[y, x + 1]

    assert len(set(re.findall(r"ld\.global\S*\s+\S+ \[(%\w+)", ptx_of(blur, MATRIX, MATRIX)))) == 1


def test_local_arrays_in_short_loops_stay_in_registers():
    def powers(a):
        values = px.local(8, px.f32)
        for i in range(8):
            values[i] = a[i] * a[i]
        for i in range(8):
            a[i] = values[7 - i]

    assert ".local" not in ptx_of(powers, VECTOR)


def test_options_reach_the_ptx():
    def run(a):
        a[0] = math.exp(a[1]) / a[2] + a[3] * a[4]

    def product(a):
        a[0] += a[1] * a[2]

    assert "div.rn.f32" in ptx_of(run, VECTOR) and "div.rn" not in ptx_of(
        run, VECTOR, fastmath=True
    )
    assert "fma" in ptx_of(product, VECTOR) and "fma" not in ptx_of(product, VECTOR, fma=False)
    bounded = ptx_of(product, VECTOR, max_threads=128, min_blocks=3, max_registers=40)
    assert all(text in bounded for text in (".maxntid 128", ".minnctapersm 3", ".maxnreg 40"))


@pytest.mark.parametrize(
    "arch", [f"sm_{n}" for n in architectures.ARCHITECTURES] + ["sm_90a", "sm_100a"]
)
def test_every_architecture(arch):
    @px.kernel
    def run(a):
        px.atomic.add(
            a, 0, px.block.sum(math.sin(a[1]) * px.bf16(a[2])), order="acq_rel", scope="cluster"
        )

    assemble(run.compile(VECTOR, arch=arch).ptx, arch)


def test_the_ptx_version_follows_the_driver():
    assert [
        architectures.ptx_version("sm_80", driver) for driver in (None, 12040, 12060, 13000)
    ] == [80, 84, 85, 90]
    with pytest.raises(px.CompileError, match="unknown architecture"):
        px.kernel(lambda: None).compile(arch="sm_61")


def test_a_large_loop_nest_over_a_local_array_is_not_unrolled_whole():
    def nest(a):
        values = px.local(64, px.f32)
        for i in range(64):
            for j in range(64):
                for k in range(64):
                    values[k] += a[i] * a[j]
        a[0] = values[3]

    assert ptx_of(nest, VECTOR).count("\n") < 20_000
