// The parts of <type_traits>, <utility>, <algorithm>, <array> and <limits> that kernels use.
namespace std {
using ::size_t, ::ptrdiff_t, ::intptr_t, ::uintptr_t, ::memcpy, ::memset, ::printf;
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
typedef decltype(nullptr) nullptr_t;

template <class T, T V> struct integral_constant {
    typedef T value_type;
    typedef integral_constant type;
    static constexpr T value = V;
    __ANY constexpr operator T() const { return V; }
    __ANY constexpr T operator()() const { return V; }
};
template <bool V> using bool_constant = integral_constant<bool, V>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class...> using void_t = void;
template <class T> T &&declval();

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool C, class T = void> using enable_if_t = typename enable_if<C, T>::type;
template <bool, class A, class B> struct conditional { typedef A type; };
template <class A, class B> struct conditional<false, A, B> { typedef B type; };
template <bool C, class A, class B> using conditional_t = typename conditional<C, A, B>::type;

#define __CHANGE(name, ...)                                         \
    template <class T> struct name { typedef __VA_ARGS__ type; }; \
    template <class T> using name##_t = typename name<T>::type;
__CHANGE(remove_cv, __remove_cv(T)) __CHANGE(remove_const, __remove_const(T))
__CHANGE(remove_reference, __remove_reference_t(T)) __CHANGE(remove_pointer, __remove_pointer(T))
__CHANGE(decay, __decay(T)) __CHANGE(make_unsigned, __make_unsigned(T))
__CHANGE(make_signed, __make_signed(T)) __CHANGE(underlying_type, __underlying_type(T))
template <class A, class B> struct common_type { typedef __decay(decltype(true ? A() : B())) type; };
template <class A, class B> using common_type_t = typename common_type<A, B>::type;

template <size_t N, size_t ALIGN = 16> struct aligned_storage {
    typedef conditional_t<N % 4 == 0 && ALIGN >= 4, uint32_t, uint8_t> Word;
    struct alignas(ALIGN) type { Word words[N / sizeof(Word)]; };
};
template <size_t N, size_t ALIGN = 16> using aligned_storage_t = typename aligned_storage<N, ALIGN>::type;

#define __TRAIT(name, ...)                                          \
    template <class T> struct name : bool_constant<(__VA_ARGS__)> {}; \
    template <class T> constexpr bool name##_v = __VA_ARGS__;
// To C++, CUDA's 16-bit floats are classes.
__TRAIT(is_floating_point, __is_floating_point(T) && sizeof(T) > 2)
__TRAIT(is_integral, __is_integral(T)) __TRAIT(is_arithmetic, __is_integral(T) || is_floating_point_v<T>)
__TRAIT(is_signed, __is_signed(T) && is_arithmetic_v<T>) __TRAIT(is_unsigned, __is_unsigned(T))
__TRAIT(is_pointer, __is_pointer(T)) __TRAIT(is_const, __is_const(T)) __TRAIT(is_enum, __is_enum(T))
__TRAIT(is_class, __is_class(T)) __TRAIT(is_reference, __is_reference(T))
__TRAIT(is_void, __is_void(T)) __TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
#define __RELATION(name)                                                           \
    template <class A, class B> struct name : bool_constant<__##name(A, B)> {}; \
    template <class A, class B> constexpr bool name##_v = __##name(A, B);
__RELATION(is_same) __RELATION(is_base_of) __RELATION(is_convertible)

template <class T> __ANY constexpr T move(T x) { return x; }
template <class T> __ANY constexpr T &&forward(remove_reference_t<T> &x) { return static_cast<T &&>(x); }
template <class T> __ANY void swap(T &a, T &b) { T held = a; a = b; b = held; }
template <class T> __ANY constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> __ANY constexpr T max(T a, T b) { return a < b ? b : a; }
template <class T> __ANY constexpr T clamp(T x, T low, T high) { return x < low ? low : high < x ? high : x; }
#define __FUNCTOR(name, R, op)                                                                      \
    template <class T = void> struct name { __ANY constexpr R operator()(T a, T b) const { return a op b; } }; \
    template <> struct name<void> {                                                                 \
        template <class A, class B> __ANY constexpr auto operator()(A a, B b) const { return a op b; } \
    };
__FUNCTOR(plus, T, +) __FUNCTOR(minus, T, -) __FUNCTOR(multiplies, T, *) __FUNCTOR(divides, T, /)
__FUNCTOR(modulus, T, %) __FUNCTOR(bit_and, T, &) __FUNCTOR(bit_or, T, |) __FUNCTOR(bit_xor, T, ^)
__FUNCTOR(less, bool, <) __FUNCTOR(greater, bool, >) __FUNCTOR(equal_to, bool, ==)
template <class T> struct initializer_list {
    const T *first;
    size_t count;
    __ANY constexpr const T *begin() const { return first; }
    __ANY constexpr const T *end() const { return first + count; }
    __ANY constexpr size_t size() const { return count; }
};
#define __OF_LIST(name)                                                              \
    template <class T> __ANY constexpr T name(initializer_list<T> list) {            \
        T best = list.first[0];                                                      \
        for (size_t i = 1; i < list.count; i++) best = name(best, list.first[i]);    \
        return best;                                                                 \
    }
__OF_LIST(min) __OF_LIST(max)
template <class A, class B> struct pair { A first; B second; };
template <class A, class B> __ANY constexpr pair<A, B> make_pair(A a, B b) { return {a, b}; }
template <class T, size_t N> struct array {
    T items[N];
    __ANY constexpr T &operator[](size_t i) { return items[i]; }
    __ANY constexpr const T &operator[](size_t i) const { return items[i]; }
    __ANY constexpr size_t size() const { return N; }
    __ANY T *data() { return items; }
};

template <class T> struct numeric_limits {
    static constexpr bool is_specialized = true, is_integer = true, is_signed = __is_signed(T);
    static constexpr bool is_iec559 = false, has_infinity = false, has_quiet_NaN = false;
    static constexpr int digits = __is_same(T, bool) ? 1 : 8 * sizeof(T) - is_signed;
    static constexpr T __most = T(~0ull >> (64 - digits)), __least = is_signed ? -__most - 1 : 0;
    template <class R = T> __ANY static constexpr enable_if_t<__is_integral(R), R> max() { return __most; }
    template <class R = T> __ANY static constexpr enable_if_t<__is_integral(R), R> min() { return __least; }
    template <class R = T> __ANY static constexpr enable_if_t<__is_integral(R), R> lowest() { return __least; }
    template <class R = T> __ANY static constexpr enable_if_t<__is_integral(R), R> epsilon() { return 0; }
    template <class R = T> __ANY static constexpr enable_if_t<__is_integral(R), R> infinity() { return 0; }
};
#define __LIMITS(T, P)                                                                       \
    template <> struct numeric_limits<T> {                                                   \
        static constexpr bool is_specialized = true, is_integer = false, is_signed = true;   \
        static constexpr bool is_iec559 = true, has_infinity = true, has_quiet_NaN = true;   \
        static constexpr int digits = P##_MANT_DIG__;                                        \
        __ANY static constexpr T max() { return P##_MAX__; }                                 \
        __ANY static constexpr T min() { return P##_MIN__; }                                 \
        __ANY static constexpr T lowest() { return -P##_MAX__; }                             \
        __ANY static constexpr T epsilon() { return P##_EPSILON__; }                         \
        __ANY static constexpr T denorm_min() { return P##_DENORM_MIN__; }                   \
        __ANY static constexpr T infinity() { return __builtin_inf(); }                      \
        __ANY static constexpr T quiet_NaN() { return __builtin_nan(""); }                   \
    };
__LIMITS(float, __FLT) __LIMITS(double, __DBL)
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};
}
namespace cuda { namespace std { using namespace ::std; } }
