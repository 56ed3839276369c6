"""Each example checks itself, and each Python block in the docs runs."""

import importlib.util
import re

import pytest
from support import ROOT, run_python

EXAMPLES = sorted(path.name for path in (ROOT / "examples").glob("*.py"))
ADAPTER_NEEDS = {
    "graph_replay.py": "f64",
    "with_dask.py": "f64",
    "with_torch_distributed.py": "64-bit atomics",
}
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python" in path.read_text("utf-8")
]
SLOW_TO_COMPILE = ("fit_gaussians.py", "path_tracer.py", "throw_jelly.py", "train_gpt2.py")


def marks_of(name):
    if name != "gemm.py":
        yield pytest.mark.thorough("webgpu")
    if name in ("with_dask.py", "with_torch_distributed.py"):  # they start several processes
        yield pytest.mark.thorough("cpu")
    if name in SLOW_TO_COMPILE:
        yield pytest.mark.thorough("cpu")
    if name in ADAPTER_NEEDS:
        yield pytest.mark.webgpu_needs(ADAPTER_NEEDS[name])
    if "tensor cores" in needs_of(name):
        yield pytest.mark.not_on_webgpu("tensor cores")


def needs_of(name):
    text = (ROOT / "examples" / name).read_text("utf-8")
    line = re.search(r"^Needs: (.*)\.$", text, re.MULTILINE)
    return line[1].split(", ") if line else []


@pytest.mark.parametrize("name", [pytest.param(x, marks=[*marks_of(x)]) for x in EXAMPLES])
def test_example(device, name):
    for need in needs_of(name):
        if need == "a GPU" and device.kind != "cuda":
            pytest.skip("needs a GPU")
        if " " not in need and not importlib.util.find_spec(need):
            pytest.skip(f"needs {need}")
    assert run_python(name, cwd=ROOT / "examples").stdout


@pytest.mark.not_on_webgpu("the manual's other features")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(device, page, tmp_path):
    """A page's blocks make one program. One that starts with `# GPU` runs only there."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    usable = [block for block in blocks if device.kind == "cuda" or not block.startswith("# GPU")]
    for module in set(re.findall(r"^import (torch|jax|cupy)", "".join(usable), re.MULTILINE)):
        pytest.importorskip(module)
    if page.name == "translate.md":
        pytest.importorskip("clang")
    assert "Traceback" not in run_python("page.py", source="\n".join(usable), cwd=tmp_path).stderr
