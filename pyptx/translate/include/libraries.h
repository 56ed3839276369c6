// The most used parts of CUB, libcu++ and <cuda_pipeline.h>.
namespace cub {
#define __CUB_OPERATION(name, ...) \
    struct name { template <class T> __ANY T operator()(T a, T b) const { return __VA_ARGS__; } };
__CUB_OPERATION(Sum, a + b) __CUB_OPERATION(Max, a < b ? b : a) __CUB_OPERATION(Min, b < a ? b : a)
template <class K, class V> struct KeyValuePair {
    typedef K Key;
    typedef V Value;
    K key;
    V value;
    KeyValuePair() = default;
    __ANY KeyValuePair(K key, V value) : key(key), value(value) {}
};
// Of equal values, the one with the lower key.
#define __CUB_PICK(name, op) __CUB_OPERATION(name, b.value op a.value || (b.value == a.value && b.key < a.key) ? b : a)
__CUB_PICK(ArgMax, >) __CUB_PICK(ArgMin, <)
enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

// pyptx's collectives find their own memory, so `TempStorage` is empty.
#define __COLLECTIVE(name) struct TempStorage {}; name() = default; __ANY name(TempStorage &) {}
template <class T, class Op> __ANY T __block_reduce(T x, Op op) {
    return __python<T>("px.block.reduce({}, {})", x, [&](T a, T b) -> T { return op(a, b); });
}
template <class T, class Op> __ANY T __block_scan(T x, Op op) {
    return __python<T>("px.block.scan({}, {})", x, [&](T a, T b) -> T { return op(a, b); });
}
template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_RAKING, int Y = 1, int Z = 1> struct BlockReduce {
    __COLLECTIVE(BlockReduce)
    __ANY static T Sum(T x) { return __python<T>("px.block.sum({})", x); }
    __ANY static T Sum(T x, int count) { return Sum(cooperative_groups::__rank() < count ? x : T{}); }
    template <class Op> __ANY static T Reduce(T x, Op op) { return __block_reduce(x, op); }
    template <int N> __ANY static T Sum(T (&items)[N]) { return Reduce(items, cub::Sum()); }
    template <int N, class Op> __ANY static T Reduce(T (&items)[N], Op op) {
        T own = items[0];
        for (int i = 1; i < N; i++) own = op(own, items[i]);
        return Reduce(own, op);
    }
    template <class Op> __ANY static T Reduce(T x, Op op, int count) {
        struct Item { T x; bool counts; };
        auto both = [&](Item a, Item b) { return b.counts ? Item{op(a.x, b.x), true} : a; };
        return __block_reduce(Item{x, cooperative_groups::__rank() < count}, both).x;
    }
};
template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1> struct BlockScan {
    __COLLECTIVE(BlockScan)
    __ANY static void InclusiveSum(T x, T &out) { out = __python<T>("px.block.scan({})", x); }
    __ANY static void ExclusiveSum(T x, T &out) { out = __python<T>("px.block.scan({}, exclusive=True)", x); }
    __ANY static void InclusiveSum(T x, T &out, T &total) { InclusiveSum(x, out), total = BlockReduce<T, X>::Sum(x); }
    __ANY static void ExclusiveSum(T x, T &out, T &total) { ExclusiveSum(x, out), total = BlockReduce<T, X>::Sum(x); }
    template <int N> __ANY static void ExclusiveSum(T (&items)[N], T (&out)[N]) { __sums<false>(items, out); }
    template <int N> __ANY static void InclusiveSum(T (&items)[N], T (&out)[N]) { __sums<true>(items, out); }
    template <int N> __ANY static void ExclusiveSum(T (&items)[N], T (&out)[N], T &total) { __sums<false>(items, out, total); }
    template <int N> __ANY static void InclusiveSum(T (&items)[N], T (&out)[N], T &total) { __sums<true>(items, out, total); }
    template <bool IS_INCLUSIVE, int N> __ANY static void __sums(T (&items)[N], T (&out)[N], T &total) {
        T all = BlockReduce<T, X>::Sum(items);
        __sums<IS_INCLUSIVE>(items, out);
        total = all;
    }
    template <bool IS_INCLUSIVE, int N> __ANY static void __sums(T (&items)[N], T (&out)[N]) {
        T sum = items[0];
        for (int i = 1; i < N; i++) sum += items[i];
        ExclusiveSum(sum, sum);
        for (int i = 0; i < N; i++) {
            T next = sum + items[i];
            out[i] = IS_INCLUSIVE ? next : sum;
            sum = next;
        }
    }
    template <class Op> __ANY static void InclusiveScan(T x, T &out, Op op) { out = __block_scan(x, op); }
};
// Only the striped ways differ in which thread has which item.
enum BlockLoadAlgorithm { BLOCK_LOAD_DIRECT, BLOCK_LOAD_STRIPED, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE };
enum BlockStoreAlgorithm { BLOCK_STORE_DIRECT, BLOCK_STORE_STRIPED, BLOCK_STORE_VECTORIZE, BLOCK_STORE_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE };
template <int THREADS, int N, bool IS_STRIPED> __ANY int __place(int i) {
    return IS_STRIPED ? i * THREADS + cooperative_groups::__rank() : cooperative_groups::__rank() * N + i;
}
template <class T, int X, int N, BlockLoadAlgorithm WAY = BLOCK_LOAD_DIRECT> struct BlockLoad {
    __COLLECTIVE(BlockLoad)
    __ANY static void Load(const T *from, T (&items)[N], int count = X * N) {
        for (int i = 0; i < N; i++)
            if (int at = __place<X, N, WAY == BLOCK_LOAD_STRIPED>(i); at < count) items[i] = from[at];
    }
    __ANY static void Load(const T *from, T (&items)[N], int count, T otherwise) {
        for (int i = 0; i < N; i++) items[i] = otherwise;
        Load(from, items, count);
    }
};
template <class T, int X, int N, BlockStoreAlgorithm WAY = BLOCK_STORE_DIRECT> struct BlockStore {
    __COLLECTIVE(BlockStore)
    __ANY static void Store(T *to, T (&items)[N], int count = X * N) {
        for (int i = 0; i < N; i++)
            if (int at = __place<X, N, WAY == BLOCK_STORE_STRIPED>(i); at < count) to[at] = items[i];
    }
};
template <class T, int N = 32> struct WarpScan {
    __COLLECTIVE(WarpScan)
    typedef cooperative_groups::thread_block_tile<N> Tile;
    __ANY static void InclusiveSum(T x, T &out) { out = cooperative_groups::inclusive_scan(Tile(), x); }
    __ANY static void ExclusiveSum(T x, T &out) { out = cooperative_groups::exclusive_scan(Tile(), x); }
};
template <class T, int N = 32> struct WarpReduce {
    __COLLECTIVE(WarpReduce)
    template <class Op> __ANY static T Reduce(T x, Op op) {
        cooperative_groups::thread_block_tile<N> tile;
        for (int step = 1; step < N; step *= 2) x = op(x, tile.shfl_down(x, step));
        return x;  // for the first lane
    }
    __ANY static T Sum(T x) { return Reduce(x, cub::Sum()); }
};
}

