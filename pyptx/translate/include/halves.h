// <cuda_fp16.h> and <cuda_bf16.h>. A pair is a struct, and each of its numbers is computed alone.
#define __EACH(P, name, f) __ANY inline P name(P a) { return {f(a.x), f(a.y)}; }
#define __EACH2(P, name, f) __ANY inline P name(P a, P b) { return {f(a.x, b.x), f(a.y, b.y)}; }
#define __HALF_OPERATOR(H, P, name, op)                                          \
    __ANY inline H __h##name(H a, H b) { return a op b; }                        \
    __EACH2(P, __h##name##2, __h##name)                                          \
    __ANY inline P operator op(P a, P b) { return __h##name##2(a, b); }          \
    __ANY inline P &operator op##=(P &a, P b) { return a = __h##name##2(a, b), a; }
#define __HALF_SATURATED(H, P, name)                                                    \
    __ANY inline H __h##name##_sat(H a, H b) { return __saturatef(__h##name(a, b)); } \
    __EACH2(P, __h##name##2_sat, __h##name##_sat)
#define __HALF_TEST(H, P, name, ...)                                                            \
    __ANY inline bool __h##name(H a, H b) { return __VA_ARGS__; }                               \
    __ANY inline P __h##name##2(P a, P b) { return {H(__h##name(a.x, b.x)), H(__h##name(a.y, b.y))}; } \
    __ANY inline bool __hb##name##2(P a, P b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
    __ANY inline unsigned __h##name##2_mask(P a, P b) {                                         \
        return __h##name(a.x, b.x) * 0xFFFFu | __h##name(a.y, b.y) * 0xFFFF0000u;               \
    }
#define __HALF_MATH(H, P, name, f) \
    __ANY inline H h##name(H a) { return f((float)a); } __EACH(P, h2##name, h##name)

#define __HALVES(H, P, name)                                                                        \
    struct __align__(4) P {                                                                         \
        H x, y;                                                                                     \
        P() = default;                                                                              \
        __ANY P(H x, H y) : x(x), y(y) {}                                                           \
    };                                                                                              \
    __ANY P make_##name##2(H, H);                                                                   \
    __ANY float __##name##2float(H);                                                                \
    __ANY H __float2##name(float), __float2##name##_rn(float), __double2##name(double);             \
    __ANY H __short2##name##_rn(short), __ushort2##name##_rn(ushort);                               \
    __ANY H __short_as_##name(short), __ushort_as_##name(ushort);                                   \
    __ANY short __##name##_as_short(H);                                                             \
    __ANY ushort __##name##_as_ushort(H);                                                           \
    __ANY H __hfma(H, H, H), __hmin(H, H), __hmax(H, H), __habs(H);                                 \
    __ANY inline H __hneg(H a) { return -a; }                                                       \
    __ANY inline bool __hisnan(H a) { return isnan((float)a); }                                     \
    __ANY inline int __hisinf(H a) { return isinf((float)a) ? (a < H(0) ? -1 : 1) : 0; }            \
    __ANY inline H __hfma_relu(H a, H b, H c) { return a = __hfma(a, b, c), a < H(0) ? H(0) : a; }  \
    __ANY inline H __low2##name(P a) { return a.x; }                                                \
    __ANY inline H __high2##name(P a) { return a.y; }                                               \
    __ANY inline float __low2float(P a) { return a.x; }                                             \
    __ANY inline float __high2float(P a) { return a.y; }                                            \
    __ANY inline P __halves2##name##2(H a, H b) { return make_##name##2(a, b); }                    \
    __ANY inline P __##name##2##name##2(H a) { return {a, a}; }                                     \
    __ANY inline P __low2##name##2(P a) { return {a.x, a.x}; }                                      \
    __ANY inline P __high2##name##2(P a) { return {a.y, a.y}; }                                     \
    __ANY inline P __lows2##name##2(P a, P b) { return {a.x, b.x}; }                                \
    __ANY inline P __highs2##name##2(P a, P b) { return {a.y, b.y}; }                               \
    __ANY inline P __lowhigh2highlow(P a) { return {a.y, a.x}; }                                    \
    __ANY inline P __float2##name##2_rn(float a) { return {H(a), H(a)}; }                           \
    __ANY inline P __floats2##name##2_rn(float a, float b) { return make_##name##2(a, b); }         \
    __ANY inline P __float22##name##2_rn(float2 a) { return {H(a.x), H(a.y)}; }                     \
    __ANY inline float2 __##name##22float2(P a) { return make_float2(a.x, a.y); }                   \
    __HALF_OPERATOR(H, P, add, +) __HALF_OPERATOR(H, P, sub, -)                                     \
    __HALF_OPERATOR(H, P, mul, *) __HALF_OPERATOR(H, P, div, /)                                     \
    __HALF_SATURATED(H, P, add) __HALF_SATURATED(H, P, sub) __HALF_SATURATED(H, P, mul)             \
    __EACH2(P, __h2div, __hdiv) __EACH2(P, __hmin2, __hmin) __EACH2(P, __hmax2, __hmax)             \
    __EACH(P, __hneg2, __hneg) __EACH(P, __habs2, __habs) __EACH(P, operator-, __hneg)              \
    __ANY inline P __hfma2(P a, P b, P c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
    __HALF_TEST(H, P, eq, a == b) __HALF_TEST(H, P, ne, a < b || a > b) __HALF_TEST(H, P, neu, a != b) \
    __HALF_TEST(H, P, lt, a < b) __HALF_TEST(H, P, le, a <= b)                                      \
    __HALF_TEST(H, P, gt, a > b) __HALF_TEST(H, P, ge, a >= b)                                      \
    __ANY inline bool operator==(P a, P b) { return __hbeq2(a, b); }                                \
    __HALF_MATH(H, P, exp, exp) __HALF_MATH(H, P, exp2, exp2) __HALF_MATH(H, P, exp10, exp10)       \
    __HALF_MATH(H, P, log, log) __HALF_MATH(H, P, log2, log2) __HALF_MATH(H, P, log10, log10)       \
    __HALF_MATH(H, P, sin, sin) __HALF_MATH(H, P, cos, cos) __HALF_MATH(H, P, tanh, tanh)           \
    __HALF_MATH(H, P, sqrt, sqrt) __HALF_MATH(H, P, rsqrt, rsqrt) __HALF_MATH(H, P, rcp, 1 /)       \
    __HALF_MATH(H, P, floor, floor) __HALF_MATH(H, P, ceil, ceil)                                   \
    __HALF_MATH(H, P, trunc, trunc) __HALF_MATH(H, P, rint, rint)                                   \
    /* CUDA too promises only that each number is added atomically. */                              \
    __ANY inline P atomicAdd(P *p, P a) { return {atomicAdd(&p->x, a.x), atomicAdd(&p->y, a.y)}; }

__HALVES(half, __half2, half)
__HALVES(nv_bfloat16, __nv_bfloat162, bfloat16)
#define __RAW(H, P, name)                                                                      \
    struct H##_raw {                                                                           \
        ushort x;                                                                              \
        H##_raw() = default;                                                                   \
        template <class T, class = std::enable_if_t<__is_integral(T)>> __ANY H##_raw(T bits) : x(bits) {} \
        template <class T, std::enable_if_t<__is_same(T, H), int> = 0> __ANY H##_raw(T a) : x(__##name##_as_ushort(a)) {} \
        __ANY operator H() const { return __ushort_as_##name(x); }                             \
    };                                                                                         \
    struct __align__(4) P##_raw {                                                              \
        ushort x, y;                                                                           \
        P##_raw() = default;                                                                   \
        __ANY P##_raw(ushort x, ushort y) : x(x), y(y) {}                                      \
        __ANY P##_raw(P a) : x(__##name##_as_ushort(a.x)), y(__##name##_as_ushort(a.y)) {}     \
        __ANY operator P() const { return {__ushort_as_##name(x), __ushort_as_##name(y)}; }    \
    };
__RAW(__half, __half2, half)
__RAW(__nv_bfloat16, __nv_bfloat162, bfloat16)
typedef __half2 half2;
typedef __nv_bfloat162 nv_bfloat162;
#define CUDART_ZERO_FP16 half(0)
#define CUDART_ONE_FP16 half(1)
#define CUDART_INF_FP16 half(INFINITY)
#define CUDART_MAX_NORMAL_FP16 half(65504)
#define CUDART_ZERO_BF16 nv_bfloat16(0)
#define CUDART_ONE_BF16 nv_bfloat16(1)
#define CUDART_INF_BF16 nv_bfloat16(INFINITY)

// <cuda_fp8.h>. A conversion to one saturates.
typedef uint8_t __nv_fp8_storage_t;
#define __FP8(name, T)                                                                       \
    struct name {                                                                            \
        uint8_t __x;                                                                         \
        name() = default;                                                                    \
        __ANY explicit name(float x) : __x(__python_pure<uint8_t>(                           \
            "px.u8(px.cuda.pack(" T ", {}, 0.0, 0.0, 0.0).bits)", x)) {}                     \
        __ANY explicit operator float() const {                                              \
            return __python_pure<float>("px.f32(px.bitcast({}, " T "))", __x);               \
        }                                                                                    \
        __ANY explicit operator half() const { return float(*this); }                        \
    };
__FP8(__nv_fp8_e4m3, "px.f8e4m3") __FP8(__nv_fp8_e5m2, "px.f8e5m2")

// Rounding in a direction: to the nearest, and then one step back if that went the wrong way.
#define __DIRECTED(R, name, T, bits, from_bits)                                          \
    __ANY inline R name##_rz(T x) { R r = x; return fabs((T)r) > fabs(x) ? from_bits(bits(r) - 1) : r; } \
    __ANY inline R name##_ru(T x) { R r = name##_rz(x); return (T)r < x ? from_bits(bits(r) + 1) : r; } \
    __ANY inline R name##_rd(T x) { R r = name##_rz(x); return (T)r > x ? from_bits(bits(r) + 1) : r; }
__DIRECTED(half, __float2half, float, __half_as_ushort, __ushort_as_half)
__DIRECTED(nv_bfloat16, __float2bfloat16, float, __bfloat16_as_ushort, __ushort_as_bfloat16)
__DIRECTED(float, __double2float, double, __float_as_uint, __uint_as_float)
