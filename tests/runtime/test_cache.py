"""The cache is never stale, never recompiles an unchanged program, and survives any folder."""

import contextlib
import functools
import io
import os
import pickle
import runpy
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from support import run_python

import pyptx as px
from pyptx import compiler
from pyptx.ir.digest import digest
from pyptx.runtime.support import store

SCALE = 2


def value_of(kernel, *args):
    """Launched often enough that a GPU reaches its native launcher."""
    out = px.zeros(1)
    for _ in range(20):
        kernel[1, 1](out, *args)
    return out[0]


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize(
    ("before", "after"), [(2, 3), (1, 1.5), (0.0, -0.0), (np.float32(0.1), 0.1), (True, 2)]
)
def test_changed_global(device, monkeypatch, before, after):
    @px.kernel
    def run(out):
        out[0] = 1 / SCALE

    for value in (before, after, before):
        monkeypatch.setitem(globals(), "SCALE", value)
        with np.errstate(divide="ignore"):
            assert value_of(run) == np.divide(1, value)


@pytest.mark.webgpu_needs("f64")
def test_everything_that_a_kernel_reaches(device, monkeypatch):
    @dataclass
    class Settings:
        gain: float
        bias = 0

        def apply(self, x):
            return x * self.gain + self.bias

    def helper(x, k=1, *, j=1):
        return x * k * j

    module = types.ModuleType("elsewhere")
    module.step = lambda x: x
    cell, settings, table, items, mapping = 1, Settings(1), np.ones(2), [1], {"k": 1}
    chain = (functools.partial(helper), Settings)

    @px.kernel
    def run(out):
        x = cell * table[len(out)] * items[0] * mapping["k"] * px.static(sum(items) / items[0])
        out[0] = abs(module.step(chain[1](1).apply(settings.apply(chain[0](x)))))

    def changes():
        nonlocal cell
        cell = 2
        yield
        table[1] = 2
        yield
        items[0] = 2
        yield
        items.append(2)
        yield
        mapping["k"] = 2
        yield
        helper.__defaults__ = (2,)
        yield
        helper.__kwdefaults__["j"] = 2
        yield
        settings.gain = 2
        yield
        module.step = lambda x: 2 * x
        yield
        helper.__code__ = (lambda x, k, *, j: 2 * x * k * j).__code__
        yield
        monkeypatch.setitem(globals(), "abs", lambda x: 2 * x)
        yield

    assert value_of(run) == 1
    with pytest.warns(RuntimeWarning, match="recompiled 8 times.*`gain` changed") as caught:
        assert [value_of(run) for _ in changes()] == [2**n for n in range(1, 12)]
    assert len(caught) == 1
    Settings.apply = lambda self, x: 1
    assert value_of(run) == 4


@pytest.mark.webgpu_needs("f64")
def test_constant_arguments_that_look_alike(device):
    @px.kernel
    def run(out, function, k: px.Const):
        out[0] = function(k[0])

    def times(n):
        return lambda x: n * x

    values = [1]
    assert [value_of(run, times(n), values) for n in (2, 3, 2)] == [2, 3, 2]
    values[0] = 5
    assert value_of(run, times(2), values) == 10


def test_equal_kernels_compile_once(cpu, monkeypatch):
    def make():
        return px.kernel(lambda out: px.store(out, 0, [SCALE + 40]))

    assert value_of(make()) == 42
    monkeypatch.setattr(compiler, "compile", None)
    assert value_of(make()) == 42


PROGRAM = """
    import math, sys, numpy as np, pyptx as px, helpers
    STEPS = (helpers.step,)
    @px.kernel
    def run(a):
        assert a[0] == 0
        a[0] = STEPS[0](math.exp(a[0]))
    run[1, 1](a := np.zeros(1))
    print(a[0], "compiled" if "pyptx.frontend.entry" in sys.modules else "cached")
"""


