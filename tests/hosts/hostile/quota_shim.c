/* A preload that refuses allocations above 1 MiB, however the program finds the function, as
 * GPU-sharing shims do. With CHAINS it takes the next `dlsym` in line, and otherwise glibc's. */
#include "hostile.h"

typedef void *Dlsym(void *, const char *);

static void *real_dlsym(void *handle, const char *name) {
    Dlsym *real = (Dlsym *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
#ifdef CHAINS
    real = (Dlsym *)real(RTLD_NEXT, "dlsym");
#endif
    return real(handle, name);
}

static void *below(const char *name) {
    void *next = real_dlsym(RTLD_NEXT, name);
    return next ? next : real_dlsym(must_open("libcuda.so.1", RTLD_NOW), name);
}

CUresult cuMemAlloc_v2(CUdeviceptr *memory, size_t bytes) {
    printf("shim: %zu\n", bytes);
    return bytes > 1 << 20 ? 2 : ((__typeof__(&cuMemAlloc_v2))below("cuMemAlloc_v2"))(memory, bytes);
}

CUresult cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status) {
    int result = ((__typeof__(&cuGetProcAddress_v2))below("cuGetProcAddress_v2"))(name, out, version, flags, status);
    if (IS(name, "cuMemAlloc")) *out = cuMemAlloc_v2;
    if (IS(name, "cuGetProcAddress") && version >= 12000) *out = cuGetProcAddress_v2;
    return result;
}

void *dlsym(void *handle, const char *name) {
    if (IS(name, "cuMemAlloc_v2")) return cuMemAlloc_v2;
    if (IS(name, "cuGetProcAddress_v2")) return cuGetProcAddress_v2;
    return real_dlsym(handle, name);
}
