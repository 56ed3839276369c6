"""Kernels work wherever they are defined, and mean what was loaded."""

import importlib
import sys
import textwrap

import numpy as np
import pytest
from support import run_python

import pyptx as px

pytestmark = pytest.mark.usefixtures("cpu")

DEFINITION = """\
import math, numpy as np, pyptx as px
def helper(x):
    return math.floor(x) + 2

@px.kernel
def run(a):
    a[0] = helper(40.5)

"""
USE = "run[1, 1](a := np.zeros(1)); print('answer', a[0])\n"


def test_command_line():
    assert run_python("-c", DEFINITION + USE, "extra", "-c").stdout == "answer 42.0\n"


@pytest.mark.skipif(sys.version_info < (3, 13), reason="older REPLs keep no source")
def test_repl():
    assert "answer 42.0" in run_python("-i", stdin=DEFINITION + USE).stdout


def test_ipython(tmp_path):
    pytest.importorskip("IPython")
    cells = [DEFINITION, USE, "%time def helper(x): return 7", "def helper(x): return 8", USE]
    script = (
        f"from IPython import InteractiveShell\nfor cell in {cells!r}: "
        "InteractiveShell.instance().run_cell(cell)"
    )
    output = run_python("-c", script, IPYTHONDIR=str(tmp_path)).stdout
    assert [line for line in output.splitlines() if "answer" in line] == [
        "answer 42.0",
        "answer 8.0",
    ]


def test_notebook(tmp_path):
    pytest.importorskip("ipykernel")
    script = f"""
        from ipykernel.inprocess.manager import InProcessKernelManager
        (manager := InProcessKernelManager()).start_kernel()
        shell = manager.kernel.shell
        for cell in {[DEFINITION, USE]!r}:
            shell.run_cell(cell, store_history=True).raise_error()
        assert shell.user_ns["a"][0] == 42
    """
    run_python("main.py", source=script, cwd=tmp_path, IPYTHONDIR=str(tmp_path))


def test_no_source_names_the_remedy():
    result = run_python("-", stdin=DEFINITION + USE, check=False)
    assert "the source of `run`" in result.stderr
    assert "hint: define it in a file" in result.stderr


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(name, data):
        (tmp_path / f"{name}.py").write_bytes(data)
        importlib.invalidate_caches()
        monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module(name)

    return load


def answer(kernel):
    kernel[1, 1](a := np.zeros(1))
    return a[0]


