// Qualifiers, types, threads, barriers, warps and atomics.
#define __CUDACC__ 1
// clang warns of each use of a kernel, and so tells which instances of templates the file has.
#define __global__ __attribute__((global, deprecated("kernel")))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __grid_constant__
#define __builtin_align__ __align__
#define __maxnreg__(n)
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 4
#define CUDART_VERSION 12040
#define CUDA_VERSION 12040
#define __ANY __host__ __device__

// The Python that a call becomes, with its arguments in the braces. Only the first may have effects.
template <class R = void, class... A> __ANY R __python(const char *, A...);
template <class R, class... A> __ANY R __python_pure(const char *, A...);
__ANY unsigned __python_index(const char *);  // a plain `int`, no larger than a block

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t, ssize_t, clock_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint;
typedef unsigned long uint64_t, size_t, uintptr_t, ulong;
typedef __fp16 __half, half;
typedef __bf16 __nv_bfloat16, nv_bfloat16;

#define NULL __null
#define offsetof __builtin_offsetof
#define CHAR_BIT 8
#define CHAR_MIN (-128)
#define CHAR_MAX 127
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define SHRT_MIN (-32768)
#define SHRT_MAX 32767
#define USHRT_MAX 65535
#define INT_MIN (-INT_MAX - 1)
#define INT_MAX 2147483647
#define UINT_MAX 4294967295u
#define LONG_MIN (-LONG_MAX - 1)
#define LONG_MAX 9223372036854775807l
#define ULONG_MAX 18446744073709551615ul
#define LLONG_MIN (-LLONG_MAX - 1)
#define LLONG_MAX 9223372036854775807ll
#define ULLONG_MAX 18446744073709551615ull
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN LONG_MIN
#define INT64_MAX LONG_MAX
#define UINT64_MAX ULONG_MAX
#define SIZE_MAX ULONG_MAX
#define UINT32_C(n) n##u
#define INT64_C(n) n##l
#define UINT64_C(n) n##ul
#define RAND_MAX INT_MAX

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
__VECTORS(long, long) __VECTORS(ulong, unsigned long)
__VECTORS(longlong, long long) __VECTORS(ulonglong, unsigned long long)
__VECTORS(float, float) __VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    __ANY constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    __ANY constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    __ANY operator uint3() const { return make_uint3(x, y, z); }
};
extern const __device__ uint3 threadIdx, blockIdx;
extern const __device__ dim3 blockDim, gridDim;
const int warpSize = 32;

// Enough for most launches to be understood, as they say which instances of templates are used.
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
typedef enum cudaError { cudaSuccess } cudaError_t;
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
extern "C" int __cudaPushCallConfiguration(dim3, dim3, size_t = 0, cudaStream_t = 0);

__ANY int printf(const char *, ...);
__ANY void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
__ANY void assert(bool);
#endif
__ANY inline void __trap() { assert(false); }
#define __builtin_trap __trap
#define __builtin_memcpy memcpy
#define __builtin_expect(x, likely) (x)
#define __builtin_assume(fact) ((void)0)
#define __builtin_assume_aligned(pointer, ...) (pointer)
#define __builtin_unreachable() ((void)0)
__ANY clock_t clock();
__ANY long long clock64();

// A cache hint changes no result, so it is dropped.
template <class T> struct __same { typedef T type; };
#define __HINTED_LOAD(name) template <class T> __ANY T name(const T *p) { return *p; }
#define __HINTED_STORE(name) \
    template <class T> __ANY void name(T *p, typename __same<T>::type x) { *p = x; }
