import struct

import pytest
from support import assemble, run_python

import pyptx as px
from pyptx import driver
from pyptx.driver import direct

FAULTY = """
    import pyptx as px
    @px.kernel
    def wild(a, i):
        a[i] = 1
    wild[1, 1](px.zeros(1), 1 << 30)
    px.synchronize()
"""


@pytest.mark.gpu
def test_the_driver_package_works_alone():
    gpu = driver.get_context(0)
    with driver.Linker(gpu) as linker:
        linker.add(
            driver.compile_cuda(
                'extern "C" __global__ void k(char* a, char c) { a[1] = c; }',
                f"sm_{gpu.capability}",
                options=["-rdc=true"],
            ).cubin
        )
        function = driver.Module(gpu, linker.complete()).function("k")
    memory = gpu.pool.allocate(4, stream := driver.Stream(gpu))
    memory.upload(b"abcd")
    function.launch((1, 1, 1), (1, 1, 1), struct.pack("Qc", memory.address, b"X"), stream)
    assert (memory.download(2, offset=1), function.parameters()) == (b"Xc", [(0, 8), (8, 1)])
    assert gpu.attribute("warp_size") == 32 and gpu.name and driver.version() >= 12000
    for mistake in (
        lambda: memory.upload(b"abc", 2),
        lambda: memory.download(5),
        lambda: gpu.attribute("colour"),
    ):
        with pytest.raises(px.Error):
            mistake()


@pytest.mark.gpu
def test_a_fatal_fault_says_what_to_do(gpu, tmp_path):
    result = run_python("main.py", source=FAULTY, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "context is lost" in result.stderr and "PYPTX_LINEINFO=1" in result.stderr


def test_line_information_reaches_the_ptx(tmp_path):
    source = """
        import math, pyptx as px
        def fact(n):
            return 1 if n < 2 else n * fact(n - 1)
        @px.kernel(fastmath=True)
        def run(a):
            for i in px.unroll(range(len(a)), by=2):
                a[i] = math.exp(a[i]) + fact(i)
        print(run.compile(px.Array[px.f32, 1], arch="sm_80").ptx)
    """
    ptx = run_python("main.py", source=source, cwd=tmp_path, PYPTX_LINEINFO="1").stdout
    assert ".loc\t1 8 " in ptx and 'main.py"' in ptx
    assemble(ptx, "sm_80")


def test_without_a_driver():
    result = run_python(
        "-c", "import pyptx as px; px.Stream('cuda')", check=False, CUDA_VISIBLE_DEVICES=""
    )
    assert "DriverError" in result.stderr and "hint:" in result.stderr


def test_constants_agree_with_the_bindings():
    bindings = pytest.importorskip("cuda.bindings.driver")
    kinds = "CUdevice_attribute CUfunction_attribute CUmemPool_attribute CUpointer_attribute"
    members = {
        m: x for kind in kinds.split() for m, x in getattr(bindings, kind).__members__.items()
    }
    assert {name: members[name] for name in direct.CONSTANTS} == direct.CONSTANTS


@pytest.mark.gpu
def test_a_warm_start_imports_no_heavy_package(gpu, tmp_path):
    source = """
        import sys, pyptx as px
        px.kernel(lambda a: a.fill(1)).over(1)(a := px.asarray([0]))
        print(a[0], "cuda.bindings.driver" in sys.modules or "llvmlite.binding" in sys.modules)
    """
    assert [run_python("main.py", source=source, cwd=tmp_path).stdout for _ in range(2)][
        1
    ] == "1 False\n"
