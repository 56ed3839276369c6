"""Each kernel runs in one block of 32 threads, and must write what g++ makes it write."""

import runpy

import numpy as np
import pytest

import pyptx as px
from pyptx.translate.module import translate

from .host import build, needs_compiler

SHARED = """
#define UNWRAPPED 2 + 3
#define SWAP(a, b) do { int held = a; a = b; b = held; } while (0)
const int LIMIT = 1 << 4;
const short TABLE[2][3] = {{1, -2}, {4, 5, 6}};
namespace geometry { struct Point { int x, y; }; }
using geometry::Point;
typedef struct { Point corner; unsigned char tags[3]; } Shape;
struct Span { int *items; int count; };
template <class T> struct Pair { T first, second; __device__ T sum() const { return first + second; } };
__device__ int next(int *p) { return ++*p; }
__device__ int times(int x, int by = 3) { return x * by; }
__device__ int times(Point p) { return p.x * p.y; }
__device__ int before(const int *p) { return p[-1]; }
__device__ int *middle(int *p, int n) { return p + n / 2; }
__device__ int &at(int *p, int i) { return p[i]; }
__device__ void scale(int *p, const int &by) { p[0] *= by; p[1] *= by; }
__device__ void operator+=(Point &a, const Point &b) { a.x += b.x; a.y += b.x; }
__device__ int corner(int rows[][4]) { return rows[1][2]; }
__device__ int remembered(bool write) { __shared__ int cell[32]; return write ? cell[threadIdx.x] = 7 : cell[threadIdx.x]; }
template <bool UP, int BY> __device__ int step(int x) { if (UP) return x + BY; else return x / BY; }
template <class T> __device__ T half_of(T x) { return x / 2; }
#define BITS(x) reinterpret_cast<int &>(x)
struct Quantized { short scale; signed char items[6]; };
struct Triple { int x, y, z; };
struct Base { int a = 4; __device__ int twice() const { return 2 * a; } };
struct Derived : Base { union { struct { short low, high; }; int both; }; };
struct alignas(16) Padded { int x, y, z; };
struct Own { int v; __device__ Own() : Own(7) {} __device__ Own(int x) : v(x + 1) {} };
struct Holder { Own items[2]; int last; };
template <class T> struct Packet {
    static constexpr int size = 8 / sizeof(T);
    T items[size];
    __device__ explicit Packet(long bits) { memcpy(&items, &bits, sizeof(bits)); }
    __device__ T &operator[](int i) { return items[i]; }
};
template <int N> __device__ void grow(int (&a)[N]) { for (int &x : a) x += N; }
template <int N> __device__ int fibonacci(int x) { if constexpr (N < 2) return x; else return fibonacci<N - 1>(x) + fibonacci<N - 2>(x + 1); }
template <class T> __device__ int width(T) { return 1; }
template <> __device__ int width(long) { return 2; }
template <class... A> __device__ int total(A... each) { return (each + ...); }
template <class F> __device__ int both(F f) { return f(1) + 10 * f(2); }
__device__ int square(int x) { return x * x; }
template <int (*F)(int)> __device__ int chosen(int x) { return F(x); }
__device__ int through(int (*f)(const int *), int *p) { return f(p); }
__device__ int wide(const short *p) { return *(const int *)p; }
struct Matrix { int a[2][3]; __device__ const int *operator[](int i) const { return a[i]; } };
__device__ void raise(int &x) { x += 3; }
template <void (*F)(int &)> __device__ int after(int x) { F(x); return x; }
struct Pen {
    int x, y;
    __device__ Pen &operator+=(const Pen &other) { x += other.x; y += other.x; return *this; }
    __device__ int after(int *p) const { *p = 50; return x; }
    __device__ const int &first() const { return x; }
    __device__ int plus(int n) const { return x + n; }
    __device__ int grow() { return ++x; }
};
__device__ int stale(const Pen &pen, int *p) { next(p); return pen.x; }
__device__ int stale(const long long &n, long *p) { *p = 8; return n; }
__device__ int cleared(const int &n, int rows[2][2]) { rows[1][0] = 0; int *p = &rows[0][1]; return *p = 6, n; }
__device__ int added(const int &a, int b) { return a + b; }
__device__ int waited(const Pen &pen) { __syncthreads(); __syncthreads(); return pen.y; }
__device__ const int &larger(const int &a, const int &b) { return a < b ? b : a; }
__device__ const int *second(const Pen &pen) { return &pen.y; }
__device__ int &doubled(int &x) { return x *= 2; }
__device__ int countdown(const int &n, int *p) { return n ? --*p, 1 + countdown(n, p) : 0; }
struct Grid {
    int *items, width;
    __device__ int *at(int row) { return &items[row * width]; }
    __device__ void set(int row, int x) { *at(row) = x; }
};
__device__ void clear(Grid &grid) { grid.set(3, -grid.items[7] - 1); }
constexpr int bits_of(int n) { int bits = 0; while (n >>= 1) bits++; return bits; }
"""  # noqa: E501
BODIES = """
int i = t; o[0] = i++; o[1] = ++i; o[2] = i--; o[i - t + 2]++; o[4] = o[5] = i += 3;
int i = 0; o[i++] = 5; o[i++] = 6; if (t > 3 && i++ > 1) o[i] = 7; o[4] = t & 1 ? i++ : --i; o[5] = i;
int i = 0; o[i] = i++; o[++i] = i; o[3] = i;
int n = t; o[0] = next(&n); o[1] = n; o[2] = next(&n) > 9 || next(&n); o[3] = n; o[4] += next(o + 4);
o[0] = UNWRAPPED * 2; o[1] = LIMIT - t; o[2] = TABLE[t & 1][t % 3]; int a = t, b = 1; SWAP(a, b); o[3] = a - b;
int x = 1; { float x = 2.5f; o[0] = x * 2; } { int y; if (t) y = 16777217; else y = 1; o[1] = y + x; }
int lambda = t, l = 2, min = 3, range = 4, px = 5, unused; for (int i = 0; i < range; i++) o[i] = lambda + l * min - px;
Point a = {t, 2}, b = a; b.x++; a.y = b.x; a.x = a.y + 1; o[0] = times(a); o[1] = times(b) + times(t); a += a; o[2] = a.y;
Shape s = {{1, t}, {250}}; s.tags[t % 3] += 10; Shape c = s; c.corner.y--; o[0] = c.tags[0] + c.corner.y + s.corner.y;
Span s = {o, 3}; s.items += 2; for (int i = 0; i < s.count; i++) s.items[i] = t + i;
Pair<int> p = {t, 2}; Pair<float> q = {0.5f, 2}; o[0] = p.sum() + 2 * q.sum();
o[0] = t; o[1] = before(o + 1); *middle(o, 7) = 4; at(o, 5) = 2; at(o, 5) += at(o, 3); int *p = o + 6; o[6] = p - o + (p > o);
o[0] = 2; o[1] = t; scale(o, o[0]); scale(o, 3); int &r = o[2]; r = 4; r++; int v = 1, &w = v; w += t; o[3] = v;
int m[3][4] = {1, 2, 3, 4, 5, 6, t}; int *flat = &m[0][0], *row = m[1]; o[0] = corner(m) + flat[5] + row[-1]; int (*r)[4] = m + 1; o[1] = r[0][1];
int a[2] = {1, t}, *p = t & 1 ? a : o, *none = nullptr; p[1] += 5; o[2] = a[1] + !none + (p != 0);
*(float *)o = 1.5f; ((short *)o)[3] = -t; ((char *)(o + 2))[1] = 3; *(long *)(o + 4) = -5l * t;
remembered(true); o[0] = remembered(false);
o[0] = step<true, 4>(t) + step<false, 2 + 1>(-t); o[1] = half_of(-t) + 2 * half_of(0.5f + t) + half_of(7u);
for (int i = 0; i < 8; i++) switch ((t + i) % 5) { case 0: continue; default: o[i] = 1; case 2: o[i] += 2; break; case 3: { o[i] = 9; } }
int i = 0; do { if (++i % 2) continue; o[i] = t; } while (i < 5); for (;;) if (++i > t) break; o[7] = i;
int n = 3, i, j; for (i = 0; i < n; i++) if (n < 6) n++; for (j = 0; j < 3; j++) o[j] = n + i; o[3] = 2; for (int k = 0; k < o[3]; k++) if (k < 3) o[3]++;
for (int i = 7; i >= 0; i -= 3) o[i] = i; for (unsigned u = 2; u < 3; u--) o[5] += u + 1; for (int i = -2; i < blockDim.x; i++) o[6]++; for (float f = 0; f < 1; f += 0.3f) o[2]++;
unsigned char c = 250; for (; c != 4; c++) o[0]++; size_t big = t; o[1] = (big - 1) >> 60; o[2] = sizeof(Shape) - 20 > 0; o[3] = 1 << 31 >> t;
o[0] = 16777217 * 1.0f - 16777217.0; o[1] = (0.1f + 0.2f == 0.3f) + 2 * (t * 0.1f == t * 0.1); o[2] = roundf(t - 8.5f); o[3] = fmodf(-t, 3);
float f = 0; BITS(f) = 0x40400000 + t; o[0] = f; (float &)o[1] = 1.5f; union { float f; unsigned char b[4]; } u = {2.f + t}; o[2] = u.b[2]; u.b[3] = 0x3f; o[3] = 64 * u.f;
Quantized *q = (Quantized *)o; q[1].items[t % 6] = -t; signed char *p = q[2].items + 3; p[-1] = 5; int *x = &((Point *)o)[3].x; x[1] = t;
((Triple *)(o + 1))[1] = {t, 2, 3}; o[0] = wide((short *)((Triple *)(o + 1) + 1)); Padded p[2] = {{1, 2, 3}, {4, 5, t}}; o[1] = ((int *)p)[6];
Derived d; d.both = t * 70001; d.high += d.a; Base &base = d; base.a++; o[0] = d.both + d.twice(); Holder h; o[1] = h.items[1].v; Point e{.y = t}; auto [x, y] = e; o[2] = x - y;
Packet<short> p(0x0004000300020001 * t); for (int i = 0; i < p.size; i++) p[i] += i; o[t % 4] = p[t % 4]; memcpy(o + 4, &p, 6); memset(o + 6, t, 5);
int a[3] = {t}; grow(a); for (int x : a) o[0] += x; if (int m = t % 3; m) o[1] = m; o[2] = fibonacci<5>(t) + width(1) + 10 * width(1l) + total(1, t, 3); int b[bits_of(16)] = {1}; o[3] = sizeof(b);
int n = 1, k = t; auto add = [&](int x) { return n += x; }; auto fixed = [=](int x) { return k + x; }; k++; for (int i = 0; i < n && i < 4; i++) add(1); o[0] = both(fixed) + n + k;
int n = 0; o[0] = Pair<int>{1, 2}.sum(); if (next(&n) && false) n = 9; const int k = (next(&n), 3); o[1] = n + k; struct { int x, _x; } s = {1, t}; o[2] = s.x + 2 * s._x;
Matrix m = {{{1, 2, 3}, {4, 5, t}}}; const int *row = m[1]; m.a[1][0] += t; o[0] = row[0] + row[-1] + m[1][2];
o[0] = t; o[1] = chosen<square>(t) + after<raise>(t) + both(square); o[2] = through(before, o + 1); o[3] = (unsigned long)(o + t) & 15; *(int *)(((unsigned long)(o + 4) + 7) & ~7ul) = 9;
Pen v = {t, 2}; v += v; o[0] = v.y; o[1] = stale(v, &v.x); o[2] = v.after(&v.x); o[4] = stale(*(Pen *)(o + 4), o + 4); o[3] = stale({t, 1}, o + 5); long n = 1; o[6] = stale(n, &n); o[7] = 3; o[7] = countdown(o[7], o + 7);
Pen v = {t, 2}; o[0] = added(v.x, v.grow()); o[1] = v.plus(v.grow()); const int &x = v.first(), *y = second(v); v = {7, 8}; o[2] = x + *y; int a = t, b = 9; const int &most = larger(a, b); a++, b--; o[3] = most; o[4] = larger(t, 4);
__shared__ Pen pen; pen.y = 1; __syncthreads(); if (t) o[0] = waited(pen); else { __syncthreads(); pen.y = 5; __syncthreads(); }
Pen own = {5, 6}; o[6] = (t & 1 ? own : *(Pen *)o).y; int a = t, b = 9; raise((a > b ? a : b) = 0); raise(t & 1 ? a : o[2]); raise(++b); raise((o[3] = 1, b)); doubled(a) += 1; o[0] = a; o[1] = b; Pen p = {1, 2}, q = {3, 4}; (t & 2 ? p : q).y++; o[4] = p.y + stale(t & 4 ? p : q, &q.x); auto f = [&](const int &x) { a = 70; return x; }; o[5] = f(a) + f(1);
o[6] = 3; o[7] = cleared(o[6], (int (*)[2])(o + 4)); Grid grid = {o, 2}; grid.set(1, t); clear(grid); *grid.at(2) += 4; const int &width = grid.width; grid.width = 1; o[0] = width;
int j = t % 4; while (int left = 5 - j) { if (++j == 3) continue; o[0] += left; } for (int i = 0; int bit = t >> i; i++) o[1] += bit; switch (int k = t % 3) { case 1: o[2] = k; } constexpr int most = std::max({2, 5, 3}); int a[most] = {std::min({t, 7, 40 - t})}; o[3] = a[0] + sizeof(a);
int i = 0; while (i < 7 && (o[7] += i, true)) { switch ((t + i++) % 4) { case 1: continue; case 2: if (t & 4) break; switch (t % 3) { case 0: if (t & 8) break; continue; } o[i - 1] += 5; default: o[i - 1]++; } o[i - 1] *= 2; }
int a[2][2] = {{t, 2}}, n = t; auto first = [a] { return a[0][0]; }; auto count = [n]() mutable { return ++n; }; a[0][0] = 1; count(); o[0] = first(); o[1] = count(); o[2] = n;
""".strip().splitlines()  # noqa: E501
CODE = SHARED + "".join(
    f"__global__ void k{i}(int *o) {{ int t = threadIdx.x; o += 8 * t; {body} }}\n"
    for i, body in enumerate(BODIES)
)


