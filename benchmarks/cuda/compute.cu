// Kernels that compute more than they load. They are launched as those in arrays.cu are.

#define SOFTENING 0.01f
#define SQUARE(x) ((x) * (x))

__device__ __forceinline__ int place() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ float3 operator-(float3 a, float3 b) { return make_float3(a.x - b.x, a.y - b.y, a.z - b.z); }
__device__ float dot(const float3 &a, const float3 &b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

extern "C" __global__ void gravity(const float4 *bodies, float4 *out, int n) {
    __shared__ float4 others[256];
    float4 me = others[threadIdx.x] = bodies[place()];
    float3 pull = {0, 0, 0};
    __syncthreads();
    for (int j = 0; j < 256; j++) {
        float3 d = make_float3(others[j].x, others[j].y, others[j].z) - make_float3(me.x, me.y, me.z);
        float inverse = rsqrtf(dot(d, d) + SOFTENING), scale = others[j].w * SQUARE(inverse) * inverse;
        pull.x += d.x * scale;
        pull.y += d.y * scale;
        pull.z += d.z * scale;
    }
    out[place()] = make_float4(pull.x, pull.y, pull.z, 0);
}

struct Complex {
    float real, imag;
    __device__ Complex(float real, float imag) : real(real), imag(imag) {}
    __device__ float norm() const { return real * real + imag * imag; }
    __device__ Complex operator*(const Complex &z) const {
        return Complex(real * z.real - imag * z.imag, real * z.imag + imag * z.real);
    }
    __device__ void shift(float by) { real += by; }
};

extern "C" __global__ void julia(float *out, int side) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    Complex z((float)column / side - 0.5f, (float)row / side - 0.5f);
    int steps;
    for (steps = 0; steps < 40; steps++) {
        z = z * z;
        z.shift(-0.4f);
        if (z.norm() > 4) break;
    }
    out[row * side + column] = steps + z.norm();
}

__device__ float normal_cdf(float x) { return 0.5f * erfcf(-x * 0.70710678f); }

__device__ void price(float spot, float strike, float years, float *call, float *put) {
    const float rate = 0.02f, volatility = 0.3f, spread = volatility * sqrtf(years);
    float d = (logf(spot / strike) + (rate + 0.5f * SQUARE(volatility)) * years) / spread;
    *call = spot * normal_cdf(d) - strike * expf(-rate * years) * normal_cdf(d - spread);
    *put = *call - spot + strike * expf(-rate * years);
}

extern "C" __global__ void options(const float *x, const float *y, float2 *out, int n) {
    float call, put;
    price(20 + fabsf(x[place()]), 20 + y[place()], 1.5f, &call, &put);
    out[place()] = make_float2(call, put);
}

struct Generator {
    unsigned long long state;
    unsigned draws;  // how many numbers it has given
};

__device__ unsigned draw(Generator *g) {
    g->state = g->state * 6364136223846793005ull + 1442695040888963407ull;
    g->draws++;
    unsigned mixed = ((g->state >> 18) ^ g->state) >> 27, turn = g->state >> 59;
    return mixed >> turn | mixed << (-turn & 31);
}

extern "C" __global__ void darts(unsigned *out, int n) {
    Generator g = {place() * 2654435761u};
    unsigned hits = 0;
    while (g.draws < 64) {
        long long x = (int)draw(&g) >> 8;
        long long y = (int)draw(&g) >> 8;
        hits += x * x + y * y < 1ll << 46;
    }
    out[place()] = hits;
}

extern "C" __global__ void checksum(const unsigned *x, unsigned *out, int n) {
    unsigned crc = ~0u;
    const unsigned char *bytes = (const unsigned char *)&x[place()];
    for (int i = 0; i < sizeof(unsigned); i++) {
        crc ^= *bytes++;
        for (int bit = 8; bit--;) crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
    }
    out[place()] = ~crc;
}

extern "C" __global__ void collatz(int *out, int n) {
    unsigned long long value = place() % 1000 + 1;
    int steps = 0;
    for (; value != 1; ++steps) {
        if (value % 2) {
            value = 3 * value + 1;
            continue;
        }
        value /= 2;
    }
    out[place()] = steps;
}

enum Operation { ADD, HALVE, NEGATE = 4, CLEAR };

extern "C" __global__ void interpret(const unsigned *programs, int *out, int n) {
    int value = -7;
    for (unsigned code = programs[place()]; code; code >>= 3) {
        switch (code & 7) {
        case ADD:
            value += 100;  // and then halve it too
        case HALVE:
            value /= 2;
            break;
        case NEGATE:
        case CLEAR:
            if (value % 5 == -2) break;
            value = -value;
            break;
        default:
            value %= 17;
        }
    }
    out[place()] = value;
}

extern "C" __global__ void grey(const uchar4 *pixels, unsigned char *out, int n) {
    uchar4 p = pixels[place()];
    short contrast = (p.x - p.y) * 300;
    out[place()] = (77 * p.x + 150 * p.y + 29 * p.z >> 8) + contrast / 1024;
}

extern "C" __global__ void nearest(const float2 *points, int *out, int n) {
    const float centres[4][2] = {{1, 1}, {-1, 1}, {1, -1}, {-0.5f}};
    float2 p = points[place()];
    float least = 1e30f;
    int best = -1;
    for (int c = 0; c < 4; c++) {
        float distance = SQUARE(p.x - centres[c][0]) + SQUARE(p.y - centres[c][1]);
        if (distance < least) least = distance, best = c;
    }
    out[place()] = best;
}

extern "C" __global__ void rotate(const float *angles, double *out, int n) {
    float sine, cosine;
    sincosf(angles[place()], &sine, &cosine);
    out[place()] = sine * 0.1 + roundf(4 * cosine) + atan2((double)sine, 2.0) + (int)(3 * sine);
}

extern "C" __global__ void largest(const float *x, int *out, int n) {
    int *slot = &out[place() / 16], seen = *slot, assumed;
    do {
        assumed = seen;
        seen = atomicCAS(slot, assumed, __float_as_int(fmaxf(x[place()], __int_as_float(assumed))));
    } while (seen != assumed);
}

__device__ int divisor(int a, int b) { return b ? divisor(b, a % b) : a; }

extern "C" __global__ void digits(const int *x, int *out, int n) {
    int rest = x[place()], found[10], count = 0, total = 0;
    while (rest && (found[count++] = rest % 10, true)) rest /= 10;
    while (count > 0) total = total * 3 + found[--count];
    out[place()] = total + divisor(x[place()], 360) + (threadIdx.x - 5 < 3);
}
