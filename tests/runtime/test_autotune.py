import os
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
from support import run_python

import pyptx as px
from pyptx import compiler, tile
from pyptx.runtime.devices.cuda.linking import CudaPlatform
from pyptx.runtime.jit import cache, forking, spawning
from pyptx.runtime.launch.kernel import jit_of


@px.kernel
def increment(a, waste: px.Const[int], amount=1):
    assert px.static(waste >= 0), "no such amount of waste"
    i = px.global_idx.x
    if i < len(a):
        a[i] += amount


def tuned(space, **options):
    return px.autotune(space, grid=lambda a, block: -(-len(a) // block), **options)(increment)


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize(("make", "size"), [(np.zeros, 140), (px.zeros, 142)])
def test_the_fastest_wins_and_trials_leave_no_trace(device, make, size, capsys, monkeypatch):
    def bench(work, seconds):
        work()
        return px.Timing(*[work.args[0].values[1]] * 4)  # as long as its `waste`

    monkeypatch.setattr("pyptx.runtime.tools.autotune.bench", bench)
    run = tuned({"waste": [3, -1, 0, 2], "block": [32, 4096]}, progress=True)
    whole = make(size)
    run(whole[::2], amount=5)
    assert run.best == {"waste": 0, "block": 32}
    summary, *table = capsys.readouterr().err.rpartition("\r")[2].splitlines()
    assert "5 did not work" in summary
    assert table == [str(x) for x in run.timings]
    assert [x.seconds for x in run.timings] == [0, 2, 3, *[None] * 5]
    assert any("no such amount of waste" in x for x in table)
    run.best = None
    assert (run.best, run.timings) == (None, [])
    run(whole[::2])
    assert capsys.readouterr().err == ""
    assert np.asarray(whole).tolist() == [6, 0] * (len(whole) // 2)


@pytest.mark.webgpu_needs("f64")
@pytest.mark.thorough("webgpu")
def test_winners_are_remembered_for_each_shape(device, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))  # or Mesa complains on stderr
    source = """
        import sys
        import pyptx as px

        @px.autotune([{"step": 1}, {"step": 2}], grid=1, block=1, progress=True)
        @px.kernel
        def fill(a, step: px.Const):
            a[0] += 1

        fill(a := px.zeros(int(sys.argv[1])))
        print(a[0], fill.best, fill.timings)
    """
    first, again, other = (run_python("t.py", n, source=source, cwd=tmp_path) for n in (3, 3, 4))
    assert ["tuning fill" in run.stderr for run in (first, again, other)] == [True, False, True]
    assert again.stderr == ""
    assert first.stdout == again.stdout
    assert first.stdout.startswith("1.0 {'step'")


BACK_END = compiler._back_end


@pytest.fixture(params=["forked", "spawned"])
def children(request, monkeypatch):
    """Two processes compile. A kernel whose back end runs in this one fails the test."""
    if request.param == "forked" and not forking.IS_SAFE:
        pytest.skip("needs Linux's fork")
    parent = os.getpid()

    def only_in_children(job, *args):
        assert os.getpid() != parent or job.roots[0].__name__ not in ("increment", "product")
        return BACK_END(job, *args)

    monkeypatch.setattr(forking, "IS_SAFE", request.param == "forked")
    monkeypatch.setattr(compiler, "_back_end", only_in_children)
    monkeypatch.setattr(cache, "_groups", OrderedDict())
    monkeypatch.setenv("PYPTX_CACHE_SIZE", "0")
    monkeypatch.setenv("PYPTX_CPU_THREADS", "2")


def test_other_processes_compile(children, device):
    run = tuned({"waste": [11, -1, 12, 13]}, block=64)
    run(a := px.zeros(5, px.i16))
    assert a.numpy().tolist() == [1] * 5
    assert [x.configuration["waste"] for x in run.timings if x.problem] == [-1]


def test_other_processes_give_the_code_that_this_one_would(children, monkeypatch):
    platform, jit = CudaPlatform("sm_90"), jit_of(product)
    halves, singles = px.Array[px.f16, 2], px.Array[px.f32, 2]
    jobs = []
    for side in (32, 64):
        seen, signature = jit.specialize((halves, halves, singles, side), {}, 1, False)
        job = platform.job(jit.roots(seen), signature, jit.options)
        jobs.append((job, partial(seen.answered, (128, 1, 1))))
    cache.prepare(jobs, platform, lambda: None)
    theirs = [cache.settle(job, platform, answering)[1] for job, answering in jobs]
    assert not any(found.was_compiled for found in theirs)
    monkeypatch.setattr(compiler, "_back_end", BACK_END)
    monkeypatch.setattr(cache, "_groups", OrderedDict())
    ours = [cache.settle(job, platform, answering)[1] for job, answering in jobs]
    assert all(found.was_compiled for found in ours)
    assert [x.binary.encode(()) for x in theirs] == [x.binary.encode(()) for x in ours]


def test_tuning_outlives_its_children(cpu, monkeypatch):
    monkeypatch.setattr(forking, "IS_SAFE", False)
    monkeypatch.setattr(spawning, "_CHILD", "print('something else')")
    monkeypatch.setenv("PYPTX_CPU_THREADS", "2")
    run = tuned({"waste": [21, 22, 23]}, block=64)
    run(a := px.zeros(5, px.i16))
    assert a.numpy().tolist() == [1] * 5 and not any(x.problem for x in run.timings)


@px.kernel
def product(a, b, c, side: px.Const):
    i, j = px.block_idx.x * side, px.block_idx.y * side
    total = tile.full((side, side), 0, px.f32)
    for k in range(0, a.shape[1], 16):
        total += tile.load(a, (i, k), (side, 16)) @ tile.load(b, (k, j), (16, side))
    tile.store(c, (i, j), total)


def test_options_are_tuned_inside_an_op_and_large_tiles_are_skipped(device, monkeypatch):
    launched, launch = [], px.Kernel.launch

    def noting(kernel, *args, **keywords):
        launched.append(jit_of(kernel).options)
        launch(kernel, *args, **keywords)

    def bench(work, seconds):
        work()
        return px.Timing(*[1 / launched[-1].stages / launched[-1].max_registers] * 4)

    monkeypatch.setattr(px.Kernel, "launch", noting)
    monkeypatch.setattr("pyptx.runtime.tools.autotune.bench", bench)
    space = [(512, 2, 128), (32, 2, 128), (32, 3, 168), (32, 3, 128)]
    multiply = px.autotune(
        [dict(zip(("side", "stages", "max_registers"), x, strict=True)) for x in space],
        grid=lambda c, side: tuple(-(-n // side) for n in c.shape),
        block=128,
    )(product)

    @px.op
    def matmul(a, b):
        multiply(a, b, c := px.empty((len(a), b.shape[1]), px.f32))
        return c

    a, b = np.random.default_rng(0).integers(-4, 5, (2, 72, 72)).astype(np.float16)
    for _ in range(3):
        result = matmul(px.asarray(a), px.asarray(b))
        np.testing.assert_array_equal(result.numpy(), a.astype(float) @ b)
    assert multiply.best == {"side": 32, "stages": 3, "max_registers": 168}
    assert (launched[-1].stages, launched[-1].max_registers) == (3, 168)
    assert [tuple(x.configuration.values()) for x in multiply.timings] == [
        space[n] for n in (2, 3, 1, 0)
    ]
    assert "tile" in multiply.timings[-1].problem


def test_a_parameter_hides_the_option_of_its_name(device):
    @px.autotune({"stages": [99]}, grid=1, block=1)
    @px.kernel
    def fill(a, stages: px.Const):
        a[0] = stages

    fill(a := px.zeros(1, px.i32))
    assert a[0] == 99


def test_mistakes(device):
    with pytest.raises(px.CompileError, match="no such amount"):
        tuned({"waste": [-1, -2]}, block=32)(px.zeros(3))
    with pytest.raises(px.LaunchError, match="too many arguments"):
        tuned({"waste": [1]}, block=32)(px.zeros(3), waste=2)
    with pytest.raises(px.LaunchError, match="unknown parameter `n`"):
        tuned({"waste": [1]}, block=lambda n: n)(px.zeros(3))
    with pytest.raises(px.CompileError, match="`stages` cannot be 99"):
        tuned({"waste": [1], "stages": [2, 99]}, block=32)
    for space, message in (({"wast": [1]}, "neither"), ({"waste": [1]}, "block"), ([], "nothing")):
        with pytest.raises(px.CompileError, match=message):
            tuned(space)


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("cold", [False, True])
def test_bench_leaves_the_first_call_out_and_counts_one_call(device, cold):
    a, calls = px.zeros(32), []

    def work():
        calls.append(increment[1, 32](a, 1))

    timing = px.bench(work, seconds=0, cold=cold)
    assert 0 < timing.fastest <= timing.seconds <= timing.slowest
    assert a[0] == len(calls) >= 8
    assert "µs" in str(timing)
