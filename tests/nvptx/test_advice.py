"""`Compiled.advice` names the lines that are marked here, and no others."""

import inspect
import math
import re
import runpy
from pathlib import Path

import pytest
from support import assemble

import pyptx as px
from pyptx import cuda, tile
from pyptx.driver import tools

VECTOR, MATRIX, HALVES = px.Array[px.f32, 1], px.Array[px.f32, 2], px.Array[px.f16, 1]
needs_tools = pytest.mark.skipif(not tools.find("nvdisasm"), reason="needs ptxas and nvdisasm")
needs_ptxas = pytest.mark.skipif(not tools.find("ptxas"), reason="needs ptxas")


def ramp(a: VECTOR, n: int):
    i = px.global_idx.x
    a[i] *= i / n  # f64


def scalars(a: VECTOR, beta: float, step: int):
    i = px.global_idx.x
    a[i] = (1 - beta) * a[i] / (1 - beta**step) + 1 / step


def doubles(a: px.Array[px.f64, 1]):
    a[px.global_idx.x] = math.exp(a[px.global_idx.x])


def transpose(a: MATRIX, b: MATRIX):
    x, y = px.global_idx.x, px.global_idx.y
    value = a[y, x]
    b[x, y] = value  # uncoalesced


def sum_rows(a: MATRIX, out: VECTOR):
    i, total = px.global_idx.x, 0.0
    for j in range(a.shape[1]):
        total += a[i, j]  # uncoalesced
    out[i] = total


def sum_columns(a: MATRIX, out: MATRIX):
    j, total = px.global_idx.x, 0.0
    for i in range(len(a)):
        total += a[i, j]
    out[j, px.block_idx.y] = total


def sparse(a: VECTOR, out: VECTOR):
    i = px.global_idx.x
    value = a[32 * i]  # uncoalesced
    out[i] = value


def stretches(a: VECTOR):
    for k in range(16):
        a[16 * px.global_idx.x + k] += 1


def points(position: MATRIX, out: VECTOR):
    i = px.global_idx.x
    out[i] = position[i, 0] + position[i, 1]
    for k in range(3):
        position[i, k] = 0


def flat(a: MATRIX):
    row, column = divmod(px.global_idx.x, a.shape[1])
    a[row, column] += 1


def warp_for_each_row(a: MATRIX):
    row = px.global_idx.x // 32
    for j in range(px.lane_id(), a.shape[1], 32):
        a[row, j] += 1


def gather(a: VECTOR, where: px.Array[px.i32, 1], out: VECTOR):
    out[px.global_idx.x] = a[where[px.global_idx.x]]


def halves(a: HALVES):
    a[px.global_idx.x] *= 2  # narrow


def eight_halves(a: HALVES):
    i = 8 * px.global_idx.x
    px.store(a, i, [2 * x for x in px.load(a, i, 8)])


def masked(a: VECTOR, mask: px.Array[px.u8, 1]):
    a[px.global_idx.x] *= mask[px.global_idx.x]


def marked(function):
    lines, first = inspect.getsourcelines(function)
    marks = [(re.search(r"# (\w+)$", text), first + n) for n, text in enumerate(lines)]
    return [(mark[1], __file__, line) for mark, line in marks if mark]


def compiled(function, **options):
    types = function.__annotations__.values()
    return px.kernel(function, **options).compile(*types, arch="sm_90")


@pytest.mark.parametrize(
    "function",
    [
        *(ramp, scalars, doubles, transpose, sum_rows, sum_columns, sparse, stretches, points),
        *(flat, warp_for_each_row, gather, halves, eight_halves, masked),
    ],
)
def test_advice_that_needs_no_tools(function, monkeypatch):
    monkeypatch.setattr(tools, "find", lambda name: None)
    assert [x[:3] for x in compiled(function).advice] == marked(function)


def test_a_listing_ends_with_the_advice():
    (advice,) = (kernel := compiled(transpose)).advice
    assert str(advice).startswith(f"test_advice.py:{advice.line}: uncoalesced")
    assert str(kernel.show()).endswith(f"warning: {advice}")


def test_other_back_ends_say_how_to_get_it():
    with pytest.raises(px.Error, match='arch="sm_90"'):
        _ = px.kernel(ramp).compile(VECTOR, int, arch="cpu").advice


def hoard(a: VECTOR):
    i = px.global_idx.x
    values = [a[i + 1024 * k] for k in range(60)]  # spills
    px.sync_threads()
    a[i] = sum([x * a[i + 1] for x in reversed(values)])


@needs_tools
def test_spills_are_those_that_ptxas_counts():
    tight, roomy = compiled(hoard, max_registers=24), compiled(hoard)
    assert " 0 bytes spill stores" not in assemble(tight.ptx, "sm_90")
    assert [x[:3] for x in tight.advice] == marked(hoard)
    assert " 0 bytes spill stores" in assemble(roomy.ptx, "sm_90")
    assert roomy.advice == []


def products(a, n, is_sure: px.Const):
    factor = tile.shared((64, 64), px.f16)
    sums = tile.zeros((64, 64), warps=4).map(lambda *_: px.f32(0))
    if is_sure:
        px.assume(n > 0)
    for k in range(n):
        cuda.wgmma(sums, factor, factor)  # wgmma
        cuda.wgmma_wait(pending=1)
        if k > 0:
            px.sync_threads()
    cuda.wgmma_wait(sums)
    a[px.global_idx.x] = sum(sums.values)


@needs_ptxas
@pytest.mark.parametrize("is_remedied", [False, True])
def test_wgmma_that_ptxas_serialises(is_remedied):
    kernel = px.kernel(products).compile(VECTOR, int, is_remedied, arch="sm_90")
    assert ("serialized" in assemble(kernel.ptx, "sm_90")) != is_remedied
    assert [x[:3] for x in kernel.advice] == ([] if is_remedied else marked(products))


@needs_ptxas
def test_the_hopper_example_needs_none(tmp_path):
    text = (Path(__file__).parents[2] / "examples/hopper_gemm.py").read_text()
    (path := tmp_path / "example.py").write_text(text.partition("\nwith px.Device")[0])
    matrix, linear = px.Array[px.bf16, 2], runpy.run_path(str(path))["linear"]
    kernel = linear.compile(matrix, matrix, VECTOR, matrix, arch="sm_90")
    report = assemble(kernel.ptx, "sm_90")
    assert " 0 bytes spill stores" in report
    assert "serialized" not in report
    assert kernel.advice == []
