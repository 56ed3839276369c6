import ctypes
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from support import assemble

import pyptx as px
from pyptx import driver
from pyptx.lang.cuda.foreign_code import read_code

TWICE = """
.version 8.0
.target sm_75
.address_size 64
.visible .func (.param .b32 r) twice(.param .b32 x) {
    .reg .f32 a; ld.param.f32 a, [x]; add.f32 a, a, a; st.param.f32 [r], a; ret;
}
"""
SOURCE = """
#include "settings.h"
struct Pair { char tag; double value; };
__device__ int counter[2];
extern "C" __global__ void scale(float* a, float k, int n) {
    if (threadIdx.x < n) a[threadIdx.x] *= k + BIAS;
}
extern "C" __global__ void pairs(Pair p, const Pair* q, double* out) {
    *out = p.tag + p.value + q[1].value + counter[1]++;
}
extern "C" __global__ void look(cudaTextureObject_t t, float* out) { *out = tex1D<float>(t, 1.5f); }
template <int N> __global__ void constant(long long* out) { *out = N; }
"""
BUILD = {"headers": {"settings.h": "#define BIAS EXTRA"}, "options": ["-DEXTRA=1"]}

twice = px.extern("twice", TWICE, [px.f32], px.f32, cpu=lambda x: 2 * x)


def swap_in_python(a, negate):
    a[0], a[1] = a[1], a[0]
    return -3 if negate else 3


swap = px.extern(
    "swap",
    '#include "t.h"\nextern "C" __device__ signed char swap(T* a, bool negate)'
    "{ T x = a[0]; a[0] = a[1]; a[1] = x; return negate ? -3 : 3; }",
    [px.Array[px.f64, 1], px.bool],
    px.i8,
    headers={"t.h": "typedef double T;"},
    cpu=swap_in_python,
)


@pytest.mark.webgpu_needs("f64")
def test_extern(device):
    @px.kernel
    def run(a):
        mine = px.local(2, px.f64)
        mine[0], mine[1] = 7, 8
        a[2] = twice(a[2]) + swap(a, True) + swap(mine, False) * mine[0]

    run[1, 1](a := np.array([1.0, 2.0, 5.0]))
    assert a.tolist() == [2, 1, 31]


def test_extern_mistakes(cpu):
    for call, message in [
        (lambda a: twice(), "takes 1"),
        (lambda a: swap(a[::2], True), "contiguous"),
        (lambda a: twice(a), "annotated"),
    ]:
        with pytest.raises(px.CompileError, match=message):
            px.kernel(call).compile(np.zeros(4), arch="sm_80")
    only_gpu = px.extern("twice", TWICE, [px.f32], px.f32)
    with pytest.raises(px.CompileError, match="cannot run on the CPU"):
        px.kernel(lambda a: a.fill(only_gpu(1)))[1, 1](np.zeros(1))
    with pytest.raises(px.CompileError, match="cannot pass"):
        px.extern("twice", TWICE, [px.f16])


