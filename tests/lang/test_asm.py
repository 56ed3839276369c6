import numpy as np
import pytest
from support import assemble

import pyptx as px


@px.kernel
def escapes(a, halves):
    x = a[0]
    if px.target.kind == "cuda":
        a[1] = px.asm("mad.lo.s32 $0, $1, $2, $1;", x, 6, returns=px.i32, pure=True)
        low, high = px.asm("mov.b32 {$0, $1}, $2;", x, returns=(px.u16, px.u16))
        is_big, a[2] = px.asm(
            "{ setp.gt.s32 $0, $1, 9; add.s32 $1, $1, $2; }", px.inout(x), a[1], returns=px.bool
        )
        a[3] = low + high + is_big
        px.asm("{ bra skip${:uid}; trap; skip${:uid}: st.$1 [$0], $2; }", a[4:], "s32", -5)
        halves[0] = px.asm("add.f16 $0, $1, $1;", halves[0], returns=px.f16)
        halves[1] = px.asm("mul.f32 $0, $1, $2;", px.f32(halves[1]), 0.25, returns=px.f32)
    else:
        a[1] = -1


def test_inline_ptx_assembles():
    ptx = escapes.compile(px.Array[px.i32, 1], px.Array[px.f16, 1], arch="sm_80").ptx
    assert "mad.lo.s32" in ptx
    assemble(ptx, "sm_80")


@pytest.mark.gpu
def test_inline_ptx_runs(gpu):
    x = 3 << 16 | 4
    escapes[1, 1](
        a := np.array([x, 0, 0, 0, 0], np.int32), halves := np.array([1.5, 6], np.float16)
    )
    assert (a.tolist(), halves.tolist()) == ([x, 7 * x, 8 * x, 8, -5], [3, 1.5])


def test_the_cpu_takes_the_other_branch_or_refuses(cpu):
    escapes[1, 1](a := np.zeros(5, np.int32), np.zeros(2, np.float16))
    assert a[1] == -1
    with pytest.raises(px.CompileError, match="cannot run on the CPU"):
        px.kernel(lambda: px.asm("trap;"))[1, 1]()


@pytest.mark.gpu
def test_bad_ptx_is_reported_at_its_python_line(gpu):
    @px.kernel
    def run():
        px.asm("membar.gl;")
        px.asm("frobnicate;")

    with pytest.raises(px.CompileError, match=r'px.asm\("frobnicate;"\)'):
        run[1, 1]()


@px.kernel
def child():
    pass


foreign = px.extern("f", 'extern "C" __device__ void f() {}')


@pytest.mark.parametrize(("arch", "title"), [("cpu", "the CPU"), ("webgpu", "WebGPU")])
@pytest.mark.parametrize(
    "use", [lambda: px.asm("trap;"), lambda: foreign(), lambda: child[1, 1]()], ids=range(3)
)
def test_what_only_cuda_has_is_refused_in_the_name_of_the_target(use, arch, title):
    with pytest.raises(px.CompileError, match=f"on {title}"):
        px.kernel(use).compile(arch=arch)


@pytest.mark.webgpu
def test_a_stream_on_webgpu_says_where_it_is(webgpu):
    with pytest.raises(px.Error, match="is on webgpu"):
        px.Stream().__cuda_stream__()
