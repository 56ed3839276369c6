"""Every instruction gets a target and a PTX version that the assembler accepts for it."""

import inspect
import re

import pytest
from support import assemble

import pyptx as px
from pyptx import cuda, tile
from pyptx.abi import architectures, target
from pyptx.abi.machine import Machine
from pyptx.driver import tools
from pyptx.nvptx import instructions
from pyptx.runtime.devices.platform import Platform

pytestmark = pytest.mark.skipif(not tools.find("ptxas"), reason="needs ptxas")
MATRIX = px.Array[px.f32, 2]
HALVES, FP8 = (px.f16, px.bf16), (px.f8e4m3, px.f8e5m2)


def packed_halves(a):
    for dtype in HALVES:
        x = cuda.pack(dtype, a[0, 0], a[0, 1])
        a[0, 0] = sum(abs(-x + x * x - x.fma(x, x)).unpack())


def packed_fp8(a):
    for dtype in FP8:
        a[0, 0] = px.f32(cuda.pack(dtype, a[0, 0], a[0, 1], 1, 2).bits)


def unpacked_fp8(a):
    for dtype in FP8:
        a[0, 0] = sum(cuda.Packed(dtype, px.u32(a[0, 0])).unpack())


def basics(a):
    cuda.start_next_launch()
    cuda.prefetch(a, (0, 0))
    cuda.prefetch(a, (1, 0), 64)
    cuda.wait_for_last_launch()
    a[0, 1] = cuda.load_once(a.view(px.u32), (0, 0))[3]
    cuda.named_barrier(1, 64)
    cuda.named_barrier(2, 64, wait=False)
    a[0, 0] = cuda.approx_exp2(cuda.approx_reciprocal(a[0, 1])) + cuda.warpgroup_id()
    cuda.ldmatrix(tile.shared((16, 16), px.f16).T, "a")


def copies(a):
    target = px.shared(4, px.f32)
    cuda.cp_async(target, 0, a, (0, 0), 4)
    cuda.cp_async(target, 0, a, (0, 0), 1, count=int(a[0, 0]))
    cuda.cp_async_commit()
    cuda.cp_async_wait()


