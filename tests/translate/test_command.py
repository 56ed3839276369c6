import codecs
import math
import random
import re
import runpy

import numpy as np
import pytest

import pyptx as px
from benchmarks.translated import FILES
from pyptx.cli.main import main
from pyptx.translate.module import translate

GOOD = "// Größe: 5 µm\n__global__ void good(int *a) {\n    a[0] = \\\n 1;  // über\n}\n"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(code, *args):
        (tmp_path / "in é.cu").write_bytes(code if isinstance(code, bytes) else code.encode())
        return main(["translate", "in é.cu", *args]), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pyptx.cli.translate._QUIET_SECONDS", math.inf)
    return run


@pytest.mark.parametrize(
    "data",
    [
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.encode("utf-16"),
        GOOD.rstrip().encode(),
    ],
    ids="CRLF CR BOM UTF-16 unended".split(),
)
def test_encodings(command, data):
    assert command(data) == command(GOOD)
    assert "# Größe: 5 µm\n@px.kernel" in command(data)[1] and "= 1  # über" in command(data)[1]


@pytest.fixture
def result(command, cpu):
    """What the translated kernel `k` leaves in its array, and what the command said."""

    def run(code):
        status, _, errors = command(code, "-o", "out.py")
        assert status == 0, errors
        runpy.run_path("out.py")["k"][1, 1](a := np.zeros(1, np.int32))
        px.synchronize()
        return a[0], errors

    return run


USES_N = "#ifndef N\n#define N 1\n#endif\n__global__ void k(int *a) { a[0] = N; }"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_headers_are_read_as_the_file_is(result, tmp_path, encoding, newline):
    (tmp_path / "sub").mkdir()
    headers = {
        "outer.h": '// é\n#include "sub/inner.h"\n#include "sub/../sub/inner.h"\n#define N f()\n',
        "sub/inner.h": "#pragma once\n/* ß */ __device__ int f() { return 7; }\n",
    }
    for name, text in headers.items():
        (tmp_path / name).write_text(text, encoding, newline=newline)
    assert result(f'#include "outer.h"\n{USES_N}') == (7, "")


def test_bytes_in_a_comment_are_spelled_and_not_guessed(command):
    status, text, _ = command(GOOD.encode("latin-1"))
    assert status == 0 and "# Gr\\xf6\\xdfe: 5 \\xb5m\n@px.kernel" in text


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (b'\nconst char *unit = "\xb5m";\n', ":2:"),
        (b'const char *url = "http://\xe9";\n', ":1:"),
        (b'const char *raw = R"(\n// \xe9\n)";\n', ":2:"),
        ("// 表\n#define N 3\n".encode("shift-jis"), ":1:"),
        ("#define N 3\n".encode("utf-16-le"), ":1:"),
        ("#define N 3\n".encode("utf-32"), ":1:"),
        ("#define N 3\n".encode("utf-16")[:-1], ": 'utf-16"),
    ],
)
@pytest.mark.parametrize("name", ["in é.cu", "n.h"])
def test_what_cannot_be_decoded_is_named(command, tmp_path, name, data, place):
    (tmp_path / "n.h").write_bytes(data)
    status, text, errors = command(f'#include "n.h"\n{USES_N}' if name == "n.h" else data)
    assert (status, text) == (1, "") and name + place in errors and "save it as UTF-8" in errors


@pytest.mark.parametrize("wanted", ['"gone.h"', "<gone.h>", "<gone>", '"math.h"', '"/no/gone.h"'])
def test_a_missing_header_is_noted_wherever_it_is_wanted(result, tmp_path, wanted):
    (tmp_path / "outer.h").write_text(f"#include <cstdio>\n#include {wanted}\n")
    _, errors = result(f'#include <cuda_runtime.h>\n#include "outer.h"\n{USES_N}')
    assert errors == f"These headers were not found, and were taken as empty: {wanted[1:-1]}.\n"


@pytest.mark.parametrize("line", ["#include n.h", '#include ""', "#include <n.h", "#include N_H"])
def test_an_include_that_fails_is_an_error(command, line):
    status, text, errors = command(f"\n{line}\n{USES_N}")
    assert (status, text) == (1, "") and "in é.cu:2: " in errors


@pytest.mark.parametrize("comment", ["Huffman coding: tables", "-*- coding: latin-1 -*-", '"""'])
def test_text_stays_in_its_comment_or_string(result, capsys, comment):
    result(f"// {comment}\n" + r'__global__ void k(int *a) { printf("é\"\\{a}\n"); }')
    assert capsys.readouterr().out == 'é"\\{a}\n'


