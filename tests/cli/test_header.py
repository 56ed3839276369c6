"""A C header must hand the driver what a bundle would. A stand-in for the driver prints that."""

import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import pyptx as px
from pyptx.abi.layout import Layout
from pyptx.cli.main import main
from pyptx.runtime.bundles import c_spelling
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.support import geometry

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

MODULE = """
import pyptx as px

@px.kernel
def mix(int: px.Array[px.f32, 2], out: px.Array[px.f32, 2], n: int, x: float, z: complex,
        flag: bool, pair=(px.i16(0), px.i64(0)), mode: px.Const = 2):
    out[0, 0] = int[n, 0] * x + z.imag + flag + pair[0] + pair[1]
"""
DRIVER = r"""
#define PYPTX_NO_CUDA_H
#include <stdio.h>
#include "made.h"
static size_t count;
CUresult cuModuleLoadData(CUmodule *m, const void *ptx) {
    *m = (CUmodule)++count;
    return strstr((const char *)ptx, ".target sm_90") ? (count--, 218) : 0;
}
CUresult cuModuleUnload(CUmodule m) { return !m; }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule m, const char *name) {
    *f = (CUfunction)m;
    return strcmp(name, "px_mix");
}
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute a, int n) { return 0; }
CUresult cuCtxGetLimit(size_t *n, CUlimit limit) { return 0; }
CUresult cuCtxSetLimit(CUlimit limit, size_t n) { return 0; }
CUresult cuMemHostAlloc(void **p, size_t n, unsigned flags) { return 2; }
CUresult cuMemFreeHost(void *p) { return 0; }
CUresult cuLaunchKernel(CUfunction f, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e,
                        unsigned g, unsigned shared, CUstream s, void **params, void **extra) {
    printf("%d ", (int)(size_t)f - 1);
    for (size_t i = 0; i < *(size_t *)extra[3]; i++) printf("%02x", ((unsigned char *)extra[1])[i]);
    return puts("") < 0;
}
int main(void) {
    made_module module;
    px_c128 z = {1.5, 0.1};
    if (made_load(&module)) return 1;
CALLS
    made_unload(&module);
    return 0;
}
"""