def factors(dtype, rows):
    sums = tile.zeros((rows, 16), rows // 16, px.i32 if dtype == px.i8 else px.f32)
    return sums, tile.shared((rows, 32), dtype), tile.shared((16, 32), dtype).T


def multiply(a, dtypes):
    for dtype in dtypes:
        sums, left, right = factors(dtype, 16)
        cuda.mma(sums, cuda.ldmatrix(left, "a"), cuda.ldmatrix(right, "b"))
        a[0, 0] += sums.values[0]


def products(a):
    multiply(a, (*HALVES, px.i8))


def fp8_products(a):
    multiply(a, FP8)


def bulk_copies(a):
    box, barrier = tile.shared((8, 32), px.f32), cuda.mbarriers(1)[0]
    assert isinstance(barrier, cuda.Mbarrier)
    if cuda.elect_one():
        barrier.arrive(box.nbytes)
        barrier.arrive(rank=1)
        cuda.tma_load(box, a, (0, 0), barrier)
        cuda.tma_load(box, a, (0, 0), barrier, multicast=3)
    barrier.wait(0, scope="cluster")
    cuda.stmatrix(tile.shared((16, 16), px.f16), tile.zeros((16, 16)))
    cuda.fence_async()
    cuda.tma_store(a, (0, 0), box)
    cuda.tma_load(row := px.shared(8, px.f32), a, (0, 0), barrier)
    cuda.tma_add(a, (0, 0), row)
    cuda.tma_store_wait()


def warpgroup_products(a):
    cuda.set_max_registers(64)
    for dtype in (*HALVES, *FP8, px.i8):
        sums, left, right = factors(dtype, 64)
        cuda.wgmma(sums, left, right)
        cuda.wgmma_wait(sums)
        a[0, 0] += sums.values[0]


USES = {  # the first and the last compute capability of each
    packed_halves: (75, 999),
    packed_fp8: (75, 999),
    unpacked_fp8: (75, 999),
    basics: (75, 999),
    copies: (80, 999),
    products: (80, 999),
    fp8_products: (89, 999),
    bulk_copies: (90, 999),
    warpgroup_products: (90, 90),
}


def test_every_word_is_used():
    used = re.findall(r"cuda\.(\w+)", "".join(map(inspect.getsource, [multiply, *USES])))
    assert set(used) == set(cuda.__all__)


def ptx_for(kernel, arch, *args, driver=None, cluster=1):
    """It is written as for that driver, or else in the oldest PTX, whatever GPU is here."""
    platform = Platform(target.cuda(arch), Machine(driver_version=driver))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyptx.runtime.launch.kernel._device_with", lambda arch: None)
        patch.setattr("pyptx.runtime.launch.kernel.platform_for", lambda arch: platform)
        return kernel.compile(*args, arch=arch, cluster=cluster).ptx


@pytest.mark.parametrize("number", architectures.ARCHITECTURES)
@pytest.mark.parametrize("use", USES, ids=lambda use: use.__name__)
def test_every_word_assembles_in_the_oldest_ptx(use, number):
    (first, last), arch = USES[use], f"sm_{number}"
    kernel, cluster = px.kernel(use, max_threads=128, min_blocks=1), 2 if number >= 90 else 1
    if first <= number <= last:
        assemble(ptx_for(kernel, arch, MATRIX, cluster=cluster), arch)
    else:
        with pytest.raises(px.CompileError, match="needs sm_"):
            ptx_for(kernel, arch, MATRIX, cluster=cluster)


@pytest.mark.parametrize(
    ("use", "arch", "too_old", "enough", "driver"),
    [(packed_fp8, "sm_89", 12000, 12010, 530), (fp8_products, "sm_90", 12020, 12040, 550)],
)
def test_a_driver_that_is_too_old(use, arch, too_old, enough, driver):
    with pytest.raises(px.CompileError, match=r"e4m3\S*` needs PTX 8\.[14]") as caught:
        ptx_for(px.kernel(use), arch, MATRIX, driver=too_old)
    assert caught.value.file == __file__ and f"to {driver} or later" in caught.value.hint
    assemble(ptx_for(px.kernel(use), arch, MATRIX, driver=enough), arch)


@px.kernel(max_threads=128, min_blocks=1)
def inline(text: px.Const):
    px.asm("{ .reg .b8 c; .reg .b16 h; .reg .b32 r; .reg .b64 d; .reg .pred p; " + text + " }")


def test_a_comment_needs_nothing():
    ptx = ptx_for(inline, "sm_90", "/* wgmma.fence */ // mma.e4m3\n", driver=12000)
    assert ".version 8.0\n.target sm_90\n" in ptx


MMA, SUMS = "mma.sync.aligned", "{r,r,r,r}"
WGMMA, BULK = "wgmma.mma_async", "cp.async.bulk.tensor"
LOAD = "shared::cluster.global.mbarrier::complete_tx::bytes"
SAMPLES = [
    (89, "cvt.rn.satfinite.e4m3x2.f32 h, r, r;"),
    (89, "cvt.rn.f16x2.e5m2x2 r, h;"),
    (90, "cvt.rn.f16x2.e5m2x2 r, h;"),
    (80, "cvt.rn.satfinite.f16x2.f32 r, r, r;"),
    (80, "cvt.rn.satfinite.bf16x2.f32 r, r, r;"),
    (80, "cvt.rna.satfinite.tf32.f32 r, r;"),
    (90, "multimem.st.relaxed.gpu.b32 [d], r;"),
    (90, "multimem.ld_reduce.relaxed.gpu.add.acc::f32.f16x2 r, [d];"),
    (90, "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [r], r, [r];"),
    (90, "red.async.relaxed.cluster.mbarrier::complete_tx::bytes.add.u32 [d], r, [d];"),
    (80, ".reg .b128 q; ld.global.b128 q, [d];"),
    (80, ".reg .b128 q; st.global.b128 [d], q;"),
    (90, ".reg .b128 q; atom.exch.b128 q, [d], q;"),
    (90, "fence.proxy.tensormap::generic.release.gpu;"),
    (90, "tensormap.replace.tile.global_address.global.b1024.b64 [d], d;"),
    *[
        (89, f"{MMA}.{shape}.row.col.{total}.{type}.{type}.{total} {operands};")
        for type in ("e4m3", "e5m2")
        for shape, total, operands in [
            ("m16n8k32", "f32", f"{SUMS}, {SUMS}, {{r,r}}, {SUMS}"),
            ("m16n8k16", "f32", f"{SUMS}, {{r,r}}, {{r}}, {SUMS}"),
            ("m16n8k32", "f16", f"{{r,r}}, {SUMS}, {{r,r}}, {{r,r}}"),
        ]
    ],
    (
        80,
        "mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        f"{SUMS}, {{r,r}}, {{r,r}}, {SUMS}, r, 0;",
    ),
    (90, "wgmma.fence.sync.aligned;"),
    (90, f"{WGMMA}.sync.aligned.m64n8k32.s32.s8.u8 {SUMS}, d, d, p;"),
    (90, f"{WGMMA}.sp.sync.aligned.m64n8k32.f32.f16.f16 {SUMS}, d, d, r, 0, p, 1, 1, 0, 0;"),
    *[(100, f"ld.global.v8.{type} {{r,r,r,r,r,r,r,r}}, [d];") for type in ("f32", "b32")],
    *[(120, f"st.global.v8.{type} [d], {{r,r,r,r,r,r,r,r}};") for type in ("f32", "b32")],
    *[(n, "setmaxnreg.dec.sync.aligned.u32 40;") for n in (90, 100, 120)],
    *[(n, "tcgen05.mma.cta_group::1.kind::f16 [r], d, d, r, p;") for n in (100, 103, 110)],
    *[
        (100, f"tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.{x} [r], d, d, r, [r], [r], p;")
        for x in ("scale_vec::4X", "block16", "block32")
    ],
    (103, ".reg .b32 s, t; tcgen05.ld.red.sync.aligned.32x32b.x2.min.u32 {s,t}, r, [r];"),
    (100, f"{BULK}.1d.{LOAD}.cta_group::2 [r], [d, {{r}}], [r];"),
    (100, f"{BULK}.2d.{LOAD}.tile::gather4 [r], [d, {{r,r,r,r,r}}], [r];"),
    (100, f"{BULK}.3d.{LOAD}.im2col::w [r], [d, {{r,r,r}}], [r], {{h,h}};"),
    (100, f"{BULK}.2d.global.shared::cta.tile::scatter4.bulk_group [d, {{r,r,r,r,r}}], [r];"),
    *[
        (n, f"{MMA}.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32 {SUMS},{SUMS},{{r,r}},{SUMS};")
        for n in (120, 121)
    ],
    (100, "redux.sync.min.f32 r, r, -1;"),
    (
        120,
        "clusterlaunchcontrol.try_cancel.async.mbarrier::complete_tx::bytes"
        ".multicast::cluster::all.b128 [d], [d];",
    ),
    (120, "cvt.rn.satfinite.e2m1x2.f32 c, r, r;"),
    *[(100, f"cvt.rn.satfinite.{type}.f32 h, r, r;") for type in ("e2m3x2", "e3m2x2")],
    (100, "cvt.rz.satfinite.ue8m0x2.f32 h, r, r;"),
    (100, "cvt.rs.f16x2.f32 r, r, r, r;"),
    (120, "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {r,r}, [r];"),
    (120, "ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {r}, [r];"),
    (120, "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [r], {r};"),
    (100, "multimem.st.relaxed.gpu.e4m3x4 [d], r;"),
    (100, "multimem.ld_reduce.relaxed.gpu.add.acc::f16.e5m2x4 r, [d];"),
]


def test_every_need_has_a_sample():
    samples = [set(re.split(r"[.:\s]+", text)) for _, text in SAMPLES]
    for words in (x for need in instructions.NEEDS for x in need.opcodes.split(",")):
        assert any(sample.issuperset(words.split()) for sample in samples), words


@pytest.mark.parametrize(("number", "text"), SAMPLES, ids=range(len(SAMPLES)))
def test_inline_ptx_gets_what_it_needs_and_no_more(number, text):
    """More would shut out drivers, and later GPUs, that could run it."""
    arch = f"sm_{number}"
    ptx = ptx_for(inline, arch, text)
    assemble(ptx, arch)
    if f".target {arch}a" in ptx:
        with pytest.raises(AssertionError, match=r"not supported on|requires \.target"):
            assemble(ptx.replace(f".target {arch}a", f".target {arch}"), arch)
    version = int(re.search(r"\.version (\S+)", ptx)[1].replace(".", ""))
    if version > architectures.ptx_version(arch, None):
        older = re.sub(r"\.version \S+", f".version {(version - 1) / 10}", ptx)
        with pytest.raises(AssertionError, match=f"version {version / 10}"):
            assemble(older, arch)