@pytest.fixture
def program(device, tmp_path):
    def run(factor=2, **variables):
        (tmp_path / "helpers.py").write_text(
            f"FACTOR = {factor}\ndef step(x):\n    return x * FACTOR\n"
        )
        variables = {
            "PYPTX_CACHE_DIR": str(tmp_path / "cache"),
            "PYTHONDONTWRITEBYTECODE": "1",
            **variables,
        }
        return run_python("main.py", source=PROGRAM, cwd=tmp_path, **variables).stdout.strip()

    run.entries = lambda: [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    return run


@pytest.mark.webgpu_needs("f64")
@pytest.mark.thorough("webgpu")
def test_new_processes(program):
    assert [program(n) for n in (2, 2, 3, 2)] == [
        "2.0 compiled",
        "2.0 cached",
        "3.0 compiled",
        "2.0 cached",
    ]


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-9] + b"x" * 9],
)
@pytest.mark.thorough("webgpu")
def test_damaged_entries_are_misses(program, damage):
    program()
    for path in program.entries():
        path.write_bytes(damage(path.read_bytes()))
    assert [program(), program()] == ["2.0 compiled", "2.0 cached"]


@pytest.mark.webgpu_needs("f64")
@pytest.mark.thorough("webgpu")
def test_a_dozen_processes_on_one_empty_cache(program, tmp_path):
    program()
    variables = {"PYPTX_CACHE_DIR": str(tmp_path / "crowded"), "PYPTX_DEVICE": str(px.Device())}
    with ThreadPoolExecutor(12) as pool:
        outputs = pool.map(
            lambda _: run_python("main.py", cwd=tmp_path, **variables).stdout, range(12)
        )
        assert {output.split()[0] for output in outputs} == {"2.0"}
    assert program(**variables) == "2.0 cached"
    assert not list((tmp_path / "crowded").rglob("*.tmp"))


@pytest.mark.webgpu_needs("f64")
@pytest.mark.thorough("webgpu")
def test_unusable_folders(program, tmp_path):
    (tmp_path / "file").touch()
    assert program(PYPTX_CACHE_DIR=str(tmp_path / "file" / "cache")) == "2.0 compiled"
    assert program(PYPTX_CACHE_SIZE="0") == "2.0 compiled"
    assert not program.entries()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
@pytest.mark.not_on_webgpu("Mesa needs files of its own")
def test_full_disk(device, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))\n    "
    (tmp_path / "helpers.py").write_text("def step(x):\n    return x\n")
    variables = {
        "PYPTX_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "CUDA_CACHE_DISABLE": "1",
    }
    result = run_python(
        "main.py", source="\n    " + limit + PROGRAM.lstrip(), cwd=tmp_path, **variables
    )
    assert result.stdout == "1.0 compiled\n"
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps no time of the last change")
@pytest.mark.parametrize("tick", [-1, 2], ids=["remembered", "too new"])
def test_an_edit_to_the_compiler_is_seen_though_size_and_date_stay(tmp_path, monkeypatch, tick):
    monkeypatch.setenv("PYPTX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "_CLOCK_TICK", tick)
    (path := tmp_path / "package" / "inner" / "a.py").parent.mkdir(parents=True)
    digests, changed = [], None
    for text in ("x = 1", "x = 2", "x = 1"):
        while not path.exists() or path.stat().st_ctime_ns == changed:
            path.write_text(text)
            os.utime(path, (0, 0))
        changed = path.stat().st_ctime_ns
        digests += [store.source_digest(str(tmp_path / "package")) for _ in range(2)]
    assert digests[0] == digests[1] == digests[4] == digests[5] != digests[2] == digests[3]
    assert len(store.names("parts")) == (3 if tick < 0 else 0)


def test_read_only_folder_still_serves(tmp_path, monkeypatch):
    def refuse(*args):
        raise PermissionError

    monkeypatch.setenv("PYPTX_CACHE_DIR", str(tmp_path))
    store.write("group", "old", b"data")
    for name in ("replace", "utime"):  # permissions alone would not stop root
        monkeypatch.setattr(os, name, refuse)
    store.write("group", "new", b"data")
    assert (store.read("group", "old"), store.read("group", "new")) == (b"data", None)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_folder_is_private_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("PYPTX_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PYPTX_CACHE_SIZE", "100K")
    (tmp_path / "notes.txt").write_text("the user's own")
    name = digest("entry")
    for i in range(60):
        store.write(f"group{i}", name, bytes(10_000))
    assert sum(path.stat().st_size for path in tmp_path.rglob(name)) <= 100 << 10
    assert store.read("group59", name) and (tmp_path / "notes.txt").exists()
    (folder,) = (path for path in tmp_path.iterdir() if path.is_dir())
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="not private"):
        assert store.read("group59", name) is None


