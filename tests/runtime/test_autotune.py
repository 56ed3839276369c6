import os

import numpy as np
import pytest
from support import run_python

import pyptx as px
from pyptx import compiler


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
    assert "5 did not work" in capsys.readouterr().err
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
        print(a[0], fill.best)
    """
    first, again, other = (run_python("t.py", n, source=source, cwd=tmp_path) for n in (3, 3, 4))
    assert ["tuning fill" in run.stderr for run in (first, again, other)] == [True, False, True]
    assert again.stderr == ""
    assert first.stdout == again.stdout
    assert first.stdout.startswith("1.0 {'step'")


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="compiles in turn here")
def test_other_processes_compile(device, monkeypatch):
    monkeypatch.setenv("PYPTX_CPU_THREADS", "2")
    compile, parent = compiler.compile, os.getpid()

    def only_in_children(job, *args):
        assert os.getpid() != parent or job.roots[0].__name__ != "increment"
        return compile(job, *args)

    monkeypatch.setattr(compiler, "compile", only_in_children)
    tuned({"waste": [11, 12, 13]}, block=64)(a := px.zeros(5, px.i16))
    assert a.numpy().tolist() == [1] * 5


def test_mistakes(device):
    with pytest.raises(px.CompileError, match="no such amount"):
        tuned({"waste": [-1, -2]}, block=32)(px.zeros(3))
    with pytest.raises(px.LaunchError, match="too many arguments"):
        tuned({"waste": [1]}, block=32)(px.zeros(3), waste=2)
    with pytest.raises(px.LaunchError, match="unknown parameter `n`"):
        tuned({"waste": [1]}, block=lambda n: n)(px.zeros(3))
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
