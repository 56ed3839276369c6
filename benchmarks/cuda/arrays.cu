// Kernels over vectors and matrices. A launch has one thread for each of `n` elements, in blocks of
// 256; or, for a kernel that takes `side`, one for each element of a square, in blocks of 16 by 16.

#define BLOCK 256
#define TILE 16             // the edge of a block
#define PADDED (TILE + 1)   // so that a column falls in different banks
#define RADIUS 3
#define AT(row, column) ((row) * side + (column))

// Binomial weights.
__constant__ float WEIGHTS[2 * RADIUS + 1] = {0.015625f, 0.09375f, 0.234375f, 0.3125f, 0.234375f, 0.09375f, 0.015625f};

extern "C" __global__ void saxpy(const float *x, const float *y, float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2.5f * x[i] + y[i];
}

// Four elements for each access.
extern "C" __global__ void relu4(const float *x, float *out, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n / 4; i += gridDim.x * blockDim.x) {
        float4 v = reinterpret_cast<const float4 *>(x)[i];
        v.x = fmaxf(v.x, 0.0f);
        v.y = fmaxf(v.y, 0.0f);
        ((float4 *)out)[i] = make_float4(v.x, v.y, fmaxf(v.z, 0.0f), fmaxf(v.w, 0.0f));
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK) gemm(const float *a, const float *b, float *out, int side) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
    float total = 0;  // this thread's element

    for (int start = 0; start < side; start += TILE) {
        left[ty][tx] = a[AT(row, start + tx)];
        right[ty][tx] = b[AT(start + ty, column)];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < TILE; ++k) total += left[ty][k] * right[k][tx];
        __syncthreads();  /* before the tiles are overwritten */
    }
    out[AT(row, column)] = total;
}

extern "C" __global__ void transpose(const float *x, float *out, int side) {
    __shared__ float tile[TILE][PADDED];
    x += blockIdx.y * TILE * side + blockIdx.x * TILE;
    float *corner = &out[blockIdx.x * TILE * side + blockIdx.y * TILE];
    tile[threadIdx.y][threadIdx.x] = x[threadIdx.y * side + threadIdx.x];
    __syncthreads();
    corner[threadIdx.y * side + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

extern "C" __global__ void blur(const float *x, float *out, int n) {
    extern __shared__ float window[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float *mine = window + RADIUS + threadIdx.x;
    *mine = x[i];
    if (threadIdx.x < RADIUS) {
        mine[-RADIUS] = i >= RADIUS ? x[i - RADIUS] : 0;
        mine[BLOCK] = i + BLOCK < n ? x[i + BLOCK] : 0;
    }
    __syncthreads();
    float total = 0;
    for (int k = -RADIUS; k <= RADIUS; k++) total += WEIGHTS[k + RADIUS] * mine[k];
    out[i] = total;
}

extern "C" __global__ void jacobi(const double *x, double *out, int side) {
    int column = threadIdx.x + blockDim.x * blockIdx.x, row = threadIdx.y + blockDim.y * blockIdx.y;
    if (row == 0 || column == 0 || row == side - 1 || column == side - 1) return;
    const double *p = x + AT(row, column);
    out[AT(row, column)] = 0.25 * (p[-1] + p[1] + *(p - side) + *(p + side));
}

extern "C" __global__ void tree_sum(const float *x, float *out, int n) {
    __shared__ float partial[BLOCK];
    unsigned t = threadIdx.x;
    partial[t] = x[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (unsigned step = blockDim.x / 2; step > 0; step >>= 1) {
        if (t < step) partial[t] += partial[t + step];
        __syncthreads();
    }
    if (!t) out[blockIdx.x] = partial[0];
}

template <typename T>
__device__ T warp_sum(T value) {
    for (int distance = warpSize / 2; distance; distance /= 2)
        value += __shfl_xor_sync(0xffffffff, value, distance);
    return value;
}

// Each warp takes a row of 32.
extern "C" __global__ void softmax(const float *x, float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float most = x[i];
    for (int distance = 16; distance > 0; distance >>= 1)
        most = max(most, __shfl_xor_sync(~0u, most, distance));
    float weight = __expf(x[i] - most);
    out[i] = weight / warp_sum(weight);
}

extern "C" __global__ void count_positive(const int *x, int *out, int n) {
    int total = warp_sum(int(x[blockIdx.x * blockDim.x + threadIdx.x] > 0));
    if (threadIdx.x % 32 == 0) atomicAdd(out + blockIdx.x % 64, total);
}

extern "C" __global__ void scan(const int *x, int *out, int n) {
    __shared__ int buffers[2][BLOCK];
    int *from = buffers[0], *to = buffers[1], t = threadIdx.x;
    from[t] = x[blockIdx.x * BLOCK + t];
    for (int distance = 1; distance < BLOCK; distance *= 2) {
        __syncthreads();
        to[t] = from[t] + (t >= distance ? from[t - distance] : 0);
        int *old = from;
        from = to, to = old;
    }
    out[blockIdx.x * BLOCK + t] = from[t];
}

extern "C" __global__ void histogram(const unsigned char *x, unsigned *out, int n) {
    __shared__ unsigned bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    while (i < n) {
        atomicAdd(&bins[x[i]], 1);
        i += blockDim.x * gridDim.x;
    }
    __syncthreads();
    atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

__device__ inline void order(float &low, float &high, bool ascending) {
    if ((low > high) == ascending) {
        float old = low;
        low = high;
        high = old;
    }
}

extern "C" __global__ void bitonic_sort(const float *x, float *out, int n) {
    __shared__ float keys[BLOCK];
    const unsigned t = threadIdx.x;
    keys[t] = x[blockIdx.x * BLOCK + t];
    for (unsigned size = 2; size <= BLOCK; size <<= 1)
        for (unsigned stride = size >> 1; stride; stride >>= 1) {
            __syncthreads();
            if ((t ^ stride) > t) order(keys[t], keys[t ^ stride], (t & size) == 0);
        }
    __syncthreads();
    out[blockIdx.x * BLOCK + t] = keys[t];
}

extern "C" __global__ void compact(const int *x, int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x & 31;
    unsigned kept = __ballot_sync(0xffffffffu, x[i] % 3 == -1);
    if (kept >> lane & 1) out[i - lane + __popc(kept & ((1u << lane) - 1))] = x[i];
}

extern "C" __global__ void sparse_rows(const unsigned *columns, const float *x, float *out, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n / 8) return;
    const unsigned *next = columns + 8 * row, *end = next + 1 + row % 8;
    float total = 0.0f;
    do {
        total += x[*next++ % n];
    } while (next < end);
    out[row] = total;
}

template <typename T, int STEPS>
__global__ void horner(const T *x, T *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    T total = 0, terms[STEPS];
    for (int k = 0; k < STEPS; k++) terms[k] = x[(i + k) % n] / 4;
    for (int k = STEPS - 1; k >= 0; --k) total = total / 2 + terms[k];
    out[i] = total;
}
