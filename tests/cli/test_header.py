"""A C header must hand the driver what a bundle would. A stand-in for the driver prints that."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import pyptx as px
from pyptx.cli.main import main
from pyptx.runtime import geometry
from pyptx.runtime.foreign import Buffer
from pyptx.runtime.layout import Layout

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