@pytest.mark.parametrize("language", ["c", "c++"])
def test_it_chooses_and_packs_as_a_bundle_does(tmp_path, language):
    if language == "c++" and not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    (tmp_path / "made.py").write_text(MODULE)
    paths = [f"{tmp_path}/made.{suffix}" for suffix in ("py", "pxb", "h")]
    assert main(["build", paths[0], "-o", paths[1], "--header", paths[2]]) == 0
    kernel, rng, calls, expected = px.load_bundle(paths[1])["mix"], random.Random(0), [], []
    for _ in range(150):
        arrays, texts = [], []
        for base in (1 << 40, rng.choice([1 << 41] * 4 + [1 << 40])):
            shape = rng.choice([(4, 8)] * 9 + [(3, 5), (3, 5), (1, 4), (0, 4), (1 << 20, 1 << 12)])
            steps = rng.choice([(shape[1], 1)] * 9 + [(1, shape[0] + 1), (-99, 2), (64, 1)])
            address = base + rng.choice([0, 0, 0, 4])
            layout = Layout(px.f32, shape, tuple(4 * n for n in steps))
            arrays.append(Buffer(address, layout, None, False, None))
            texts.append("{{{}, {{{}, {}}}, {{{}, {}}}}}".format(address, *shape, *steps))
        n, blocks = rng.choice([0, 7, 7, 7, -1, 1 << 31]), rng.choice([1] * 9 + [1 << 21])
        values = [*arrays, n, 0.1, 1.5 + 0.1j, True, (np.int16(-3), n), 2]
        variant, packing = kernel._match(geometry.geometry(blocks, 32), values)
        expected.append(f"{kernel._entry.signatures[0].index(variant)} {packing.data.hex()}")
        call = f"made_mix(&module, px_grid({blocks}, 32), a, b, {n}, 0.1, z, 1, -3, {n})"
        calls.append(f"{{ px_f32_2d a = {texts[0]}, b = {texts[1]}; if ({call}) return 2; }}")
    (tmp_path / "main.c").write_text(DRIVER.replace("CALLS", "\n".join(calls)))
    command = ["c++" if language == "c++" else "cc", "-Wall", "-Werror", "-x", language, "main.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True).splitlines() == expected
    assert {line[0] for line in expected} == {"0", "1", "2"}


def test_the_c_example(device, tmp_path):
    """Without a GPU, it is only compiled."""
    folders = [x for entry in sys.path for x in Path(entry).glob("nvidia/*/include")]
    folders = [x for x in (*folders, Path("/usr/local/cuda/include")) if (x / "cuda.h").exists()]
    if not folders:
        pytest.skip("needs cuda.h")
    example = ROOT / "examples" / "from_c"
    outputs = ["-o", f"{tmp_path}/blas.pxb", "--header", f"{tmp_path}/blas.h"]
    assert main(["build", str(example / "blas.py"), *outputs]) == 0
    flags = ["-l:libcuda.so.1"] if device.kind == "cuda" else ["-c"]
    command = ["cc", "-Wall", "-Werror", f"-I{folders[0]}", "-I.", example / "main.c", *flags]
    subprocess.run(command, cwd=tmp_path, check=True)
    if device.kind == "cuda":
        assert subprocess.check_output([tmp_path / "a.out"], text=True) == "right\n"


def build(folder, stem, source, *options):
    """The header's text, once the strictest C and C++ have taken it."""
    (folder / "source.py").write_text(f"import typing\nimport pyptx as px\n{source}", "utf-8")
    header = folder / f"{stem}.h"
    outputs = ["-o", f"{folder}/out.pxb", "--header", str(header), "--arch", "sm_80"]
    assert main(["build", f"{folder}/source.py", *outputs, *options]) == 0
    strict = "-Wall -Wextra -Werror -pedantic -Wno-overlength-strings -fsyntax-only".split()
    for compiler, *flags in (["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++20"]):
        if shutil.which(compiler):
            subprocess.run([compiler, *flags, *strict, header], check=True)
    return header.read_text("ascii")


def kernels_named(*names):
    return "".join(f"@px.kernel\ndef {name}(n: px.i32): pass\n" for name in names)


def functions_in(header):
    """The C name for each Python one."""
    pairs = re.findall(r"^/\* (\S+)\(.*\nstatic inline CUresult (\w+)", header, re.MULTILINE)
    return [(name.encode().decode("unicode_escape"), symbol) for name, symbol in pairs]


def test_any_parameter_names_keep_their_values_apart(tmp_path):
    names = "λ β u03b2 p_x p_x_ _p_x module at buffer new errno __LINE_ _SIZE_T _ __ _1 t_0".split()
    source = f"""
class P(typing.NamedTuple):
    x: px.u8
    é: px.u8
@px.kernel
def mix({", ".join(f"{name}: px.u8" for name in names)}, p: P, t=(px.u8(0),)): pass
"""
    build(tmp_path, "made", source)
    values = bytes(range(1, len(names) + 4))
    call = f"made_mix(&module, px_grid(1, 1), {', '.join(map(str, values))});"
    (tmp_path / "main.c").write_text(DRIVER.replace("CALLS", call))
    subprocess.run(["cc", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == f"0 {values.hex()}\n"


@pytest.mark.parametrize("order", [1, -1])
def test_kernels_that_want_one_name(tmp_path, order):
    expected = [
        ("λ", "m_u03bb_"),
        ("β", "m_u03b2"),
        ("u03bb", "m_u03bb"),
        ("größe", "m_gr__e"),
        ("load", "m_load__"),
        ("load_", "m_load_"),
        ("module", "m_module_"),
        ("codes_0", "m_codes_0"),
        ("k", "m_k"),
        ("k", "m_k_2_"),
        ("k_2", "m_k_2"),
    ]
    names = [name for name, _ in expected][::order]
    header = build(tmp_path, "m", kernels_named(*names), *(f"-k{name}" for name in names))
    assert sorted(functions_in(header)) == sorted(expected)


@pytest.mark.parametrize(
    ("stem", "kernel", "symbol"),
    [
        ("px", "grid", "px__grid"),
        ("px_put", "array", "px_put_array_"),
        ("static", "cast", "static_cast_"),
        ("size", "t", "size_t_"),
        ("solve", "t", "solve_t"),
        ("INT32", "MAX", "INT32_MAX_"),
        ('3d "é" $x', "k", "_3d______x_k"),
    ],
)
def test_a_file_name_and_a_kernel_that_spell_something_else(tmp_path, stem, kernel, symbol):
    assert functions_in(build(tmp_path, stem, kernels_named(kernel))) == [(kernel, symbol)]


def test_no_function_takes_the_name_of_a_helper():
    text = Path(c_spelling.__file__).with_name("common.h.in").read_text()
    for name in set(re.findall(r"\b(?:px|PX|PYPTX|CUDA)_\w+", text)):
        stem, _, kernel = name.partition("_")
        assert c_spelling.function_names(stem, {kernel: 1})[kernel, 1] != name


def test_text_stays_in_its_comment_or_string(tmp_path):
    source = r"""
@px.kernel
def k(note: px.Const = "*/ é /*/ ??/\n\\"):
    '*/ and a docstring'
    px.asm('// "quoted" ??/ \f \\ */')
"""
    build(tmp_path, "made", source)
    program = '#define PYPTX_NO_CUDA_H\n#include <stdio.h>\n#include "made.h"\n'
    program += "int main(void) { return fputs(made_0_codes[0].ptx, stdout) < 0; }"
    (tmp_path / "main.c").write_text(program)
    subprocess.run(["cc", "-std=c99", "main.c"], cwd=tmp_path, check=True)
    code = px.load_bundle(tmp_path / "out.pxb")["k"]._entry.signatures[0][0].codes[0]
    assert subprocess.check_output([tmp_path / "a.out"]).decode() == code.ptx
    assert '"quoted" ??/ \f' in code.ptx


def test_a_kernel_is_found_by_its_name_as_typed(tmp_path, capsys):
    build(tmp_path, "m", kernels_named("\u00b5", "गति"), "-k", "\u00b5")  # Python reads U+03BC
    assert main(["show", f"{tmp_path}/source.py:गति"]) == 0
    assert "गति for sm_" in capsys.readouterr().out
