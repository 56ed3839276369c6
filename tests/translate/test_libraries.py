"""What CUDA's headers provide, against NumPy."""

import re

import mpmath
import numpy as np
import pytest

import pyptx as px

from .test_constructs import load

CODE = r"""
#include <cuComplex.h>
#include <torch/extension.h>
namespace cg = cooperative_groups;
using namespace nvcuda;

__global__ void groups(const int *in, int *o) {
    auto block = cg::this_thread_block();
    auto warp = cg::tiled_partition<32>(block);
    auto eight = cg::tiled_partition<8>(warp);
    cg::thread_group whole = block, four = cg::tiled_partition(block, 4);
    int t = cg::this_grid().thread_rank(), x = __ldcs(in + t);
    o += 8 * t;
    __stcs(o, 100 * warp.meta_group_size() + 10 * warp.meta_group_rank() + eight.meta_group_rank());
    o[1] = cg::reduce(warp, x, cg::plus<int>());
    o[2] = cg::reduce(eight, x, cg::greater<int>());
    o[3] = cg::exclusive_scan(eight, x);
    o[4] = eight.shfl(x, 3);
    o[5] = eight.ballot(x & 1);
    whole.sync();
    o[6] = whole.size() + 1000 * four.thread_rank();
}

__global__ void collectives(const int *in, int *o) {
    typedef cub::BlockReduce<int, 64> Reduce;
    typedef cub::BlockScan<int, 64> Scan;
    __shared__ Reduce::TempStorage first, second;
    __shared__ Scan::TempStorage third;
    __shared__ cuda::barrier<cuda::thread_scope_block> gate;
    __shared__ int copy[64];
    int t = threadIdx.x, items[2] = {in[t], 1};
    if (t == 0) init(&gate, 64);
    __syncthreads();
    cuda::memcpy_async(cg::this_thread_block(), copy, in, sizeof(copy), gate);
    gate.arrive_and_wait();
    int sum = Reduce(first).Sum(in[t]), most = Reduce(second).Reduce(in[t], cub::Max(), 40);
    Scan(third).InclusiveSum(items, items);
    if (t == 0) o[128] = sum, o[129] = most;
    o[t] = items[1];
    o[64 + t] = copy[63 - t];
    cuda::atomic_ref<int, cuda::thread_scope_device>(o[130]).fetch_add(2);
}

__global__ void ranks(const int *in, int *o) {
    typedef cub::KeyValuePair<int, int> Item;
    __shared__ cub::BlockReduce<Item, 32>::TempStorage first;
    __shared__ cub::BlockScan<int, 32>::TempStorage second;
    int t = threadIdx.x, items[2] = {in[t], 1}, total;
    Item best = cub::BlockReduce<Item, 32>(first).Reduce(Item(t, in[t]), cub::ArgMax());
    cub::BlockScan<int, 32>(second).ExclusiveSum(items, items, total);
    o[t] = items[1] + 1000 * total;
    o[32 + t] = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), in[t]).size();
    if (t == 0) o[64] = best.key;
    ((cuda::atomic<int> *)o)[65].fetch_add(1);
}

__global__ void rarities(double *a, cuComplex *c) {
    a[threadIdx.x] = erfinv(a[threadIdx.x]);
    if (threadIdx.x) return;
    float *z = (float *)c;
    c[0] = cuCdivf(cuCmulf(c[0], make_cuComplex(0, 1)), cuConjf(c[1]));
    __half_raw raw = half(z[2]);
    raw.x += 1 << 10;
    z[2] = half(raw), z[3] = erfinvf(-0.75f);
}

__global__ void carved(double *o) {
    extern __shared__ double wide[];
    double *end = wide + 1;
    *wide = *o, *(short *)end = 2;
    *o = *wide + *(short *)&wide[1];
    printf("%p\n", o + 1);
}

template <class H, class Pair> __global__ void pairs(const H *in, H *out) {
    const Pair a = ((const Pair *)in)[threadIdx.x], b = __shfl_xor_sync(~0u, a, 1);
    Pair *o = (Pair *)out + 3 * threadIdx.x;
    o[0] = a * b + a;
    o[1] = __hmax2(a, __lowhigh2highlow(b));
    o[2] = {a.x * H(0.1f), H(__low2float(a) / 3 + __high2float(a))};
}
template __global__ void pairs<half, half2>(const half *, half *);
template __global__ void pairs<nv_bfloat16, nv_bfloat162>(const nv_bfloat16 *, nv_bfloat16 *);

__global__ void numbers(float x, unsigned a, unsigned b, double *o) {
    int exponent;
    const double found[] = {
        -INFINITY, std::numeric_limits<float>::lowest(), std::numeric_limits<short>::min(),
        exp10f(x), sinpif(x), normcdff(x), (double)lroundf(x), frexpf(x, &exponent), std::pow(x, 3),
        (double)__byte_perm(a, b, 0x7025), (double)__dp4a((int)a, (int)b, 1),
        (double)__vsubss4(a, b), (double)__funnelshift_l(a, b, 4), float(__nv_fp8_e4m3(x * 1000)),
        (float)__float2half_rz(x * 1639), (float)__float2half_rd(x * -1638.8f),
    };
    for (double each : found) *o++ = each;
}

template <int M, int N, class T, class Sum>
__global__ void product(const T *a, const T *b, Sum *c) {
    wmma::fragment<wmma::matrix_a, M, N, 16, T, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, M, N, 16, T, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, M, N, 16, Sum> sums;
    wmma::fill_fragment(sums, 1);
    for (int k = 0; k < 32; k += 16) {
        wmma::load_matrix_sync(left, a + k, 32);
        wmma::load_matrix_sync(right, b + k, 32);
        wmma::mma_sync(sums, left, right, sums);
    }
    for (int i = 0; i < sums.num_elements; i++) sums.x[i] *= 2;
    wmma::store_matrix_sync(c, sums, N, wmma::mem_row_major);
}
template __global__ void product<16, 16>(const half *, const half *, float *);
template __global__ void product<32, 8>(const half *, const half *, half *);
template __global__ void product<8, 32>(const signed char *, const signed char *, int *);

__global__ void zoom(cudaTextureObject_t source, cudaSurfaceObject_t target) {
    float texel = tex2D<float>(source, threadIdx.x / 2 + 0.5f, threadIdx.y / 2 + 0.5f);
    surf2Dwrite(make_float2(texel, -texel), target, 8 * threadIdx.x, threadIdx.y);
}

template <class T> __device__ T last(const torch::TensorAccessor<T, 1> &row) { return row[row.size(0) - 1]; }
template <class scalar_t> __global__ void rows(
    const torch::PackedTensorAccessor32<scalar_t, 3, torch::RestrictPtrTraits> in,
    torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> out) {
    auto plane = in[blockIdx.x];
    at::acc_type<scalar_t, true> sum = 0;
    for (int i = 0; i < plane.size(1); i++) sum += plane[threadIdx.x][i];
    out[blockIdx.x][threadIdx.x] += sum * last(in[blockIdx.x][threadIdx.x]);
    gpuAtomicAdd(&out[blockIdx.x][3], 1);
}

#define TRIPLE(out, in) asm("mul.lo.s32 %0, %1, %2;" : "=r"(out) : "r"(in), "n"(3))
__global__ void assembly(int *o) {
    __shared__ int cells[32];
    int lane, sum = 5;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    TRIPLE(cells[lane], lane);
    __syncthreads();
    unsigned address = __cvta_generic_to_shared(&cells[31 - lane]);
    asm volatile("ld.shared.s32 %1, [%2]; add.s32 %0, %0, %1;"
                 : "+r"(sum), "=r"(o[lane]) : "r"(address) : "memory");
    o[32 + lane] = sum;
}
"""  # noqa: E501


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    found = load(tmp_path_factory.mktemp("libraries"), CODE)
    assert not found["refusals"]
    return found


