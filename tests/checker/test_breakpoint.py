import sys
from typing import NamedTuple

import numpy as np
import pytest
from support import run_python

import pyptx as px


class Point(NamedTuple):
    x: px.f32
    tag: int


def test_variables_can_be_read_and_arrays_changed(cpu, monkeypatch):
    @px.kernel
    def run(a, width: px.Const):
        t, tile = px.thread_idx.x, px.shared(4, px.i16)
        tile[t], point = 10 * t, Point(t / 2, -t)  # noqa: F841
        px.sync_threads()
        if (px.block_idx.x, t) == (1, 3):
            breakpoint()
        a[px.block_idx.x, t] = tile[t]

    def hook():
        frame = sys._getframe(1)
        seen.update(frame.f_locals, line=frame.f_lineno, copy=frame.f_locals["tile"].tolist())
        seen["tile"][3] = 7

    seen = {}
    monkeypatch.setattr(sys, "breakpointhook", hook)
    run[3, 4]((a := np.zeros((3, 8)))[:, ::2], 9)
    assert (seen["t"], seen["width"], seen["block_idx"], seen["copy"]) == (
        3,
        9,
        (1, 0, 0),
        [0, 10, 20, 30],
    )
    assert (seen["point"].x * 2, seen["point"].tag, seen["a"].shape) == (3, -3, (3, 4))
    assert seen["line"] == run.__wrapped__.__code__.co_firstlineno + 6
    assert a[:, 6].tolist() == [30, 7, 30]


def test_in_pdb(cpu, tmp_path):
    source = """
        import pyptx as px

        @px.kernel
        def run():
            square = px.thread_idx.x ** 2
            breakpoint()

        run[1, 9]()
    """
    commands = "c\nc\np square + 100\nlist\nq\n"
    result = run_python("t.py", source=source, cwd=tmp_path, stdin=commands, check=False)
    assert "104" in result.stdout
    assert "->\t    breakpoint()" in result.stdout
    assert result.stdout.count("t.py(7)run()") == 3


def test_a_gpu_refuses():
    with pytest.raises(px.CompileError, match="only on the CPU"):
        px.kernel(lambda: breakpoint()).compile(arch="sm_90")
