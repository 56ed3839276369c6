// Enough of CUDA for a C++ compiler to run kernels on the host. Each thread of a block is a fiber.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local
using std::max;
using std::min;

struct float2 { float x, y; };
struct float3 { float x, y, z; };
struct float4 { float x, y, z, w; };
struct uchar4 { unsigned char x, y, z, w; };
#define make_float2(...) float2{__VA_ARGS__}
#define make_float3(...) float3{__VA_ARGS__}
#define make_float4(...) float4{__VA_ARGS__}
#define __popc __builtin_popcount
#define __expf expf
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
static float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
template <class T, class U> T atomicAdd(T *p, U x) { return (*p += x) - x; }
template <class T> T atomicCAS(T *p, T old, T x) { return *p == old ? (*p = x, old) : *p; }

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
static const int warpSize = 32;
thread_local float window[512];
static ucontext_t scheduler, fibers[256];
static bool is_running[256];
static unsigned me;
static std::function<void()> body;

// All threads of these kernels reach the same calls, so one turn each is a barrier.
static void __syncthreads() { swapcontext(&fibers[me], &scheduler); }

template <class T> T __shfl_sync(unsigned, T value, int lane) {
    static T board[256];
    board[me] = value;
    __syncthreads();
    value = board[me / 32 * 32 + lane];
    __syncthreads();
    return value;
}
template <class T> T __shfl_xor_sync(unsigned, T x, int bits) { return __shfl_sync(0, x, me % 32 ^ bits); }

static unsigned __ballot_sync(unsigned, bool vote) {
    unsigned votes = unsigned(vote) << me % 32;
    for (int bits = 16; bits; bits /= 2) votes |= __shfl_xor_sync(0, votes, bits);
    return votes;
}

static void run_block() {
    static std::vector<char> stacks(256 << 16);
    unsigned count = blockDim.x * blockDim.y;
    for (me = 0; me < count; me++) {
        getcontext(&fibers[me]);
        fibers[me].uc_stack = {&stacks[me << 16], 0, 1 << 16};
        fibers[me].uc_link = &scheduler;
        makecontext(&fibers[me], [] { body(), is_running[me] = false; }, 0);
        is_running[me] = true;
    }
    while (std::count(is_running, is_running + count, true))
        for (me = 0; me < count; me++) {
            threadIdx = {me % blockDim.x, me / blockDim.x, 0};
            if (is_running[me]) swapcontext(&scheduler, &fibers[me]);
        }
}

template <class... Args> void launch(void (*kernel)(Args...), unsigned *shape, char **args) {
    gridDim = {shape[0], shape[1], 1}, blockDim = {shape[2], shape[3], 1};
    body = [=] {
        char **next = args;
        std::apply(kernel, std::tuple<Args...>{(Args)(long)*next++...});
    };
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
}