def test_cooperative_groups(device, module):
    t, x = np.arange(128), np.random.default_rng(0).integers(99, size=128, dtype=np.int32)
    module["groups"][2, 64](x, out := np.zeros(128 * 8, np.int32))
    eights = x.reshape(-1, 8)
    wanted = [
        200 + 10 * (t % 64 // 32) + t % 32 // 8,
        x.reshape(-1, 32).sum(1).repeat(32),
        eights.max(1).repeat(8),
        (eights.cumsum(1) - eights).ravel(),
        eights[:, 3].repeat(8),
        (eights % 2 @ 2 ** np.arange(8)).repeat(8),
        64 + 1000 * (t % 4),
    ]
    np.testing.assert_array_equal(out.reshape(-1, 8).T[:7], wanted)


@pytest.mark.not_on_webgpu("64-bit atomics")
def test_cub_and_barriers(device, module):
    x = np.random.default_rng(1).permutation(64).astype(np.int32)
    module["collectives"][1, 64](x, out := np.zeros(131, np.int32))
    assert out.tolist() == [*(x + 1).cumsum(), *x[::-1], x.sum(), x[:40].max(), 128]


def test_pairs_of_keys_totals_and_partitions(cpu, module):
    x = np.random.default_rng(1).integers(5, size=32, dtype=np.int32)
    module["ranks"][1, 32](x, out := np.zeros(66, np.int32))
    sums = (x + 1).cumsum()
    assert out.tolist() == [*sums - 1 + 1000 * sums[-1], *np.bincount(x)[x], x.argmax(), 32]


def test_inverse_erf_complex_numbers_and_raw_halves(cpu, module):
    given = [0, 1e-300, 0.3, -0.49, 0.5, 0.9, -0.9999, 1 - 2**-53, 1, -1]
    z = px.asarray(np.float32([1, 2, 3, 4]))
    module["rarities"][1, 11](a := np.array([*given, 2]), z.view(module["float2"]))
    with mpmath.workdps(40):
        np.testing.assert_allclose(a, [*(float(mpmath.erfinv(x)) for x in given), np.nan], 1e-15)
    quotient = (1 + 2j) * 1j / (3 - 4j)
    np.testing.assert_allclose(z.numpy(), [quotient.real, quotient.imag, 6, -0.81341985], 1e-6)


def test_numbers_in_place_of_structs_get_a_hint(cpu, module):
    with pytest.raises(px.LaunchError, match=r"px\.asarray\(array\)\.view"):
        module["rarities"][1, 1](np.zeros(1), np.zeros(4, np.float32))


def test_a_cast_of_dynamic_shared_memory_reaches_its_last_bytes(cpu, module, capsys):
    checked = px.kernel(check=True, wraparound=False)(module["carved"].__wrapped__)
    checked.launch(a := np.array([0.5]), grid=1, block=1, shared=10)
    px.synchronize()
    assert (a[0], capsys.readouterr().out) == (2.5, f"{a.ctypes.data + 8:#x}\n")


@pytest.mark.not_on_webgpu("views of 16-bit floats")
@pytest.mark.parametrize(("dtype", "pair"), [(px.f16, "half2"), (px.bf16, "nv_bfloat162")])
def test_pairs_of_halves(device, module, dtype, pair):
    a = (np.random.default_rng(2).integers(-12, 12, (32, 2)) / 4).astype(dtype)
    b, wide = a[np.arange(32) ^ 1], a.astype(np.float32)
    module["pairs"][1, 32](a.ravel(), out := np.zeros(192, dtype), dtype, module[pair])
    last = np.stack(
        [a[:, 0] * np.array(0.1, dtype), (wide[:, 0] / 3 + wide[:, 1]).astype(dtype)], 1
    )
    wanted = np.stack([a * b + a, np.maximum(a, b[:, ::-1]), last], 1)
    np.testing.assert_array_equal(out.astype(float), wanted.ravel().astype(float))


@pytest.mark.webgpu_needs("f64")
def test_numbers(device, module):
    module["numbers"][1, 1](2.5, 0x80FF0102, 0x017F03FC, out := np.zeros(16))
    reals = [-np.inf, np.finfo("f").min, -32768, 10**2.5, 1, 0.99379033, 3, 0.625, 2.5**3]
    np.testing.assert_allclose(out[:9], reals, 1e-6)
    assert out[14:].tolist() == [4096, -4100]
    assert out[9:14].tolist() == [0x0102FF03, 1 - 128 - 127 + 3 - 8, 0x8080FE06, 0x17F03FC8, 448]


@pytest.mark.needs(80)
@pytest.mark.parametrize(
    ("m", "n", "dtype", "sums"),
    [(16, 16, px.f16, px.f32), (32, 8, px.f16, px.f16), (8, 32, px.i8, px.i32)],
)
def test_wmma(device, module, m, n, dtype, sums):
    rng = np.random.default_rng(3)
    a, b, c = rng.integers(-4, 5, (m, 32)), rng.integers(-4, 5, (n, 32)), np.zeros(m * n, sums)
    module["product"][1, 32](a.astype(dtype).ravel(), b.astype(dtype).ravel(), c, m, n, dtype, sums)
    np.testing.assert_array_equal(c.reshape(m, n), 2 * (a @ b.T + 1))


@pytest.mark.not_on_webgpu("textures")
def test_textures(device, module):
    image = np.arange(6, dtype=np.float32).reshape(2, 3)
    target = px.Texture(np.zeros((4, 6, 2), np.float32), channels=2)
    module["zoom"][1, (6, 4)](px.Texture(image), target)
    np.testing.assert_array_equal(
        target.numpy(), np.kron(image, np.ones((2, 2)))[..., None] * [1, -1]
    )
    with pytest.raises(px.CompileError, match="the texture has another type"):
        module["zoom"][1, (6, 4)](px.Texture(image.astype(np.uint8)), target)


def test_accessors_of_pytorch_are_arrays(device, module):
    a, out = np.arange(24, dtype=np.float32).reshape(4, 3, 2).T, np.ones((2, 4), np.float32)
    module["rows"][2, 3](a, out, px.f32)
    np.testing.assert_array_equal(out, 1 + np.c_[a.sum(2) * a[..., -1], [3, 3]])


def test_asm_keeps_its_text(module):
    ptx = module["assembly"].compile(px.Array[px.i32, 1], arch="sm_90").ptx
    for wanted in (
        r"mov\.u32 %r\d+, %laneid;",
        r"mul\.lo\.s32 %r\d+, %r\d+, 3;",
        r"cvta\.to\.shared",
    ):
        assert re.search(wanted, ptx)


@pytest.mark.gpu
def test_asm(gpu, module):
    module["assembly"][1, 32](out := np.zeros(64, np.int32))
    assert out.tolist() == [3 * (31 - i) + add for add in (0, 5) for i in range(32)]
