"""Drivers before 580, tested against stand-ins only: pyptx has never run on a GPU with one."""

import os
import re
import shutil
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import ROOT, assemble, run_python

from pyptx.driver import api, direct
from pyptx.runtime.launch.native import loading

HERE = Path(__file__).parent
START = """
import os, pytest, pyptx as px
if os.name == "nt":
    os.add_dll_directory(os.environ["LD_LIBRARY_PATH"])
from pyptx import driver
from pyptx.driver import allocations, api, graph
gpu = driver.get_context()
stream = driver.Stream.borrow(gpu, 77)
"""


@pytest.fixture(scope="module")
def on_525(tmp_path_factory):
    if folder := os.environ.get("STAND_IN_DRIVER"):  # `./dev platforms` has cross-compiled it
        folder = Path(folder).absolute()
    elif sys.platform == "linux" and shutil.which("cc"):
        folder = tmp_path_factory.mktemp("driver")
        flags = "-shared -fPIC -Wl,-soname,libcuda.so.1 -o libcuda.so.1".split()
        subprocess.run(["cc", *flags, HERE / "old_driver.c"], cwd=folder, check=True)
    else:
        pytest.skip("needs Linux and a C compiler")
    return lambda body: run_python("-c", START + textwrap.dedent(body), LD_LIBRARY_PATH=str(folder))


def test_the_bindings_are_left_no_function_that_changed_after_cuda_12_0(on_525):
    log = on_525("api.bindings().cuInit(0)").stderr
    later = {name for name, n in re.findall(r"wanted (\w+) (\d+)", log) if int(n) > 12000}
    source = "".join(path.read_text("utf-8") for path in (ROOT / "pyptx").rglob("*.py"))
    called = set(re.findall(r"""["'](cu[A-Z]\w+)["']""", source)) - set(direct.SIGNATURES)
    assert called & later == set(api.LATER_FUNCTIONS)


def test_functions_that_changed_get_their_old_parameters(on_525):
    result = on_525("""
        assert graph.Graph(stream).last_node(stream) == 1234
        assert driver.Event(gpu).milliseconds_since(driver.Event(gpu)) == 2.5
        memory = allocations.ManagedMemory(gpu, 64)
        for ordinal in (3, None):
            memory.prefetch(8, 16, ordinal, driver.Stream.borrow(gpu, 78))
            memory.advise(8, 16, "preferred_location", ordinal)
    """)
    assert result.stdout.splitlines() == [
        "prefetch 4104 16 3 78",
        "advise 4104 16 3 3",
        "prefetch 4104 16 -1 78",
        "advise 4104 16 3 -1",
    ]


def test_python_and_the_native_launcher_call_the_library_alike(on_525):
    result = on_525("""
        import sys, types
        from pyptx.driver.module import Function

        @px.kernel
        def scale(a, by: px.f32):
            a[px.global_idx.x] *= by

        in_python, launch = [], Function.launch
        Function.launch = lambda *args: in_python.append(launch(*args))
        foreign = types.SimpleNamespace(__cuda_stream__=(0, 0x900000002))
        with px.Device("cuda"), px.Stream.borrow(foreign):
            a = px.empty(100, px.f32)
            for n in range(1, 41):
                scale.launch(a, n / 4, grid=(n, 2, 3), block=(4, 5, 6), shared=7 * n)
        print("in Python", len(in_python), file=sys.stderr)
    """)
    packed = [struct.pack("<Qiif", 0x500000000, 100, 1, n / 4).hex() for n in range(41)]
    assert result.stdout.splitlines() == [
        f"launch 700000001 ({n} 2 3) (4 5 6) {7 * n} 900000002 0 {packed[n]}" for n in range(1, 41)
    ]
    in_python = int(re.findall(r"in Python (\d+)", result.stderr)[0])
    assert 0 < in_python < 20 if loading.is_supported() else in_python == 40


def test_what_it_lacks_names_the_driver_that_has_it(on_525):
    on_525("""
        with pytest.raises(px.DriverError, match="cooperative launches.* driver 550"):
            driver.Module(gpu, "").function("k").parameters()
    """)


def test_nvrtc_explains_itself(on_525):
    on_525(r"""
        code = 'extern "C" __device__ void f() {}'
        message = r"CUDA 13, and the driver has CUDA 12\.0\n(.|\n)*nvrtc-cu12<12\.1"
        with pytest.raises(px.CompileError, match=message):
            px.load_module(code, device="cuda")
    """)


ON_HOPPER = """
import sys, numpy as np, pytest, fake_driver as fake, pyptx as px
from pyptx import kernels
from pyptx.driver import api
api._library, api.bindings = fake, lambda: fake
fake._ATTRIBUTES.update({75: 9, 97: 227 << 10})
api._functions.update(
    cuDriverGetVersion=lambda: (0, int(sys.argv[1])),
    cuMemHostAlloc=lambda size, _: (0, fake._allocate(size)),
    cuLinkCreate=lambda *_: (0, 1),
    cuLinkAddData=lambda state, kind, ptx, *_: print(ptx.decode()) or (0,),
    cuLinkComplete=lambda _: (0, 0, 0),
    cuModuleLoadData_raw=lambda _: (0, 1),
    cuModuleGetFunction=lambda *_: (0, 1),
    cuFuncGetAttribute=lambda which, _: (0, 0 if which == 1 else 1024),
    cuPointerGetAttributes_raw=lambda *_: (0,),
    cuFuncGetParamInfo=lambda *_: sys.exit("this driver has no cuFuncGetParamInfo"),
)
"""


def on_hopper(version, body):
    program = ON_HOPPER + textwrap.dedent(body)
    return run_python("-c", program, version, cwd=HERE, PYPTX_DEVICE="cuda:0").stdout


def test_the_library_falls_back_to_mma_sync():
    body = """
        a = px.empty((1, 64, 64, 64), px.f16)
        kernels.matmul(a, a)
        kernels.attention(a, a, a)
        kernels.conv2d(a.transpose(0, 3, 1, 2), a[0, :, :1, None].transpose(0, 3, 1, 2))
    """
    products = [ptx for ptx in on_hopper(12000, body).split("\0") if "mma" in ptx]
    assert len(products) == 3
    for ptx in products:
        assert ".version 8.0\n.target sm_90\n" in ptx and "mma.sync" in ptx
        assemble(ptx, "sm_90")


def test_from_driver_550_it_does_not():
    body = """
        from pyptx.kernels.support.hardware import capability
        print(capability(px.Device()))
    """
    assert [on_hopper(version, body) for version in (12030, 12040)] == ["89\n", "90\n"]


def test_extern_explains_nvrtc_at_its_line():
    body = """
        f = px.extern("f", 'extern "C" __device__ void f() {}')
        with pytest.raises(px.CompileError, match=r"(?s)has CUDA 12.2.*lambda.*cu12<12.3"):
            px.kernel(lambda: f())[1, 1]()
    """
    on_hopper(12020, body)