def test_a_call_that_reads_the_environment_is_cached_by_its_result(cpu, tmp_path):
    source = """
        import os, sys, numpy as np, pyptx as px
        @px.kernel
        def run(a):
            a[0] = px.static(int(os.getenv("TILE")))
        run[1, 1](a := np.zeros(1))
        print(a[0], "compiled" if "pyptx.frontend.entry" in sys.modules else "cached")
    """
    settings = {"source": source, "cwd": tmp_path, "PYPTX_CACHE_DIR": str(tmp_path / "cache")}
    runs = [run_python("main.py", TILE=n, **settings).stdout.split() for n in "121"]
    assert runs == [["1.0", "compiled"], ["2.0", "compiled"], ["1.0", "cached"]]


def test_a_pure_call_is_made_only_while_compiling(cpu):
    def table():
        print("computing")
        return tuple(np.linspace(0, SCALE, 3).tolist())

    kernel = px.kernel(lambda out: out.fill(px.static(table())[1]))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert value_of(kernel) == 1
    assert printed.getvalue() == "computing\n"


@pytest.mark.webgpu_needs("f64")
def test_captured_tensor(device):
    torch = pytest.importorskip("torch")
    gain = torch.tensor(2.0)
    kernel = px.kernel(lambda out: out.fill(float(gain) + px.static(gain.numel())))
    assert value_of(kernel) == 3
    gain += 5
    assert value_of(kernel) == 8
    assert value_of(pickle.loads(pickle.dumps(kernel))) == 8


def test_captured_iterator_is_refused(cpu):
    numbers = iter([1, 2, 3])
    with pytest.raises(px.CompileError, match="list_iterator, which gets used up"):
        value_of(px.kernel(lambda out: out.fill(px.static(next(numbers)))))
    assert list(numbers) == [1, 2, 3]


def test_a_slow_opaque_call_is_pointed_out(cpu):
    def slow():
        start = time.thread_time()
        while time.thread_time() - start < 0.002:
            pass
        return 1

    with pytest.warns(RuntimeWarning, match="make that call outside the kernel") as caught:
        assert value_of(px.kernel(lambda out: out.fill(px.static(slow())))) == 1
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("template", "choices", "results"),
    [
        (
            "T = tuple[px.{}, px.i8]\nk = lambda a: a.fill(px.local(1, T).itemsize)",
            "i8 i16",
            [2, 4],
        ),
        (
            "@dataclass(eq={})\nclass P:\n x: int\nk = lambda a: a.fill(P(1) == P(1))",
            "True False",
            [1, 0],
        ),
        (
            "@dataclass\nclass P:\n x: int = field(compare={})\nk = lambda a: a.fill(P(1) == P(2))",
            "True False",
            [0, 1],
        ),
    ],
    ids=["tuple type", "eq", "compare"],
)
def test_edited_declaration(cpu, tmp_path, template, choices, results):
    head = "from dataclasses import dataclass, field\nimport pyptx as px\n"
    for choice, result in zip(choices.split(), results, strict=True):
        (path := tmp_path / f"with_{choice}.py").write_text(head + template.format(choice))
        assert value_of(px.kernel(runpy.run_path(str(path))["k"])) == result
