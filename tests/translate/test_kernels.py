"""Translated kernels give what their C++ does: by NVRTC on a GPU, and by g++ anywhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import pyptx as px
from benchmarks.translated import FILES, TEMPLATES, assert_same, cases

from .host import build, needs_compiler

MARKS = {
    "digits": pytest.mark.not_on_webgpu("recursion"),
    "jacobi": pytest.mark.webgpu_needs("f64"),
    "rotate": pytest.mark.webgpu_needs("f64"),
}
KERNELS = [
    pytest.param(
        path, f"{name}<{args}>" if args else name, id=f"{name}{args}", marks=MARKS.get(name, ())
    )
    for path in FILES
    for name in re.findall(r"__global__ void (?:__\S+ )?(\w+)", path.read_text())
    for args in TEMPLATES.get(name, [""])
]


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    names = {path: [x.name for x in cases(path)] for path in FILES}
    return {x: build(tmp_path_factory.mktemp("host"), x.read_text(), names[x]) for x in FILES}


def run_ours(path, name):
    number, case = next(x for x in enumerate(cases(path)) if x[1].name == name)
    (ours, settings), (theirs, _) = case.arguments(32), case.arguments(32)
    case.kernel.launch(*ours, *case.constants, **settings)
    return number, ours, theirs, settings


@needs_compiler
@pytest.mark.parametrize(("path", "name"), KERNELS)
def test_against_gcc(device, on_host, path, name):
    number, ours, theirs, settings = run_ours(path, name)
    copies = [x.numpy() if isinstance(x, px.Array) else x for x in theirs]
    on_host[path](number, settings["grid"], settings["block"], *copies)
    assert_same(ours, [px.asarray(x) if x.ndim else x for x in copies])


@pytest.mark.gpu
@pytest.mark.parametrize(("path", "name"), KERNELS)
def test_against_nvrtc(gpu, path, name):
    _, ours, theirs, settings = run_ours(path, name)
    px.load_module(path, names=[name] * ("<" in name))[name].launch(*theirs, **settings)
    assert_same(ours, theirs)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_text_passes_ruff_and_keeps_every_comment(path):
    file = Path(cases(path)[0].kernel.__wrapped__.__code__.co_filename)
    for step in (["check"], ["format", "--check"]):
        command = [sys.executable, "-m", "ruff", *step, "--isolated", file]
        subprocess.run(command, cwd=file.parent, check=True)
    text = file.read_text("utf-8")
    comments = re.findall(r"(?://|/\*) (.*?)(?: \*/)?$", path.read_text(), re.MULTILINE)
    assert [x for x in comments if x not in text] == []
