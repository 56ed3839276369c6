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

static int cuMemPrefetchAsync(uint64_t address, size_t size, int device, void *stream) {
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

#define OFFER(f) if (!strcmp(name, #f)) *found = (void *)f

int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, int *status) {
    fprintf(stderr, "wanted %s %d\n", name, version);
    *found = (void *)nothing;
    if (!strcmp(name, "cuDeviceGetCount")) *found = (void *)one;
    if (!strcmp(name, "cuFuncGetParamInfo")) *found = 0;
    OFFER(cuDriverGetVersion);
    OFFER(cuStreamIsCapturing);
    OFFER(cuMemAllocManaged);
    OFFER(cuMemPrefetchAsync);
    OFFER(cuMemAdvise);
    OFFER(cuEventElapsedTime);
    OFFER(cuStreamGetCaptureInfo);
    return 0;
}
