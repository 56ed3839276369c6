// <math.h>, <float.h>, and CUDA's own functions of floats.
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define FLT_MANT_DIG 24
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define DBL_MANT_DIG 53
#define INFINITY __builtin_inff()
#define HUGE_VALF INFINITY
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#define CUDART_INF HUGE_VAL
#define CUDART_INF_F INFINITY
#define CUDART_NAN __builtin_nan("")
#define CUDART_NAN_F NAN
#define CUDART_PI M_PI
#define CUDART_PI_F 3.141592654f
#define CUDART_PIO2_F 1.570796327f
#define CUDART_L2E_F 1.442695041f
#define CUDART_LN2_F 0.693147181f
#define CUDART_SQRT_TWO_F 1.414213562f
#define CUDART_SQRT_HALF_F 0.707106781f
#define CUDART_MAX_NORMAL_F FLT_MAX

// What a function computes in for other arguments: float for narrow floats, and else double.
template <class... T> using __real_t = std::enable_if_t<
    (__is_arithmetic(T) && ...),
    std::conditional_t<((__is_floating_point(T) && sizeof(T) <= 4) && ...), float, double>>;
#define __ALSO1(name)                                                                  \
    template <class T> __ANY __real_t<T> name(T x) { return name((__real_t<T>)x); } \
    namespace std { using ::name, ::name##f; }
#define __REAL1(name) __ANY float name##f(float), name(float); __ANY double name(double); __ALSO1(name)
#define __ALSO2(name)                                                   \
    template <class A, class B> __ANY __real_t<A, B> name(A a, B b) { \
        return name((__real_t<A, B>)a, (__real_t<A, B>)b);              \
    }                                                                   \
    namespace std { using ::name, ::name##f; }
#define __REAL2(name) \
    __ANY float name##f(float, float), name(float, float); __ANY double name(double, double); __ALSO2(name)
#define __FORMULA(T, name, ...) __ANY inline auto name(T x) { typedef T R; return __VA_ARGS__; }
#define __FORMULA1(name, ...)                                                     \
    __FORMULA(float, name##f, __VA_ARGS__) __FORMULA(float, name, __VA_ARGS__) \
    __FORMULA(double, name, __VA_ARGS__) namespace std { using ::name, ::name##f; }

__REAL1(sqrt) __REAL1(rsqrt) __REAL1(cbrt) __REAL1(exp) __REAL1(exp2) __REAL1(expm1) __REAL1(log)
__REAL1(log2) __REAL1(log10) __REAL1(log1p) __REAL1(sin) __REAL1(cos) __REAL1(tan) __REAL1(asin)
__REAL1(acos) __REAL1(atan) __REAL1(sinh) __REAL1(cosh) __REAL1(tanh) __REAL1(asinh) __REAL1(acosh)
__REAL1(atanh) __REAL1(erf) __REAL1(erfc) __REAL1(tgamma) __REAL1(lgamma) __REAL1(fabs)
__REAL1(floor) __REAL1(ceil) __REAL1(trunc) __REAL1(rint) __REAL1(nearbyint) __REAL1(round)
__ANY float pow(float, int);
__ANY double pow(double, int);
__REAL2(pow) __REAL2(atan2) __REAL2(hypot) __REAL2(fmod) __REAL2(remainder) __REAL2(copysign)
__REAL2(fmin) __REAL2(fmax) __REAL2(nextafter)
__FORMULA1(exp10, pow(R(10), x)) __FORMULA1(rcbrt, 1 / cbrt(x))
__FORMULA1(normcdf, R(0.5) * erfc(x * R(-M_SQRT1_2)))
__FORMULA1(lrint, (long)rint(x)) __FORMULA1(llrint, (long long)rint(x))
__FORMULA1(lround, (long)round(x)) __FORMULA1(llround, (long long)round(x))
// The angle is brought within a quarter turn, exactly, so that whole numbers give exact results.
__FORMULA1(sinpi, R(sin(M_PI * (x - rint(x))) * (fmod(rint(x), R(2)) ? -1 : 1)))
__FORMULA1(cospi, R(sin(M_PI * (0.5 - fabs(x - 2 * rint(x / 2))))))

// Newton's method. In the tails it solves for the logarithm of erfc, which is nearly a parabola.
template <class T> __ANY T __inverse_erf(T p) {
    T size = fabs(p), wanted = log(1 - size), x = size < T(0.5) ? size : sqrt(-wanted);
    if (!(size < 1)) return p * x;
    for (int i = 0; i < 5; i++) {
        T excess = size < T(0.5) ? erf(x) - size : (wanted - log(erfc(x))) * erfc(x);
        x -= excess * exp(x * x) / T(M_2_SQRTPI);
    }
    return copysign(x, p);
}
__FORMULA1(erfinv, __inverse_erf(x))

#define __OF(T, F)                                                                                 \
    __ANY T fma##F(T, T, T), ldexp##F(T, int);                                                     \
    __ANY inline T scalbn##F(T x, int n) { return ldexp##F(x, n); }                                \
    __ANY inline T fdim##F(T a, T b) { return a <= b ? 0 : a - b; }                                \
    __ANY inline T rhypot##F(T a, T b) { return 1 / hypot(a, b); }                                 \
    __ANY inline T norm3d##F(T a, T b, T c) { return hypot(hypot(a, b), c); }                      \
    __ANY inline T rnorm3d##F(T a, T b, T c) { return 1 / hypot(hypot(a, b), c); }                 \
    __ANY inline void sincos##F(T x, T *s, T *c) { *s = sin(x), *c = cos(x); }                     \
    __ANY inline void sincospi##F(T x, T *s, T *c) { *s = sinpi(x), *c = cospi(x); }               \
    __ANY inline T modf##F(T x, T *whole) { return *whole = trunc(x), copysign(isinf(x) ? T(0) : x - *whole, x); } \
    __ANY inline T frexp##F(T x, int *e) {                                                         \
        *e = __python_pure<int>("px.i32(math.frexp({})[1])", x);                                   \
        return __python_pure<T>("math.frexp({})[0]", x);                                           \
    }
#define __TEST(name)                                                                          \
    __ANY bool name(float), name(double);                                                     \
    template <class T, class R = __real_t<T>> __ANY bool name(T x) { return name((R)x); } \
    __ANY inline bool __##name##f(float x) { return name(x); }                                \
    namespace std { using ::name; }
__TEST(isnan) __TEST(isinf) __TEST(isfinite) __TEST(signbit)
__OF(float, f) __OF(float, ) __OF(double, )
template <class A, class B, class C, class R = __real_t<A, B, C>> __ANY R fma(A a, B b, C c) { return fma((R)a, (R)b, (R)c); }

__ANY float __expf(float), __logf(float), __log2f(float), __log10f(float), __powf(float, float);
__ANY float __sinf(float), __cosf(float), __tanf(float), __tanhf(float);
__ANY inline float __exp10f(float x) { return exp10f(x); }
__ANY inline void __sincosf(float x, float *s, float *c) { sincosf(x, s, c); }
__ANY inline float __fdividef(float a, float b) { return a / b; }
__ANY inline float fdividef(float a, float b) { return a / b; }
__ANY inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
__ANY inline float __frsqrt_rn(float x) { return 1 / sqrt((double)x); }
// These are never fused with what is around them, so each is a whole fused operation itself.
#define __ROUNDED(T, P)                                                   \
    __ANY inline T P##add_rn(T a, T b) { return fma(a, T(1), b); }     \
    __ANY inline T P##sub_rn(T a, T b) { return fma(b, T(-1), a); }    \
    __ANY inline T P##mul_rn(T a, T b) { return fma(a, b, T(-0.0)); }  \
    __ANY inline T P##div_rn(T a, T b) { return a / b; }               \
    __ANY inline T P##rcp_rn(T x) { return 1 / x; }                    \
    __ANY inline T P##sqrt_rn(T x) { return sqrt(x); }
__ROUNDED(float, __f) __ROUNDED(double, __d)
__ANY inline float __fmaf_rn(float a, float b, float c) { return fma(a, b, c); }
__ANY inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define __ORDERED(R, A, B) __ANY R min(A, B), max(A, B);
#define __MIXED(R, A, B) __ORDERED(A, A, A) __ORDERED(B, B, B) __ORDERED(R, A, B) __ORDERED(R, B, A)
__MIXED(unsigned, int, unsigned) __MIXED(unsigned long, long, unsigned long)
__MIXED(unsigned long long, long long, unsigned long long) __MIXED(double, float, double)
#define __EXTREMES(T, P) \
    __ANY inline T P##min(T a, T b) { return min(a, b); } __ANY inline T P##max(T a, T b) { return max(a, b); }
__EXTREMES(unsigned, u) __EXTREMES(long long, ll) __EXTREMES(unsigned long long, ull)
__ANY int abs(int);
__ANY long abs(long), labs(long);
__ANY long long abs(long long), llabs(long long);
__ANY float abs(float);
__ANY double abs(double);
namespace std { using ::abs, ::labs, ::llabs, ::fma, ::fmaf, ::ldexp, ::frexp, ::modf, ::fdim, ::scalbn; }

#define __ROUND(R, name, T) __ANY R name##_rn(T), name##_rz(T), name##_rd(T), name##_ru(T);
#define __WHOLE(T, name)                                                                     \
    __ROUND(int, __##name##2int, T) __ROUND(unsigned, __##name##2uint, T)                    \
    __ROUND(long long, __##name##2ll, T) __ROUND(unsigned long long, __##name##2ull, T)      \
    __ANY T __int2##name##_rn(int), __uint2##name##_rn(unsigned);                            \
    __ANY T __ll2##name##_rn(long long), __ull2##name##_rn(unsigned long long);
__WHOLE(float, float) __WHOLE(double, double) __WHOLE(half, half) __WHOLE(nv_bfloat16, bfloat16)
__ANY float __double2float_rn(double), __int_as_float(int), __uint_as_float(unsigned);
__ANY int __float_as_int(float);
__ANY unsigned __float_as_uint(float);
__ANY long long __double_as_longlong(double);
__ANY double __longlong_as_double(long long);
__ANY inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__ANY inline int __double2loint(double x) { return __double_as_longlong(x); }
__ANY inline double __hiloint2double(int high, int low) {
    return __longlong_as_double((unsigned long long)high << 32 | (unsigned)low);
}
