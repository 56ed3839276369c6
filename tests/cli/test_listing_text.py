"""Paths and names of any spelling reach each listing whole, and break nothing on the way."""

import html
import os
import runpy
import sys

import pytest
from support import assemble

import pyptx as px

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's file names, and ptxas"
)

SOURCE = '''import pyptx as px
@px.kernel
def größe(λ):
    """*/ </pre> " """
    λ[0] = len("</pre><b>é") + λ[1]
'''
LINE = 'λ[0] = len("</pre><b>é") + λ[1]'
NAMES = {
    '12" wafer': '12" wafer',
    "a\\042b\\": "a\\042b\\",
    "two\nlines\x1b[2J": "two\\nlines\\x1b[2J",
    "größe 温度": "größe 温度",
    os.fsdecode(b"caf\xe9"): "caf\\udce9",
    "<b>&%22', line 9": "<b>&%22', line 9",
}


def compiled(folder, name, arch):
    (folder / name).mkdir()
    (path := folder / name / f"{name}.py").write_text(SOURCE, "utf-8")
    return runpy.run_path(str(path))["größe"].compile(px.Array[px.i32, 1], arch=arch)


@pytest.mark.parametrize(("name", "shown"), NAMES.items(), ids=range(len(NAMES)))
def test_each_stage_finds_its_source(tmp_path, name, shown):
    kernel = compiled(tmp_path, name, "sm_80")
    for stage in ("ir", "llvm", "ptx", "sass"):
        assert f"# {shown}.py:5  {LINE}" in str(kernel.show(stage)).splitlines()
    page = kernel._repr_html_().encode()
    assert html.escape(f"{shown}.py:5").encode() in page and b"<b>" not in page


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_line_information_assembles(tmp_path, monkeypatch, name):
    monkeypatch.setenv("PYPTX_LINEINFO", "1")
    ptx = compiled(tmp_path, name, "sm_80").ptx
    assert ".file" in ptx
    assemble(ptx, "sm_80")


def test_a_plain_path_is_recorded_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("PYPTX_LINEINFO", "1")
    assert f'"{tmp_path}/5% a/5% a.py"' in compiled(tmp_path, "5% a", "sm_80").ptx


def test_a_shader_has_names_only_as_escaped_comments(tmp_path):
    assert compiled(tmp_path, "two\nlines", "webgpu").wgsl.isascii()