ENCODINGS = {
    "crlf": DEFINITION.replace("\n", "\r\n").encode(),
    "cr": DEFINITION.replace("\n", "\r").encode(),
    "tabs": DEFINITION.replace("    ", "\t").encode(),
    "bom": DEFINITION.encode("utf-8-sig"),
    "form feed": DEFINITION.replace("def helper", "\f\n# \u2028\ndef helper").encode(),
    "names": (
        DEFINITION.replace("helper", "größe_函数").replace("run(", "ядро(") + "run = ядро"
    ).encode(),
    "latin-1": ("# coding: latin-1\n" + DEFINITION.replace("helper", "café")).encode("latin-1"),
    "no final newline": DEFINITION.rstrip().encode(),
    "indented": (
        "if True:\n" + textwrap.indent(DEFINITION, "  ").replace("a[0] =", "'''\nx'''; a[0] =")
    ).encode(),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_file_formats(load, name):
    module = load("formatted", ENCODINGS[name])
    assert answer(module.run) == 42
    assert module.run.compile(np.zeros(1), arch="sm_80").ptx.isascii()


def test_editing_a_file_does_not_change_what_was_loaded(load, tmp_path):
    load("edited_helper", b"def helper(x):\n    return 1\n")
    text = (
        "import pyptx as px, edited_helper\n@px.kernel\ndef run(a):\n    a[0] = "
        "edited_helper.helper(0) + 10\n"
    )
    module = load("edited", text.encode())
    (tmp_path / "edited.py").write_text(text.replace("10", "200"))
    (tmp_path / "edited_helper.py").write_text("# moved\ndef helper(x):\n    return 2\n")
    assert answer(module.run) == 11
    importlib.reload(module.edited_helper)
    assert (answer(module.run), answer(importlib.reload(module).run)) == (12, 202)


def test_text_that_was_never_seen_is_not_guessed(load, tmp_path):
    module = load("unseen", b"def run(a):\n    a[0] = 1\n")
    (tmp_path / "unseen.py").write_text("def run(a):\n    a[0] = 22\n")
    with pytest.raises(px.CompileError, match="has changed since"):
        answer(px.kernel(module.run))


def test_class_bodies_factories_and_lambdas_on_one_line():
    class Holder:
        __hidden = 3

        @px.kernel
        def method(a):  # noqa: N805
            a[0] = Holder.__hidden

    def factory(k):
        return px.kernel(lambda a: a.fill(k))

    first, second = (lambda a: a.fill(8)), (lambda a: a.fill(9))
    kernels = [
        Holder.method,
        Holder().method,
        factory(5),
        factory(6),
        px.kernel(first),
        px.kernel(second),
    ]
    assert list(map(answer, kernels)) == [3, 3, 5, 6, 8, 9]


def test_constant_lambdas_on_one_line():
    functions = (lambda: 4), (lambda: 5), (lambda: lambda: 6)(), (lambda x=1: 7)
    kernels = [(lambda f: px.kernel(lambda a: a.fill(f())))(x) for x in functions]
    assert list(map(answer, kernels)) == [4, 5, 6, 7]


def test_postponed_annotations_see_a_factorys_locals(load):
    text = """\
        from __future__ import annotations
        import pyptx as px
        def make(T):
            @px.kernel
            def run(a: px.Array[px.f64, 1], x: T = 0.1):
                a[0] = x
            return run
    """
    assert answer(load("postponed", textwrap.dedent(text).encode()).make(px.f16)) == np.float16(0.1)


POSTPONEMENTS = [
    "from __future__ import annotations",
    pytest.param(
        "", marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")
    ),
]


@pytest.mark.parametrize("first_line", POSTPONEMENTS)
def test_annotations_may_name_what_comes_later_or_never(load, first_line):
    text = f"""\
        {first_line}
        import dataclasses, typing, pyptx as px
        def halve(x: Small, unit: OnlyForEditors) -> OnlyForEditors:
            return x / unit
        @px.kernel
        def run(a, pair: Pair, *, x: Small = 0.3):
            a[0] = halve(0.1, 2), pair.first, pair.inner.second, x
        @dataclasses.dataclass
        class Pair:
            first: Small
            inner: Inner
        class Inner(typing.NamedTuple):
            second: Small
        Small = px.f16
        @px.op
        def apply(a: OnlyForEditors, pair: Pair):
            run[1, 1](a, pair)
    """
    module = load("later", textwrap.dedent(text).encode())
    module.apply(a := px.zeros((1, 4)), module.Pair(0.7, module.Inner(0.9)))
    assert a.numpy()[0].tolist() == np.array([0.05, 0.7, 0.9, 0.3], np.float16).tolist()
    with pytest.raises(px.LaunchError, match="unexpected keyword"):
        module.run[1, 1](a, None, y=1)


@pytest.mark.parametrize("first_line", POSTPONEMENTS)
def test_a_type_that_the_closure_lacks_is_not_ignored(load, first_line):
    text = f"""\
        {first_line}
        import pyptx as px
        T = px.f64
        def make(T):
            def lost(a):
                x: T = 0.1
                a[0] = x
            def kept(a):
                _ = T
                x: T = 0.1
                a[0] = x
            return px.kernel(lost), px.kernel(kept)
    """
    lost, kept = load("closures", textwrap.dedent(text).encode()).make(px.f16)
    assert answer(kept) == np.float16(0.1)
    with pytest.raises(px.CompileError, match=r"(?s)did not keep `T`.*x: T = 0.1"):
        answer(lost)