def load(folder, code):
    (folder / "kernels.cu").write_text(code)
    result = translate(str(folder / "kernels.cu"))
    (folder / "translated.py").write_text(result.text, "utf-8")
    return runpy.run_path(folder / "translated.py") | {"refusals": result.refusals}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("constructs")
    return load(folder, CODE), build(folder, CODE, [f"k{i}" for i in range(len(BODIES))])


@needs_compiler
@pytest.mark.parametrize("i", range(len(BODIES)))
def test_like_gcc(cpu, both, i):
    (module, run), (ours, theirs) = both, np.zeros((2, 256), np.int32)
    assert f"k{i}" in module, [x for x in module["refusals"] if f"`k{i}`" in x]
    module[f"k{i}"][1, 32](ours)
    run(i, (1, 1), (32, 1), theirs)
    assert ours.reshape(32, 8).tolist() == theirs.reshape(32, 8).tolist()


def test_what_only_cuda_has(device, tmp_path, capsys):
    code = r"""
        namespace cg = cooperative_groups;
        __constant__ int bias[2];
        __device__ unsigned tickets;
        template <class T> struct Scratch {
            __device__ operator T *() { extern __shared__ int words[]; return (T *)words; }
        };
        __device__ unsigned ticket() { return atomicInc(&tickets, 4); }
        template <class T> __global__ void run(T *o) {
            cg::thread_block block = cg::this_thread_block();
            cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
            int t = block.thread_rank();
            volatile T *mine = Scratch<T>();
            mine[t] = t + bias[1];
            cg::sync(block);
            o += 6 * t;
            o[0] = mine[31 - t];
            o[1] = __shfl_down_sync(~0u, t, 3, 8) + 100 * __shfl_sync(~0u, t, 9, 4);
            o[2] = warp.shfl_up(t, 1) + __shfl_xor_sync(~0u, t, 8, 8);
            o[3] = __syncthreads_count(t < 5) + __any_sync(~0u, t == 3) + __clz(t) + __ffs(t);
            o[4] = __mul24(-t, 0x1000003) + __float2int_rn(t * 0.5f) + __saturatef(t);
            ticket();
            if (t == 2) printf("%s: %3d%% {%-4u} %.2f %x %c\n", "at", -t, t, t / 3.0f, -t, 'a' + t);
        }"""
    module = load(tmp_path, code)
    assert not module["refusals"]
    module["bias"][:], out, tickets = (0, 10), np.zeros((32, 6), np.int32), np.zeros(1, np.uint32)
    module["run"].launch(out.reshape(-1), px.i32, tickets, grid=1, block=32, shared=128)
    assert out[:, :5].tolist() == [
        [
            41 - t,
            (t + 3 if t % 8 < 5 else t) + 100 * (t // 4 * 4 + 1),
            max(t - 1, 0) + (t - 8 if t & 8 else t),
            6 + 32 - t.bit_length() + (t & -t).bit_length(),
            -3 * t + round(t / 2) + min(t, 1),
        ]
        for t in range(32)
    ]
    assert (tickets[0], capsys.readouterr().out) == (32 % 5, "at:  -2% {2   } 0.67 fffffffe c\n")
