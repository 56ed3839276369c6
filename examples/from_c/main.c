/* Launches a Python kernel from C, with only the driver:
 *
 *     pyptx build blas.py --header blas.h
 *     cc main.c -I/usr/local/cuda/include -lcuda -o main && ./main
 */
#include <cuda.h>
#include <stdio.h>

#include "blas.h"

#define N 1000
#define TRY(call) \
    if ((status = (call))) return fprintf(stderr, "%s gave %d\n", #call, (int)status), 1

int main(void) {
    CUresult status;
    CUcontext context;
    blas_module module;
    float values[N];
    px_f32_1d x = {0, {N}, {1}}, y = x;

    TRY(cuInit(0));
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    TRY(cuCtxSetCurrent(context));
    TRY(blas_load(&module));

    for (int i = 0; i < N; i++) values[i] = (float)i;
    TRY(cuMemAlloc(&x.data, sizeof values));
    TRY(cuMemAlloc(&y.data, sizeof values));
    TRY(cuMemcpyHtoD(x.data, values, sizeof values));
    TRY(cuMemcpyHtoD(y.data, values, sizeof values));
    TRY(blas_saxpy(&module, px_grid(4, 256), 2.0f, x, y));
    TRY(cuMemcpyDtoH(values, y.data, sizeof values));

    int wrong = blas_failed(&module);
    for (int i = 0; i < N; i++) wrong |= values[i] != 3.0f * (float)i;
    puts(wrong ? "wrong" : "right");
    blas_unload(&module);
    return wrong;
}
