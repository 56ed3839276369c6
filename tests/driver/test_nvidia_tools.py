"""NVIDIA's tools show the Python source."""

import pytest
from support import run_under

pytestmark = pytest.mark.gpu

PROGRAM = """import sys, pyptx as px
@px.kernel
def wild(a, i):
    a[i] = 1234
wild[1, 1](px.empty(1), int(sys.argv[1]))
px.synchronize()
"""


@pytest.fixture
def run(gpu, tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM)
    return lambda tool, i, **variables: run_under(tool, "main.py", i, cwd=tmp_path, **variables)


def test_the_sanitizer(run):
    assert "main.py:4" in run(["compute-sanitizer"], 1 << 30)


def test_the_profiler(run):
    shown = run(
        "ncu --clock-control none --section SourceCounters --import-source yes --page source "
        "--print-source cuda,sass".split(),
        0,
    )
    assert "a[i] = 1234" in shown


def test_the_debugger(run):
    steps = "set breakpoint pending on", "break main.py:4", "run", "kill"
    tool = ["cuda-gdb", "-nx", "-batch", *(x for step in steps for x in ("-ex", step)), "--args"]
    assert "a[i] = 1234" in run(tool, 0, PYPTX_LINEINFO="1")
