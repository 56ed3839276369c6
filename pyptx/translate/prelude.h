// What nvcc would have declared. The sizes are those of 64-bit Linux.
#define __CUDACC__ 1
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __grid_constant__
#define __ANY __host__ __device__

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t, clock_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint;
typedef unsigned long uint64_t, size_t, uintptr_t, ulong;
typedef _Float16 __half, half;

#define NULL nullptr
#define CHAR_BIT 8
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define LLONG_MAX 9223372036854775807ll
#define ULLONG_MAX 18446744073709551615ull
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define CUDART_INF_F INFINITY
#define CUDART_PI_F 3.141592654f
#define M_PI 3.141592653589793
#define M_E 2.718281828459045
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#define M_LN2 0.6931471805599453

#define __VECTORS(N, T)                                                          \
    struct __align__(2 * sizeof(T)) N##2 { T x, y; };                            \
    struct N##3 { T x, y, z; };                                                  \
    struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) N##4 { T x, y, z, w; }; \
    __ANY N##2 make_##N##2(T, T);                                                \
    __ANY N##3 make_##N##3(T, T, T);                                             \
    __ANY N##4 make_##N##4(T, T, T, T);
__VECTORS(char, signed char) __VECTORS(uchar, unsigned char)
__VECTORS(short, short) __VECTORS(ushort, unsigned short)
__VECTORS(int, int) __VECTORS(uint, unsigned)
__VECTORS(longlong, long long) __VECTORS(ulonglong, unsigned long long)
__VECTORS(float, float) __VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    __ANY dim3(unsigned = 1, unsigned = 1, unsigned = 1);
};
typedef struct CUstream_st *cudaStream_t;
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
extern "C" int __cudaPushCallConfiguration(dim3, dim3, size_t = 0, cudaStream_t = 0);
extern const __device__ uint3 threadIdx, blockIdx, blockDim, gridDim;
const int warpSize = 32;

__ANY int printf(const char *, ...);
__ANY void assert(bool);

#define __REAL1(name) __ANY float name##f(float), name(float); __ANY double name(double);
#define __REAL2(name)                                       \
    __ANY float name##f(float, float), name(float, float); \
    __ANY double name(double, double);
__REAL1(sqrt) __REAL1(rsqrt) __REAL1(cbrt) __REAL1(exp) __REAL1(exp2) __REAL1(expm1) __REAL1(log)
__REAL1(log2) __REAL1(log10) __REAL1(log1p) __REAL1(sin) __REAL1(cos) __REAL1(tan) __REAL1(asin)
__REAL1(acos) __REAL1(atan) __REAL1(sinh) __REAL1(cosh) __REAL1(tanh) __REAL1(asinh) __REAL1(acosh)
__REAL1(atanh) __REAL1(erf) __REAL1(erfc) __REAL1(tgamma) __REAL1(lgamma) __REAL1(fabs)
__REAL1(floor) __REAL1(ceil) __REAL1(trunc) __REAL1(rint) __REAL1(nearbyint) __REAL1(round)
__REAL2(pow) __REAL2(atan2) __REAL2(hypot) __REAL2(fmod) __REAL2(remainder) __REAL2(copysign)
__REAL2(fmin) __REAL2(fmax) __REAL2(nextafter)
__ANY float pow(float, int), fmaf(float, float, float), fma(float, float, float), ldexpf(float, int);
__ANY double pow(double, int), fma(double, double, double), ldexp(double, int);
__ANY bool isnan(float), isnan(double), isinf(float), isinf(double), isfinite(float), isfinite(double);
__ANY void sincosf(float, float *, float *), __sincosf(float, float *, float *);
__ANY void sincos(double, double *, double *);
__ANY float __expf(float), __logf(float), __log2f(float), __sinf(float), __cosf(float), __tanf(float);
__ANY float __powf(float, float), __fdividef(float, float), fdividef(float, float);
__ANY float __saturatef(float), __fsqrt_rn(float), __frcp_rn(float), __fmaf_rn(float, float, float);

#define __ORDERED(R, A, B) __ANY R min(A, B), max(A, B);
#define __MIXED(R, A, B) __ORDERED(A, A, A) __ORDERED(B, B, B) __ORDERED(R, A, B) __ORDERED(R, B, A)
__MIXED(unsigned, int, unsigned) __MIXED(unsigned long, long, unsigned long)
__MIXED(unsigned long long, long long, unsigned long long) __MIXED(double, float, double)
__ANY unsigned umin(unsigned, unsigned), umax(unsigned, unsigned);
__ANY int abs(int);
__ANY long abs(long), labs(long);
__ANY long long abs(long long), llabs(long long);
__ANY float abs(float);
__ANY double abs(double);