def test_names_that_python_would_take_for_one(result):
    micro, mu = "\u00b5", "\u03bc"
    body = f"int {micro} = a[0] + 1, {mu} = a[0] + 20; a[0] = {micro} + {mu};"
    assert result(f"__global__ void k(int *a) {{ {body} }}")[0] == 21


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("again: if (a[0]--) goto again;", "label"),
        ('asm("mov.b32 %0, 1;" : "=m"(a[0]));', "constraint"),
        (r'printf("\xe9");', "not UTF-8"),
        ("a[0] = missing(1);", "undeclared identifier 'missing'"),
        ("a[0] = curand(0);", "does not know this part of CUDA"),
        ("int *p = a, **q = &p; **q = 1;", "pointer to a pointer"),
        ("int *rows[2] = {a, a}; *rows[a[0]] = 1;", "pointer in memory"),
        ("*(int *)(long)a[1] = 1;", "only if it was made from one"),
        ("a[-1] = 0;", "before the start"),
        ("static int calls; a[0] = calls++;", "static"),
        ("auto f = [&](auto x) { return a[x]; }; a[0] = f(1);", "`auto` parameters"),
        ("auto f = [&] { a++; }; f(); *a = 1;", "pointer"),
        ("struct { int low : 4; } s = {1}; a[0] = s.low;", "bit field"),
        ("struct { int x = 1, y = x; } s; a[0] = s.y;", "reads another field"),
        ("for (int x : {1, 2}) a[x] = 1;", "."),
        ("switch (a[0]) { case 0: do { a[1]++; case 1: a[2]++; } while (a[3]--); }", "inside"),
        ("int *p = a, *q = a; (a[0] ? p : q) = a + 1; *p = 1;", "only by its own name"),
        (
            "struct { int *p; struct { int n; __device__ void f() { n++; } } c; } s{a}; s.c.f();",
            "cannot change",
        ),
        (
            "struct { int *p, n; __device__ int &f() { n; return n; } } s = {a}; s.f() = 1;",
            "cannot change",
        ),
        ("switch (a[1]++; a[0]) { case 0: a[2] = 1; }", "before it"),
        ("int n = 0; auto f = [n]() mutable { return n++; }; auto g = f; *a = g();", "own `n`"),
        ("a[0] = (__int128)a[1] * a[2] >> 64;", "int128"),
        ("a[0] = cooperative_groups::thread_block_tile<64>::size();", "__tile<64"),
        ("a[0] = std::numeric_limits<half>::max();", "max"),
    ],
)
def test_a_refusal_has_a_line_and_spares_the_rest(command, code, reason):
    status, text, errors = command(f"__global__ void bad(int *a) {{\n{code}\n}}\n{GOOD}")
    assert re.search(rf"in é\.cu:2: .*({reason}).*`bad` is left out", errors)
    assert status == 1 and "def good" in text and "def bad" not in text


def test_a_declaration_that_clang_drops_does_not_drop_its_uses(command):
    code = '#include "gone.h"\n__device__ Real scale;\n#define USE scale\n'
    _, text, errors = command(code + "__global__ void bad(int *a) { a[0] = USE; }\n" + GOOD)
    assert "gone.h" in errors and "`bad` is left out" in errors and "def bad" not in text


def test_no_kernel_is_lost_without_a_word(command):
    code = """#include "config.h"
        #include <thrust/complex.h>
        #define ENTRY extern "C" __global__
        #define WHOLE(name) __global__ void name(lib::Box<int> *p) {}
        __global__ void declared(lib::Box<int> *p);
        __global__ void __launch_bounds__(32) first(thrust::complex<float> *c) { *c *= 2; }
        ENTRY void second(lib::Box<int> *p) {}
        WHOLE(third)
        KERNEL void fourth(int *a) { *a = 1; }
        EXPORT void launch(int *a) { fourth<<<1, 1>>>(a); }
    """
    status, text, errors = command(code + GOOD)
    found = re.findall(r"cu:(\d+): .*'(\w+)'.*so `(\w+)` is left out", errors)
    assert found == [
        ("6", "thrust", "first"),
        ("7", "lib", "second"),
        ("8", "lib", "WHOLE"),
        ("9", "KERNEL", "fourth"),
    ]
    assert status == 1 and "def good" in text and "skipped: launch." in errors
    assert "taken as empty: config.h." in errors


