"""What editors and readers see of the public API."""

import subprocess
import sys

import pytest
from support import ROOT, run_python

import pyptx as px
from pyptx import kernels

jedi = pytest.importorskip("jedi")


def test_the_reference_is_current(tmp_path):
    run_python(ROOT / "docs" / "make_reference.py", fresh := tmp_path / "reference.md")
    kept = ROOT / "docs" / "reference.md"
    assert kept.read_text("utf-8") == fresh.read_text("utf-8"), "run docs/make_reference.py"


@pytest.mark.parametrize(
    ("prefix", "module"),
    [("px", px), ("px.warp", px.warp), ("px.cuda", px.cuda), ("kernels", kernels)],
)
def test_every_name_completes(prefix, module, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    code = f"import pyptx as px\nfrom pyptx import kernels\n{prefix}."
    script = jedi.Script(
        code, project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment()
    )
    assert set(module.__all__) <= {x.name for x in script.complete()}


def test_the_examples_pass_pyright():
    command = [sys.executable, "-m", "pyright", "--pythonpath", sys.executable, "examples"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "0 errors" in result.stdout.splitlines()[-1].split(", "), result.stdout
