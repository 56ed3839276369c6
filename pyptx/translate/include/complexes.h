// <cuComplex.h>. Only a file that includes it gets this.
#pragma once
#define __COMPLEX(C, T, F)                                                                         \
    typedef T##2 C;                                                                                \
    __ANY inline C make_##C(T real, T imaginary) { return make_##T##2(real, imaginary); }          \
    __ANY inline T cuCreal##F(C a) { return a.x; }                                                 \
    __ANY inline T cuCimag##F(C a) { return a.y; }                                                 \
    __ANY inline T cuCabs##F(C a) { return hypot(a.x, a.y); }                                      \
    __ANY inline C cuConj##F(C a) { return {a.x, -a.y}; }                                          \
    __ANY inline C cuCadd##F(C a, C b) { return {a.x + b.x, a.y + b.y}; }                          \
    __ANY inline C cuCsub##F(C a, C b) { return {a.x - b.x, a.y - b.y}; }                          \
    __ANY inline C cuCmul##F(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }  \
    __ANY inline C cuCfma##F(C a, C b, C c) { return cuCadd##F(cuCmul##F(a, b), c); }              \
    __ANY inline C cuCdiv##F(C a, C b) {                                                           \
        T size = cuCabs##F(b); /* its square could overflow */                                     \
        C turned = cuCmul##F(a, {b.x / size, -b.y / size});                                        \
        return {turned.x / size, turned.y / size};                                                 \
    }
__COMPLEX(cuFloatComplex, float, f) __COMPLEX(cuDoubleComplex, double, )
typedef cuFloatComplex cuComplex;
__ANY inline cuComplex make_cuComplex(float real, float imaginary) { return make_float2(real, imaginary); }
__ANY inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex a) { return make_double2(a.x, a.y); }
__ANY inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex a) { return make_float2(a.x, a.y); }
