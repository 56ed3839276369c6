/* A stand-in for driver 525, for the real cuda-bindings to load. As that driver does, it answers a
   request for any version of a function with the one that CUDA 12.0 has. Most of them do nothing. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static int nothing(void) { return 0; }
static int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
static int one(int *value) { *value = 1; return 0; }

int cuDriverGetVersion(int *version) { *version = 12000; return 0; }

static int cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags) {
    *address = 4096;
    return 0;
}

static int cuMemPrefetchAsync(uint64_t address, size_t size, int device, uint64_t stream) {
    printf("prefetch %ld %zu %d %ld\n", (long)address, size, device, (long)stream);
    return 0;
}

static int cuMemAdvise(uint64_t address, size_t size, int advice, int device) {
    printf("advise %ld %zu %d %d\n", (long)address, size, advice, device);
    return 0;
}

static int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
    *milliseconds = 2.5f;
    return 0;
}

static int cuStreamGetCaptureInfo(void *stream, int *status, uint64_t *id, void **graph,
                                  const uint64_t **nodes, size_t *count) {
    static const uint64_t last[] = {1234};
    *status = 1, *id = 1, *graph = 0, *nodes = last, *count = 1;
    return 0;
}

static _Thread_local void *current;
static int cuCtxGetCurrent(void **context) { *context = current; return 0; }
static int cuCtxSetCurrent(void *context) { current = context; return 0; }

/* Handles and addresses need more than 32 bits, which is all that Windows' `long` has. */
static int handle(uint64_t *made) { *made = 0x700000001; return 0; }

static int cuMemAllocFromPoolAsync(uint64_t *address, size_t size, void *pool, void *stream) {
    static uint64_t next = 0x500000000;
    *address = next;
    next += size;
    return 0;
}

static int cuDeviceGetAttribute(int *value, int which, int device) {
    enum { MAJOR = 75, MINOR = 76, MOST_SHARED = 97 };
    *value = which == MAJOR ? 8 : which == MINOR ? 0 : which == MOST_SHARED ? 48 << 10 : 1;
    return 0;
}

static int cuFuncGetAttribute(int *value, int which, void *function) {
    enum { MOST_THREADS = 0, MOST_DYNAMIC_SHARED = 8 };
    *value = which == MOST_THREADS ? 1024 : which == MOST_DYNAMIC_SHARED ? 48 << 10 : 0;
    return 0;
}

static int cuLinkComplete(void *state, const void **cubin, size_t *size) {
    static const char empty[64] = "\177ELF"; /* a header, and no sections */
    *cubin = empty, *size = sizeof empty;
    return 0;
}

static int cuLaunchKernel(uint64_t function, unsigned x, unsigned y, unsigned z, unsigned width,
                          unsigned height, unsigned depth, unsigned shared, uint64_t stream,
                          void **pointers, void **extra) {
    printf("launch %llx (%u %u %u) (%u %u %u) %u %llx %d ", (long long)function, x, y, z, width,
           height, depth, shared, (long long)stream, pointers != 0);
    for (size_t i = 0; i < *(size_t *)extra[3]; i++) printf("%02x", ((uint8_t *)extra[1])[i]);
    printf("\n");
    return 0;
}

#define OFFER(f) if (!strcmp(name, #f)) *found = (void *)f

int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, int *status) {
    fprintf(stderr, "wanted %s %d\n", name, version);
    *found = (void *)nothing;
    if (!strcmp(name, "cuDeviceGetCount")) *found = (void *)one;
    if (!strcmp(name, "cuFuncGetParamInfo")) *found = 0;
    if (!strcmp(name, "cuDevicePrimaryCtxRetain")) *found = (void *)handle;
    if (!strcmp(name, "cuModuleGetFunction")) *found = (void *)handle;
    OFFER(cuDriverGetVersion);
    OFFER(cuCtxGetCurrent);
    OFFER(cuCtxSetCurrent);
    OFFER(cuMemAllocFromPoolAsync);
    OFFER(cuDeviceGetAttribute);
    OFFER(cuFuncGetAttribute);
    OFFER(cuLinkComplete);
    OFFER(cuLaunchKernel);
    OFFER(cuStreamIsCapturing);
    OFFER(cuMemAllocManaged);
    OFFER(cuMemPrefetchAsync);
    OFFER(cuMemAdvise);
    OFFER(cuEventElapsedTime);
    OFFER(cuStreamGetCaptureInfo);
    return 0;
}