// Every asynchronous copy is done at once, so waiting for one is at most a barrier.
template <class A, class B> __ANY void __pipeline_memcpy_async(A *to, const B *from, size_t bytes, size_t zeros = 0) {
    memcpy(to, from, bytes - zeros);
    memset((char *)to + bytes - zeros, 0, zeros);
}
__ANY inline void __pipeline_commit() {}
__ANY inline void __pipeline_wait_prior(size_t) {}

namespace cuda {
enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };
namespace std {
enum memory_order { memory_order_relaxed, memory_order_consume, memory_order_acquire,
                    memory_order_release, memory_order_acq_rel, memory_order_seq_cst };
}
using std::memory_order, std::memory_order_relaxed, std::memory_order_acquire;
using std::memory_order_release, std::memory_order_acq_rel, std::memory_order_seq_cst;

template <thread_scope Scope> struct barrier {
    typedef uint64_t arrival_token;
    uint64_t state;  // how many are expected, in its top 16 bits, and all arrivals so far below them
    __ANY arrival_token arrive(unsigned count = 1) {
        uint64_t old = __python<uint64_t>("px.atomic.add({}, {}, {}, order=\"acq_rel\")", &state, (uint64_t)count);
        return (old << 16 >> 16) / (old >> 48);
    }
    __ANY void wait(arrival_token phase) {
        uint64_t now;
        do now = __python<uint64_t>("px.atomic.load({}, {}, order=\"acquire\")", &state);
        while ((now << 16 >> 16) / (now >> 48) == phase);
    }
    __ANY void arrive_and_wait() { wait(arrive()); }
};
template <thread_scope Scope> __ANY void init(barrier<Scope> *gate, unsigned count) { gate->state = (uint64_t)count << 48; }

