"""The seeded bugs again, on a GPU without pyptx's checks, under compute-sanitizer.

It must pass every program that the checker passes. Deadlocks are left out, as they would hang.
"""

import re
from pathlib import Path

import pytest
from support import ROOT, run_under

from .test_checks import FAULTS
from .test_races import CASES

pytestmark = pytest.mark.gpu

PROGRAM = f"""
import sys
sys.path += {[str(ROOT / "tests"), str(Path(__file__).parent)]}
import pyptx as px, support, test_checks, test_races

@px.kernel
def attempt(function, a, sink):
    if (result := function(a, 5, px.thread_idx.x)) is not None:
        sink[px.thread_idx.x] = sum(support.flatten(result))

for is_wrong in (False, True):
    if sys.argv[1] == "fault":
        function = test_checks.FAULTS[int(sys.argv[2])][0]
        attempt[1, 5 + is_wrong](function, px.zeros((2, 8), px.i32), px.zeros(6))
    else:
        function, bug, _, settings = test_races.CASES[int(sys.argv[2])].values
        arrays = px.zeros(256, px.i32), px.zeros(256, px.i32)
        unchecked = px.kernel(test_races.CHECKED.__wrapped__)
        unchecked.launch(function, *arrays, bug * is_wrong, **settings)
    px.synchronize()
    print("<ran>", flush=True)
"""
REPORT = re.compile(r"========= (Error|Warning|Barrier|Invalid|Uninitialized|Misaligned)")
# What version 2025.3 reports.
SEEN_FAULTS = {1, 2, 7}
SEEN_CASES = re.compile(
    "rotation|one_slot|warp_synchronous_sum|warp_barrier|named_barrier|copy_without|"
    "barrier_in_a_branch|two_barriers"
)
SEEN_IN_SOME_RUNS = "cluster_barrier1"


def is_reported(tool, kind, number, folder):
    (folder / "main.py").write_text(PROGRAM)
    flags = ["--report-api-errors", "no", "--padding", "64"] * (tool == "memcheck")
    command = ["compute-sanitizer", "--tool", tool, *flags]
    shown = run_under(command, "main.py", kind, number, cwd=folder)
    right, ran, wrong = shown.partition("<ran>")
    assert ran and not REPORT.search(right), shown
    assert REPORT.search(wrong) or "<ran>" in wrong, shown
    return bool(REPORT.search(wrong))


@pytest.mark.parametrize("number", range(len(FAULTS)))
def test_a_fault(gpu, number, tmp_path):
    assert is_reported("memcheck", "fault", number, tmp_path) == (number in SEEN_FAULTS)


@pytest.mark.parametrize(
    "number",
    [pytest.param(i, id=x.id) for i, x in enumerate(CASES) if "deadlock" not in x.values[2]],
)
def test_a_race_or_a_bad_barrier(gpu, number, tmp_path):
    message = CASES[number].values[2]
    tool = "initcheck" if re.search("not been written|px.local", message) else "synccheck"
    tool = "racecheck" if re.search("race|asynchronous", message) else tool
    name, is_seen = CASES[number].id, is_reported(tool, "case", number, tmp_path)
    assert is_seen == bool(SEEN_CASES.match(name)) or name == SEEN_IN_SOME_RUNS
