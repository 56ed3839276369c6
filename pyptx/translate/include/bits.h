// CUDA's functions of integers.
__ANY int __popc(unsigned), __popcll(unsigned long long), __clz(int), __clzll(long long);
__ANY int __ffs(int), __ffsll(long long), __mulhi(int, int);
__ANY unsigned __brev(unsigned), __umulhi(unsigned, unsigned);
__ANY long long __mul64hi(long long, long long);
__ANY unsigned long long __brevll(unsigned long long), __umul64hi(unsigned long long, unsigned long long);
#define __builtin_popcount __popc
#define __builtin_popcountll __popcll
#define __builtin_clz __clz
#define __builtin_ffs __ffs

__ANY inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
__ANY inline int __mul24(int a, int b) { return unsigned(a << 8 >> 8) * unsigned(b << 8 >> 8); }
__ANY inline int __hadd(int a, int b) { return ((long)a + b) >> 1; }
__ANY inline unsigned __sad(int a, int b, unsigned c) { return labs((long)a - b) + c; }
__ANY inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return labs((long)a - b) + c; }
__ANY inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) {
    return ((uint64_t)high << 32 | low) << (n & 31) >> 32;
}
__ANY inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) {
    return ((uint64_t)high << 32 | low) >> (n & 31);
}
__ANY inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    unsigned picked = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        picked |= (((uint64_t)high << 32 | low) >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
    return picked;
}

#define __DOT(T, Byte)                                                             \
    __ANY inline T __dp4a(T a, T b, T c) {                                         \
        unsigned sum = c;                                                          \
        _Pragma("unroll") for (int i = 0; i < 32; i += 8) sum += Byte(a >> i) * Byte(b >> i); \
        return sum;                                                                \
    }
__DOT(int, int8_t) __DOT(unsigned, uint8_t)

// Each byte, or each half, of two words.
#define __LANES(name, Item, ...)                                          \
    __ANY inline unsigned name(unsigned first, unsigned second) {         \
        unsigned result = 0;                                              \
        for (int i = 0; i < 32; i += 8 * sizeof(Item)) {                  \
            int a = Item(first >> i), b = Item(second >> i);              \
            result |= unsigned(std::make_unsigned_t<Item>(__VA_ARGS__)) << i; \
        }                                                                 \
        return result;                                                    \
    }
#define __SIMD(n, S, U, LEAST, MOST)                                                                \
    __LANES(__vadd##n, U, a + b) __LANES(__vsub##n, U, a - b)                                       \
    __LANES(__vaddss##n, S, min(max(a + b, LEAST), MOST)) __LANES(__vsubss##n, S, min(max(a - b, LEAST), MOST)) \
    __LANES(__vaddus##n, U, min(a + b, 2 * MOST + 1)) __LANES(__vsubus##n, U, max(a - b, 0))        \
    __LANES(__vmaxs##n, S, max(a, b)) __LANES(__vmins##n, S, min(a, b))                             \
    __LANES(__vmaxu##n, U, max(a, b)) __LANES(__vminu##n, U, min(a, b))                             \
    __LANES(__vcmpeq##n, U, -(a == b)) __LANES(__vcmpne##n, U, -(a != b))                           \
    __LANES(__vabsdiffu##n, U, abs(a - b))
__SIMD(4, int8_t, uint8_t, -128, 127) __SIMD(2, int16_t, uint16_t, -32768, 32767)
