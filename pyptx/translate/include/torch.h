// What the kernels of PyTorch's extensions use. Only a file that includes its headers gets this.
#pragma once
// An array with N axes. tensors.py translates its methods.
template <class T, size_t N> struct __tensor {
    T *items;
    __ANY std::conditional_t<N == 1, T &, __tensor<T, N - (N > 1)>> operator[](int64_t) const;
    __ANY int64_t size(int64_t) const;
};
namespace at {
typedef __half Half;
typedef __nv_bfloat16 BFloat16;
template <class T> struct DefaultPtrTraits {};
template <class T> struct RestrictPtrTraits {};
#define __ACCESSOR(name) \
    template <class T, size_t N, template <class> class = DefaultPtrTraits, class = int64_t> using name = __tensor<T, N>;
__ACCESSOR(PackedTensorAccessor) __ACCESSOR(PackedTensorAccessor32) __ACCESSOR(PackedTensorAccessor64)
__ACCESSOR(GenericPackedTensorAccessor) __ACCESSOR(TensorAccessor)
template <class T> using opmath_type = std::conditional_t<__is_floating_point(T) && sizeof(T) == 2, float, T>;
template <class T, bool> using acc_type = std::conditional_t<__is_integral(T) && !__is_same(T, bool), int64_t, opmath_type<T>>;

// Enough of the host's side for launches to tell which instances of templates are used.
struct Tensor {
    int64_t size(int64_t) const, stride(int64_t) const, numel() const, dim() const;
    void *data_ptr() const;
    template <class T> T *data_ptr() const;
    template <class T> T *data() const;
#define __PACKED(name) \
    template <class T, size_t N, template <class> class = DefaultPtrTraits, class = int64_t> __tensor<T, N> name() const;
    __PACKED(packed_accessor) __PACKED(packed_accessor32) __PACKED(packed_accessor64)
};
}
#define __DISPATCH(T, ...) { using scalar_t = T; (__VA_ARGS__)(); }
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) __DISPATCH(float, __VA_ARGS__) __DISPATCH(double, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(type, name, ...) \
    AT_DISPATCH_FLOATING_TYPES(type, name, __VA_ARGS__) __DISPATCH(at::Half, __VA_ARGS__)
namespace c10 { using at::Half, at::BFloat16; }
namespace torch { using namespace at; }
template <class T> __ANY T gpuAtomicAdd(T *p, typename __same<T>::type x) { return atomicAdd(p, x); }