@pytest.mark.gpu
def test_missing_symbol(gpu):
    missing = px.extern("thrice", TWICE, [px.f32], px.f32)
    with pytest.raises(px.CompileError, match=r"(?s)thrice.*a.fill\(missing"):
        px.kernel(lambda a: a.fill(missing(1)))[1, 1](np.zeros(1))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_files_in_any_encoding(tmp_path, encoding):
    (path := tmp_path / "twice.ptx").write_text("// café" + TWICE, encoding, newline="\r\n")
    assemble(read_code(path).data, "sm_75")
    assert read_code(str(path)) == read_code(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_strings_keep_their_characters(tmp_path, encoding):
    name = "é.cu" if sys.platform == "win32" else 'é"\\.cu'  # Windows allows neither sign
    (path := tmp_path / name).write_text('__device__ char text[] = "é";', encoding)
    code = read_code(path)
    built = driver.compile_cuda(code.data, "sm_80", options=["-lineinfo"], filename=code.filename)
    assert "{195, 169" in built.ptx


@pytest.mark.parametrize(
    "data",
    [b'// \xe9\n__device__ char text[] = "\xe9";', b"/* \xe9 */\nint \0;", b"\n.version \xff"],
)
@pytest.mark.parametrize("load", [px.load_module, lambda path: px.extern("f", path)])
def test_what_cannot_be_decoded_is_named(tmp_path, load, data):
    (path := tmp_path / "old.cu").write_bytes(data)
    with pytest.raises(px.CompileError, match="not UTF-8") as caught:
        load(path)
    assert (caught.value.file, caught.value.line) == (str(path), 2)


def test_a_header_is_not_cut_short():
    with pytest.raises(px.CompileError, match=r"n\.h:1: this is not UTF-8"):
        px.extern("f", SOURCE, headers={"n.h": "#define N 1\0 + 2"})


@pytest.mark.parametrize("code", ["", b"\0\1\2", "nowhere.cu", 5])
def test_what_is_not_code(code):
    with pytest.raises(px.CompileError):
        px.load_module(code)


def test_nvrtc_needs_no_gpu_and_damaged_cubins_never_reach_the_driver():
    cubin = driver.compile_cuda(SOURCE, "sm_80", **BUILD).cubin
    assert driver.images.kind_of(cubin) == "CUBIN"
    for size in range(8, len(cubin), 97):
        with pytest.raises(px.CompileError, match="cut short"):
            driver.images.kind_of(cubin[:size])
    with pytest.raises(px.CompileError, match=r"source.cu\(1\): error"):
        driver.compile_cuda("int x = ;", "sm_80")


@dataclass
class Pair:
    tag: px.i8
    value: px.f64


class CPair(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_int8), ("value", ctypes.c_double))


@pytest.mark.gpu
def test_foreign_kernels(gpu):
    module = px.load_module(SOURCE, **BUILD, names=["constant<7>"])
    module["scale"].over(3)(a := np.ones(4, np.float32), 2, 3)
    assert a.tolist() == [3, 3, 3, 1]
    module.variable("counter", px.i32)[1] = 100
    for i, pair in enumerate([Pair(1, 0.5), CPair(1, 0.5)]):
        module["pairs"][1, 1](pair, px.asarray([Pair(0, 0), Pair(0, 20)]), out := px.zeros(1))
        assert out[0] == 121.5 + i
    module["constant<7>"].launch(out := px.zeros(1, px.i64), grid=1, block=1, stream=px.Stream())
    assert out[0] == 7
    module["look"][1, 1](px.Texture(np.arange(3, dtype="f4")), a)
    assert a[0] == 1 and module["scale"].registers > 0
    for args, message in [
        ((a, 1.0), "takes 3"),
        ((a, np.float64(1), 1), "has 4 bytes, but this has 8"),
        ((a, 1.0, 2.5), "integer type"),
        ((a, 1.0, 2**40), "does not suit"),
        ((a[::2], 1.0, 1), "contiguous"),
    ]:
        with pytest.raises(px.LaunchError, match=message):
            module["scale"][1, 1](*args)
    with pytest.raises(px.DriverError, match="no kernel named 'absent'"):
        module["absent"]
    variable = module.variable("counter", px.i32)
    module.close()
    for use in (lambda: module["scale"][1, 1](a, 1.0, 1), variable.numpy):
        with pytest.raises(px.Error, match="was closed"):
            use()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["ptx", "cubin", "fatbin"])
def test_compiled_files(gpu, tmp_path, kind):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k(int* a, int n) { *a = n; }')
    subprocess.run(["nvcc", f"-{kind}", f"-arch={gpu.arch}", "k.cu"], cwd=tmp_path, check=True)
    px.load_module(tmp_path / f"k.{kind}")["k"][1, 1](a := np.zeros(1, np.int32), -9)
    assert a[0] == -9


@pytest.mark.gpu
def test_linking(gpu):
    caller = 'extern "C" __device__ float twice(float);'
    caller += 'extern "C" __global__ void k(float* a) { *a = twice(*a); }'
    module = px.load_module(caller, TWICE)
    module["k"][1, 1](a := np.full(1, 4, np.float32))
    assert a[0] == 8 and "registers" in module.log
    with pytest.raises(px.CompileError, match="line 5"):
        px.load_module(TWICE.replace(".visible", ".nonsense"))