__ANY int __popc(unsigned), __popcll(unsigned long long), __clz(int), __clzll(long long);
__ANY int __ffs(int), __ffsll(long long), __mulhi(int, int), __mul24(int, int);
__ANY unsigned __brev(unsigned), __umulhi(unsigned, unsigned), __umul24(unsigned, unsigned);
__ANY unsigned long long __brevll(unsigned long long), __umul64hi(unsigned long long, unsigned long long);
__ANY int __float_as_int(float), __float2int_rn(float), __float2int_rz(float);
__ANY int __float2int_rd(float), __float2int_ru(float);
__ANY unsigned __float_as_uint(float), __float2uint_rn(float), __float2uint_rz(float);
__ANY float __int_as_float(int), __uint_as_float(unsigned), __int2float_rn(int), __uint2float_rn(unsigned);
__ANY long long __double_as_longlong(double), clock64();
__ANY double __longlong_as_double(long long);
__ANY float __half2float(half);
__ANY half __float2half(float), __float2half_rn(float), __hadd(half, half), __hsub(half, half);
__ANY half __hmul(half, half), __hfma(half, half, half);
__ANY clock_t clock();
template <class T> __ANY T __ldg(const T *);

__ANY void __syncthreads(), __syncwarp(unsigned = ~0u), __nanosleep(unsigned);
__ANY void __threadfence(), __threadfence_block(), __threadfence_system();
__ANY int __syncthreads_count(int), __syncthreads_and(int), __syncthreads_or(int);
__ANY int __all_sync(unsigned, int), __any_sync(unsigned, int);
__ANY unsigned __ballot_sync(unsigned, int), __activemask();
#define __SCOPED(T, name, ...) \
    __ANY T name(T *, __VA_ARGS__), name##_block(T *, __VA_ARGS__), name##_system(T *, __VA_ARGS__);
#define __MOVED(T)                                                                           \
    __ANY T __shfl_sync(unsigned, T, int, int = 32), __shfl_xor_sync(unsigned, T, int, int = 32); \
    __ANY T __shfl_up_sync(unsigned, T, unsigned, int = 32);                                 \
    __ANY T __shfl_down_sync(unsigned, T, unsigned, int = 32);                               \
    __ANY unsigned __match_any_sync(unsigned, T);                                            \
    __SCOPED(T, atomicAdd, T) __SCOPED(T, atomicExch, T)
#define __COUNTED(T)                                                              \
    __MOVED(T) __SCOPED(T, atomicSub, T) __SCOPED(T, atomicCAS, T, T)             \
    __SCOPED(T, atomicMin, T) __SCOPED(T, atomicMax, T) __SCOPED(T, atomicAnd, T) \
    __SCOPED(T, atomicOr, T) __SCOPED(T, atomicXor, T)
__MOVED(half) __MOVED(float) __MOVED(double) __MOVED(long) __MOVED(unsigned long)
__COUNTED(int) __COUNTED(unsigned) __COUNTED(long long) __COUNTED(unsigned long long)
__SCOPED(unsigned, atomicInc, unsigned) __SCOPED(unsigned, atomicDec, unsigned)

namespace std {
using ::size_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t, ::uint8_t;
using ::sqrt, ::exp, ::log, ::sin, ::cos, ::pow, ::abs, ::fabs, ::floor, ::min, ::max;
}

namespace cooperative_groups {
struct thread_block {
    __ANY void sync() const;
    __ANY unsigned thread_rank() const, size() const;
};
struct grid_group {
    __ANY void sync() const;
};
struct warp {
    __ANY void sync() const;
    __ANY unsigned thread_rank() const, size() const, ballot(int) const;
    __ANY int any(int) const, all(int) const;
    template <class T> __ANY T shfl(T, int) const;
    template <class T> __ANY T shfl_xor(T, int) const;
    template <class T> __ANY T shfl_up(T, int) const;
    template <class T> __ANY T shfl_down(T, int) const;
};
template <unsigned N> struct __tile { static_assert(N == 32, "only tiles of 32 threads are supported"); typedef warp type; };
template <unsigned N, class = void> using thread_block_tile = typename __tile<N>::type;
template <unsigned N> __ANY thread_block_tile<N> tiled_partition(thread_block);
__ANY thread_block this_thread_block();
__ANY grid_group this_grid();
__ANY void sync(thread_block), sync(grid_group), sync(warp);
}