template <size_t N> struct aligned_size_t {
    size_t value;
    __ANY explicit constexpr aligned_size_t(size_t bytes) : value(bytes) {}
    __ANY constexpr operator size_t() const { return value; }
};
template <thread_scope Scope, int STAGES> struct pipeline_shared_state {};
template <thread_scope Scope> struct pipeline {
    __ANY static void __meet() { if (Scope != thread_scope_thread) __syncthreads(); }
    __ANY static void producer_acquire() { (void)0; }
    __ANY static void producer_commit() { (void)0; }
    __ANY static void consumer_wait() { __meet(); }
    __ANY static void consumer_release() { __meet(); }
};
__ANY inline pipeline<thread_scope_thread> make_pipeline() { return {}; }
template <int STAGES> __ANY pipeline<thread_scope_block> make_pipeline(
    cooperative_groups::thread_block, pipeline_shared_state<thread_scope_block, STAGES> *) { return {}; }
template <int N> __ANY void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>) {}

template <class A, class B, class Size, class Sync> __ANY void memcpy_async(A *to, const B *from, Size bytes, const Sync &) {
    memcpy(to, from, (size_t)bytes);
}
template <class Group, class T, class Size, class Sync>
__ANY void memcpy_async(const Group &group, T *to, const T *from, Size bytes, const Sync &) {
    cooperative_groups::memcpy_async(group, to, from, (size_t)bytes);
}

// Every order is taken for the strongest, which is always right.
#define __FETCH(name, python, item, ...)                                                              \
    __ANY T name(T x, memory_order = memory_order_seq_cst) __VA_ARGS__ {                              \
        return __python<T>("px.atomic." python "({}, {}, {}, order=\"seq_cst\", scope=\"system\")", item, x); \
    }
#define __ATOMIC(item, ...)                                                                           \
    __FETCH(fetch_add, "add", item, __VA_ARGS__) __FETCH(fetch_sub, "sub", item, __VA_ARGS__)         \
    __FETCH(fetch_min, "min", item, __VA_ARGS__) __FETCH(fetch_max, "max", item, __VA_ARGS__)         \
    __FETCH(fetch_and, "and_", item, __VA_ARGS__) __FETCH(fetch_or, "or_", item, __VA_ARGS__)         \
    __FETCH(fetch_xor, "xor", item, __VA_ARGS__) __FETCH(exchange, "exchange", item, __VA_ARGS__)     \
    __ANY void store(T x, memory_order = memory_order_seq_cst) __VA_ARGS__ { exchange(x); }           \
    __ANY T load(memory_order = memory_order_seq_cst) const {                                         \
        return __python<T>("px.atomic.load({}, {}, order=\"seq_cst\", scope=\"system\")", item);      \
    }
template <class T, thread_scope Scope = thread_scope_system> struct atomic_ref {
    T *item;
    __ANY explicit atomic_ref(T &x) : item(&x) {}
    __ATOMIC(item, const)
};
template <class T, thread_scope Scope = thread_scope_system> struct atomic {
    T value;
    __ATOMIC(&value)
};
}
