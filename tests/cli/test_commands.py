import os
import re

import pytest
from support import run_python

import pyptx as px
from pyptx.abi import architectures
from pyptx.cli.main import main
from pyptx.driver import tools

SOURCE = """\
import pyptx as px

@px.kernel
def typed(a: px.Array[px.f32, 1]):
    i = px.global_idx.x
    a[i] = i / 3  # größer

@px.kernel
def loose(a, size: px.Const):
    cells = px.local(size, px.f32)
    cells[px.thread_idx.x] = 1
    a[0] = cells[px.block_idx.x]
"""
needs_tools = pytest.mark.skipif(not tools.find("nvdisasm"), reason="needs ptxas and nvdisasm")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "dossier é").mkdir()
    (folder / "mine.py").write_text(SOURCE, "utf-8-sig", newline="\r\n")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(tmp_path)

    def command(*args, status=0):
        assert main(args) == status
        return "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize(
    ("stage", "code"),
    [
        ("ir", "f64 = div"),
        ("llvm", "fdiv"),
        ("ptx", "div.rn.f64"),
        pytest.param("sass", "STG", marks=needs_tools),
    ],
)
def test_show_puts_code_under_its_line(command, stage, code):
    shown = command("show", "mine.py:typed", "--stage", stage, "--arch", "sm_80")
    groups = shown.split("\n# ")
    assert any(x.startswith("mine.py:6  a[i] = i / 3  # größer") and code in x for x in groups)
    assert "warning: mine.py:6: 64-bit float" in shown
    assert "\x1b" not in shown


@needs_tools
def test_show_takes_types_and_tells_costs(command):
    shown = command("show", "mine.py:loose(Array[f64, 1], size=500)", "--color", "always")
    assert re.search(
        r"\d+ registers, 2000 bytes of stack, 0 bytes of spills\noccupancy 100%", shown
    )
    assert "local memory" in shown
    assert "64-bit float" not in shown
    assert "\x1b[" in shown


def test_show_uses_a_launch_that_the_module_makes(command, cpu):
    with open("mine.py", "a") as file:
        file.write("loose[1, 1](px.zeros(1, px.i8), 7)\n")
    assert "i8 = convert" in command("show", "mine.py:loose", "--arch", "cpu")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_terminal_gets_colour(command, monkeypatch):
    ours, theirs = os.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    with open(theirs, "w") as terminal, open(ours, "rb", 0) as screen:
        monkeypatch.setattr("sys.stdout", terminal)
        assert main(["show", "mine.py:typed", "--arch", "cpu"]) == 0
        assert b"\x1b[" in screen.read(4096)


def test_a_notebook_gets_a_table(command):
    start_new_kernel = pytest.importorskip("jupyter_client.manager").start_new_kernel
    manager, client = start_new_kernel(env=os.environ | {"PYTHONPATH": px.__path__[0] + "/.."})
    outputs = []
    try:
        cell = SOURCE + "typed.compile(px.Array[px.f32, 1], arch='sm_90').show()"
        client.execute_interactive(cell, output_hook=outputs.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    (data,) = (x["content"]["data"] for x in outputs if x["msg_type"] == "execute_result")
    assert "div.rn.f64" in data["text/plain"]
    rows = [re.sub("<.*?>", "", row) for row in data["text/html"].split("<tr>")]
    assert any("a[i] = i / 3" in row and "div.rn.f64" in row for row in rows)
    assert "<span style=" in data["text/html"]


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        (("sm_90", 256, 32, 0), 1),
        (("sm_90", 384, 168, 0), 3 / 16),
        (("sm_86", 128, 16, 50_000), 1 / 6),
        (("sm_80", 32, 16, 0), 0.5),
    ],
)
def test_occupancy(settings, share):
    assert architectures.occupancy(*settings) == share


def test_build(command):
    assert "left out loose" in command("build", "mine.py")
    assert list(px.load_bundle("mine.pxb")) == ["typed"]
    kernels = [x for size in (4, 8) for x in ("-k", f"loose(Array[f32, 1], {size})")]
    command("build", "mine.py", *kernels, "--arch", "sm_120,sm_75")
    bundle = px.load_bundle("mine.pxb")
    assert bundle.architectures == ["sm_75", "sm_120"]
    assert bundle["loose"].signatures[1] == "(px.Array[px.f32, 1], 8)"
    assert bool(bundle["loose"]._entry.signatures[0][0].codes[0].cubin) == bool(tools.find("ptxas"))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("show", "absent.py:f"), "no file absent.py"),
        (("show", "mine.py"), "one of typed, loose"),
        (("show", "mine.py:tiped"), "no kernel `tiped`"),
        (("show", "mine.py:loose"), "`a` of loose has no type"),
        (("show", "mine.py:loose(f32,"), "cannot read the signature"),
        (("show", "mine.py:loose(f32, 1)"), "mine.py:12: cannot assign"),
        (("show", "mine.py:typed", "--arch", "sm_1"), "unknown architecture"),
        (("show", "broken.py:f"), "line 2"),
        (("build", "mine.py", "-o", "mine.py"), "is not a bundle"),
        (("build", "mine.py", "--header", "broken.py"), "is not a header"),
        (("build", "mine.py", "-o", "absent/x.pxb"), "cannot write"),
        (("build", "mine.py", "-k", "loose(Array[f32, 1], len)"), "cannot take the constant"),
    ],
)
def test_mistakes(command, args, message):
    with open("broken.py", "w") as file:
        file.write("\n1 / 0\n")
    assert message in command(*args, status=1)
    assert sorted(set(os.listdir()) - {"__pycache__"}) == ["broken.py", "mine.py"]


def test_doctor_and_cache(device, tmp_path):
    def run(*args):
        return run_python("-m", "pyptx", *args, cwd=tmp_path, PYPTX_CACHE_DIR=str(tmp_path)).stdout

    report = run("doctor")
    assert re.search(rf"ok +{device}: .* a test kernel ran", report)
    assert px.is_available() or re.search(r"missing +driver: .*\n +fix: ", report)
    (other := tmp_path / "v1" / "notes.txt").write_text("mine")
    assert " 0 entries" not in run("cache", "info")
    assert "removed" in run("cache", "clear")
    assert " 0 entries" in run("cache", "info")
    assert other.read_text() == "mine"
