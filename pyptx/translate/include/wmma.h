// <mma.h>. CUDA leaves open which element a lane holds, so fragments have the layout of `mma.sync`:
// they are blocks of 16 by 16, filled up with zeros, and each lane has eight numbers of each.
namespace nvcuda { namespace wmma {
struct matrix_a {}; struct matrix_b {}; struct accumulator {}; struct row_major {}; struct col_major {};
enum layout_t { mem_row_major, mem_col_major };
namespace precision { struct tf32 {}; }

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    static_assert(K == 16 && M * N == 256, "WMMA's tf32, double and sub-byte fragments are not supported");
    static constexpr int __rows = __is_same(Use, matrix_b) ? K : M;
    static constexpr int __columns = __is_same(Use, matrix_a) ? K : N;
    static constexpr int num_elements = __rows == 32 || __columns == 32 ? 16 : 8;
    static constexpr int num_storage_elements = num_elements;
    typedef T element_type, storage_element_type;
    T x[K == 16 && M * N == 256 ? num_elements : -1];  // a failed static_assert leaves a class usable

    // Of x[i], along the product's depth or its width, and along the other axis.
    __ANY static int __along(int i) {
        int place = __python_index("px.lane_id()") % 4;
        if (sizeof(T) == 1) return 4 * place + i % 4;
        return 2 * place + i % 2 + 8 * (__is_same(Use, matrix_b) ? i / 2 % 2 : i / 4 % 2);
    }
    __ANY static int __across(int i) {
        int group = __python_index("px.lane_id()") / 4;
        return group + 8 * (sizeof(T) == 1 || __is_same(Use, matrix_b) ? i / 4 % 2 : i / 2 % 2);
    }
    // Where x[i] lies in memory, or -1 if it only fills up a block.
    __ANY static int __offset(int i, unsigned pitch, bool is_by_rows) {
        int row = __is_same(Use, matrix_b) ? __along(i) : __across(i);
        int column = __is_same(Use, matrix_b) ? __across(i) : __along(i);
        if (__rows == 32) row += i / 8 * 16;
        if (__columns == 32) column += i / 8 * 16;
        if (row >= __rows || column >= __columns) return -1;
        return is_by_rows ? row * pitch + column : column * pitch + row;
    }
};

template <class F> __ANY void fill_fragment(F &f, typename F::element_type value) {
    for (int i = 0; i < F::num_elements; i++) f.x[i] = value;
}
template <class F, class T> __ANY void load_matrix_sync(F &f, const T *from, unsigned pitch, layout_t layout) {
    __syncwarp();
    for (int i = 0; i < F::num_elements; i++) {
        const int at = F::__offset(i, pitch, layout == mem_row_major);
        f.x[i] = (F::__rows == 8 || F::__columns == 8) && at < 0 ? T(0) : from[at];
    }
    __syncwarp();
}
template <class Use, int M, int N, int K, class T, class Layout>
__ANY void load_matrix_sync(fragment<Use, M, N, K, T, Layout> &f, const typename __same<T>::type *from, unsigned pitch) {
    load_matrix_sync(f, from, pitch, __is_same(Layout, row_major) ? mem_row_major : mem_col_major);
}
template <class F, class T> __ANY void store_matrix_sync(T *to, const F &f, unsigned pitch, layout_t layout) {
    __syncwarp();
    for (int i = 0; i < F::num_elements; i++) {
        const int at = F::__offset(i, pitch, layout == mem_row_major);
        if (!(F::__rows == 8 || F::__columns == 8) || at >= 0) to[at] = f.x[i];
    }
    __syncwarp();
}
template <class D, class A, class B, class C> __ANY void mma_sync(D &d, A a, B b, C c) {
    static_assert(!__is_same(typename A::element_type, unsigned char), "WMMA of unsigned bytes is not supported");
    d = __python<D>("RESULT(warp_product({}.x, {}.x, {}.x, type({})))", a, b, c, typename D::element_type());
}
} }
