// <cooperative_groups.h>, with its reductions, scans and copies.
namespace cooperative_groups {
__ANY inline unsigned __lane() { return __python_index("px.lane_id()"); }
__ANY inline unsigned __rank() { return __python_index("thread_rank()"); }
__ANY inline unsigned __threads() { return blockDim.x * blockDim.y * blockDim.z; }

struct thread_block {
    __ANY static void sync() { __syncthreads(); }
    __ANY static unsigned thread_rank() { return __rank(); }
    __ANY static unsigned size() { return __threads(); }
    __ANY static unsigned num_threads() { return __threads(); }
    __ANY static dim3 group_index() { return blockIdx; }
    __ANY static dim3 thread_index() { return threadIdx; }
    __ANY static dim3 group_dim() { return blockDim; }
    __ANY static dim3 dim_threads() { return blockDim; }
};
__ANY inline thread_block this_thread_block() { return {}; }

struct grid_group {
    __ANY static void sync() { __python("px.sync_grid()"); }
    __ANY static bool is_valid() { return true; }
    __ANY static uint64_t block_rank() { return blockIdx.x + gridDim.x * (blockIdx.y + (uint64_t)gridDim.y * blockIdx.z); }
    __ANY static uint64_t num_blocks() { return (uint64_t)gridDim.x * gridDim.y * gridDim.z; }
    __ANY static uint64_t thread_rank() { return block_rank() * __threads() + __rank(); }
    __ANY static uint64_t size() { return num_blocks() * __threads(); }
    __ANY static uint64_t num_threads() { return size(); }
    __ANY static dim3 block_index() { return blockIdx; }
    __ANY static dim3 group_dim() { return gridDim; }
    __ANY static dim3 dim_blocks() { return gridDim; }
};
__ANY inline grid_group this_grid() { return {}; }

// `Outer` is the size of the tile that it was cut from, or 0 for a block.
template <unsigned N, unsigned Outer> struct __tile {
    __ANY static constexpr unsigned size() { return N; }
    __ANY static constexpr unsigned num_threads() { return N; }
    __ANY static unsigned thread_rank() { return N == 32 ? __lane() : __lane() % N; }
    __ANY static unsigned __first() { return N == 32 ? 0 : __lane() / N * N; }
    __ANY static unsigned __mask() { return N == 32 ? ~0u : ~0u >> (32 - N) << __first(); }
    __ANY static unsigned meta_group_rank() { return Outer ? __lane() % Outer / N : __rank() / N; }
    __ANY static unsigned meta_group_size() { return Outer ? Outer / N : (__threads() + N - 1) / N; }
    __ANY static void sync() { __syncwarp(__mask()); }
    template <class T> __ANY static T shfl(T x, int n) { return __shfl_sync(__mask(), x, n, N); }
    template <class T> __ANY static T shfl_xor(T x, int n) { return __shfl_xor_sync(__mask(), x, n, N); }
    template <class T> __ANY static T shfl_up(T x, int n) { return __shfl_up_sync(__mask(), x, n, N); }
    template <class T> __ANY static T shfl_down(T x, int n) { return __shfl_down_sync(__mask(), x, n, N); }
    template <class T> __ANY static unsigned match_any(T x) { return __match_any_sync(__mask(), x) >> __first(); }
    __ANY static unsigned ballot(int x) { return __ballot_sync(__mask(), x) >> __first(); }
    __ANY static int any(int x) { return __any_sync(__mask(), x); }
    __ANY static int all(int x) { return __all_sync(__mask(), x); }
};
template <class Parent> constexpr unsigned __outer = 0;
template <unsigned N, unsigned Outer> constexpr unsigned __outer<__tile<N, Outer>> = N;
template <unsigned N, class Parent = void>
using thread_block_tile = std::enable_if_t<N <= 32 && !(N & (N - 1)), __tile<N, __outer<Parent>>>;
template <unsigned N, class Parent> __ANY thread_block_tile<N, Parent> tiled_partition(Parent) { return {}; }
__ANY inline __tile<1, 1> this_thread() { return {}; }

struct coalesced_group {
    unsigned lanes;
    __ANY unsigned __mask() const { return lanes; }
    __ANY unsigned size() const { return __popc(lanes); }
    __ANY unsigned num_threads() const { return __popc(lanes); }
    __ANY unsigned thread_rank() const { return __popc(lanes & ((1u << __lane()) - 1)); }
    __ANY void sync() const { __syncwarp(lanes); }
    __ANY int any(int x) const { return __any_sync(lanes, x); }
    __ANY int all(int x) const { return __all_sync(lanes, x); }
    __ANY unsigned ballot(int x) const { return __reduce_or_sync(lanes, unsigned(x != 0) << thread_rank()); }
    template <class T> __ANY T shfl(T x, unsigned rank) const {
        unsigned rest = lanes;
        for (unsigned i = 0; i < rank && i < 32; i++) rest &= rest - 1;
        return __shfl_sync(lanes, x, rest ? __ffs(rest) - 1 : __lane());
    }
    template <class T> __ANY T shfl_up(T x, int n) const { return shfl(x, thread_rank() - n); }
    template <class T> __ANY T shfl_down(T x, int n) const { return shfl(x, thread_rank() + n); }
};
__ANY inline coalesced_group coalesced_threads() { return {__activemask()}; }
template <class Group, class T> __ANY coalesced_group labeled_partition(Group group, T label) {
    return {__match_any_sync(group.__mask(), label)};
}
template <class Group> __ANY coalesced_group binary_partition(Group group, bool side) { return labeled_partition(group, int(side)); }

// A block, or a tile whose size is known only at run time.
struct thread_group {
    unsigned lanes;  // none for a block
    __ANY thread_group(thread_block) : lanes(0) {}
    __ANY thread_group(coalesced_group group) : lanes(group.lanes) {}
    template <unsigned N, unsigned Outer> __ANY thread_group(__tile<N, Outer> tile) : lanes(tile.__mask()) {}
    __ANY unsigned size() const { return lanes ? __popc(lanes) : __threads(); }
    __ANY unsigned num_threads() const { return size(); }
    __ANY unsigned thread_rank() const { return lanes ? coalesced_group{lanes}.thread_rank() : __rank(); }
    __ANY void sync() const { if (lanes) __syncwarp(lanes); else __syncthreads(); }
};
template <class Parent, class = std::enable_if_t<!__is_same(Parent, coalesced_group)>>
__ANY thread_group tiled_partition(Parent, unsigned n) { return coalesced_group{~0u >> (32 - n) << __lane() / n * n}; }
template <class Group> __ANY void sync(const Group &group) { group.sync(); }
template <class Group> __ANY void synchronize(const Group &group) { group.sync(); }

#define __OPERATION(name, ...) \
    template <class T> struct name { __ANY T operator()(T a, T b) const { return __VA_ARGS__; } };
__OPERATION(plus, a + b) __OPERATION(less, b < a ? b : a) __OPERATION(greater, a < b ? b : a)
__OPERATION(bit_and, a & b) __OPERATION(bit_or, a | b) __OPERATION(bit_xor, a ^ b)

template <class Group, class T, class Op = plus<T>> __ANY T inclusive_scan(Group group, T x, Op op = {}) {
    for (unsigned step = 1; step < group.size(); step *= 2) {
        T other = group.shfl_up(x, step);
        if (group.thread_rank() >= step) x = op(x, other);
    }
    return x;
}
template <class Group, class T, class Op = plus<T>> __ANY T exclusive_scan(Group group, T x, Op op = {}) {
    T before = group.shfl_up(inclusive_scan(group, x, op), 1);
    return group.thread_rank() ? before : T{};
}
template <unsigned N, unsigned Outer, class T, class Op> __ANY T reduce(__tile<N, Outer> tile, T x, Op op) {
    for (unsigned step = N / 2; step; step /= 2) x = op(x, tile.shfl_xor(x, step));
    return x;
}
template <class T, class Op> __ANY T reduce(coalesced_group group, T x, Op op) {
    return group.shfl(inclusive_scan(group, x, op), group.size() - 1);
}

// The copy is done at once, so waiting for it is only a barrier.
template <class Group, class T> __ANY void memcpy_async(const Group &group, T *to, const T *from, size_t bytes) {
    size_t whole = bytes / sizeof(T);
    for (size_t i = group.thread_rank(); i < whole; i += group.size()) to[i] = from[i];
    if (group.thread_rank() == 0) memcpy(to + whole, from + whole, bytes % sizeof(T));
}
template <class Group> __ANY void wait(const Group &group) { group.sync(); }
template <unsigned N, class Group> __ANY void wait_prior(const Group &group) { group.sync(); }
}