def test_a_kernel_after_stray_words_is_not_taken_for_host_code(command):
    status, _, errors = command("int n; two words\n__global__ void k(int *a) { *a = 1; }")
    assert status == 1 and "`k` is left out" in errors
    assert "Host code" not in errors and "hint: change the lines" in errors


def test_an_instance_that_is_left_out_is_a_failure(command):
    code = """template <class T> __global__ void k(T *a) { a[0] += 1; }
        template __global__ void k(int *);
        template __global__ void k(__int128 *);"""
    status, text, errors = command(code)
    assert status == 1 and "def k" in text and "1 of 2 instances" in errors


def test_a_missing_header_is_named_as_the_cause(command):
    headers = "#include <log.h>\n#include <shapes/all.h>\n"
    errors = command(headers + "__global__ void k(int *a) {\n*a = shapes::area(); }")[2]
    assert re.search(r"cu:4: .*'shapes', which may be in shapes/all.h: .* -I", errors)


def test_a_long_run_shows_progress(command, monkeypatch):
    code = GOOD + GOOD.replace("good", "better")
    monkeypatch.setattr("pyptx.cli.translate._QUIET_SECONDS", -1)
    assert command(code)[2] == "[1/2] good\n[2/2] better\n"


def test_instances_can_be_named(command):
    code = """template <int N> struct Tile { static const int area = N * N; };
        template <int N> __global__ void k(int *a) { *a = Tile<N>::area; }"""
    assert "name others with --instance" in command(code)[2]
    status, text, errors = command(code, "--instance", "k<5>", "--instance", "k<7>")
    assert (status, errors) == (0, "") and "N in (5, 7)" in text
    for wrong in ("k<float>", "other<5>", "k<5"):
        status, text, errors = command(code, "--instance", wrong)
        assert (status, text) == (1, "") and f"`{wrong}` is no instance" in errors


def test_instances_beyond_the_limit_are_noted(command, monkeypatch):
    monkeypatch.setattr("pyptx.translate.instances._MOST_USED", 1)
    code = """template <int N> __global__ void k(int *a) { *a = sizeof(int[N]); }
        void launch(int *a) { k<1><<<1, 1>>>(a); k<2><<<1, 1>>>(a); k<3><<<1, 1>>>(a); }"""
    assert "2 more instances of `k`" in command(code)[2]


def test_host_code_headers_and_macros(command, tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc" / "two.h").write_bytes(b"// \xe9\r\n__device__ int two() { return TWO; }\r\n")
    code = """#include <vector>
        #include "two.h"
        __global__ void k(int *a) { *a = two(); }
        int main() { std::vector<int> v; int *a; cudaMalloc(&a, 4); k<<<1, 1>>>(a); }"""
    status, text, errors = command(code, "-I", "inc", "-DTWO=2")
    assert (status, errors) == (0, "Host code was skipped: main.\n")
    assert "# \\xe9\ndef two() -> px.i32:\n    return 2" in text


def test_nothing_is_overwritten_unasked(command, tmp_path):
    (output := tmp_path / "out.py").write_text("mine")
    assert command(GOOD, "-o", "out.py")[0] == command("int x;", "-o", "out.py", "--force")[0] == 1
    assert command(GOOD, "-o", "in é.cu", "--force")[0] == 1
    assert output.read_text() == "mine"
    assert command(GOOD, "-o", "out.py", "--force")[0] == 0 and "def good" in output.read_text(
        "utf-8"
    )


@pytest.mark.parametrize("data", [b"", b"\x89PNG\0\0", b"int main() {}", b"__global__ void ("])
def test_a_file_without_kernels(command, data):
    status, text, errors = command(data)
    assert (status, text) == (1, "") and "hint: " in errors


@pytest.mark.parametrize("seed", range(4))
def test_damaged_source_is_translated_or_refused(seed, tmp_path):
    rng = random.Random(seed)
    words = re.split(r"(\W)", FILES[seed % 2].read_text())
    for _ in range(12):
        words[rng.randrange(len(words))] = rng.choice([x for x in words if x not in "{}#\n/"])
    (tmp_path / "damaged.cu").write_text("".join(words))
    try:
        result = translate(str(tmp_path / "damaged.cu"))
    except px.Error as error:
        pytest.fail(str(error))
    assert result.kernels or result.refusals
    assert not [x for x in result.refusals if "bug in" in x]
    compile(result.text, "translated.py", "exec")