__HINTED_LOAD(__ldg) __HINTED_LOAD(__ldca) __HINTED_LOAD(__ldcg) __HINTED_LOAD(__ldcs) __HINTED_LOAD(__ldlu)
__HINTED_STORE(__stwb) __HINTED_STORE(__stcg) __HINTED_STORE(__stcs) __HINTED_STORE(__stwt)
// Code may spin on this one.
template <class T> __ANY T __ldcv(const T *p) { return *(const volatile T *)p; }
__ANY inline size_t __cvta_generic_to_shared(const void *p) {
    return __python_pure<size_t>("px.asm(\"cvta.to.shared.u64 $0, $1;\", {}, returns=px.u64, pure=True)", (size_t)p);
}
__ANY inline size_t __cvta_generic_to_global(const void *p) { return (size_t)p; }

__device__ void __syncthreads();
__ANY void __syncwarp(unsigned = ~0u), __nanosleep(unsigned);
__ANY void __threadfence(), __threadfence_block(), __threadfence_system();
__ANY int __syncthreads_count(int), __syncthreads_and(int), __syncthreads_or(int);
__ANY int __all_sync(unsigned, int), __any_sync(unsigned, int);
__ANY unsigned __ballot_sync(unsigned, int), __activemask();
template <class T> __ANY unsigned __match_any_sync(unsigned, T);

// Small integers are promoted, as by CUDA's overloads.
template <class T> struct __moved { typedef T type; };
#define __PROMOTED(T) template <> struct __moved<T> { typedef int type; };
__PROMOTED(bool) __PROMOTED(char) __PROMOTED(int8_t) __PROMOTED(uint8_t) __PROMOTED(short) __PROMOTED(ushort)
#define __SHUFFLE(name, Lane) \
    template <class T> __ANY typename __moved<T>::type name##_sync(unsigned, T, Lane, int = 32); \
    template <class T> __ANY auto name(T x, Lane n, int width = 32) { return name##_sync(__activemask(), x, n, width); }
__SHUFFLE(__shfl, int) __SHUFFLE(__shfl_xor, int) __SHUFFLE(__shfl_up, unsigned) __SHUFFLE(__shfl_down, unsigned)
#define __REDUCE(T, name, op) \
    __ANY inline T __reduce_##name##_sync(unsigned mask, T x) { return __python<T>(op, x, mask); }
__REDUCE(int, add, "px.warp.sum({}, {})") __REDUCE(unsigned, add, "px.warp.sum({}, {})")
__REDUCE(int, min, "px.warp.min({}, {})") __REDUCE(unsigned, min, "px.warp.min({}, {})")
__REDUCE(int, max, "px.warp.max({}, {})") __REDUCE(unsigned, max, "px.warp.max({}, {})")
__REDUCE(unsigned, and, "px.warp.reduce({}, np.bitwise_and, {})")
__REDUCE(unsigned, or, "px.warp.reduce({}, np.bitwise_or, {})")
__REDUCE(unsigned, xor, "px.warp.reduce({}, np.bitwise_xor, {})")

#define __SCOPED(T, name, ...) \
    __ANY T name(T *, __VA_ARGS__), name##_block(T *, __VA_ARGS__), name##_system(T *, __VA_ARGS__);
#define __ADDED(T) __SCOPED(T, atomicAdd, T) __SCOPED(T, atomicExch, T)
#define __COUNTED(T)                                                              \
    __ADDED(T) __SCOPED(T, atomicSub, T) __SCOPED(T, atomicCAS, T, T)             \
    __SCOPED(T, atomicMin, T) __SCOPED(T, atomicMax, T) __SCOPED(T, atomicAnd, T) \
    __SCOPED(T, atomicOr, T) __SCOPED(T, atomicXor, T)
__ADDED(half) __ADDED(nv_bfloat16) __ADDED(float) __ADDED(double) __ADDED(long) __ADDED(unsigned long)
__COUNTED(int) __COUNTED(unsigned) __COUNTED(long long) __COUNTED(unsigned long long)
__SCOPED(unsigned, atomicInc, unsigned) __SCOPED(unsigned, atomicDec, unsigned)
__SCOPED(ushort, atomicCAS, ushort, ushort)
