/* Allocates within and above a quota, by every route. Unless LINKED, it opens the driver locally. */
#include "hostile.h"

#define DRIVER(name) ((__typeof__(&name))dlsym(driver, #name))

static void allocate(const char *route, __typeof__(&cuMemAlloc_v2) function) {
    CUdeviceptr memory;
    printf("%s above: %d\n", route, function(&memory, 2 << 20));
    printf("%s within: %d\n", route, function(&memory, 64));
}

#ifdef LINKED
/* Called, and not passed by address, so that it is bound lazily. */
static CUresult linked(CUdeviceptr *memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
#endif

int main(void) {
    void *driver = must_open("libcuda.so.1", RTLD_NOW), *found;
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CHECK(DRIVER(cuInit)(0));
    CHECK(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
    CHECK(DRIVER(cuCtxSetCurrent)(context));
#ifdef LINKED
    allocate("link", linked);
#endif
    allocate("handle", DRIVER(cuMemAlloc_v2));
    allocate("default", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    CHECK(DRIVER(cuGetProcAddress_v2)("cuGetProcAddress", &found, 12000, 0, NULL));
    __typeof__(&cuGetProcAddress_v2) resolve = found;
    CHECK(resolve("cuMemAlloc", &found, 12000, 0, NULL));
    allocate("resolver", found);

    CHECK(DRIVER(cuModuleLoadData)(&module, ".version 6.0\n.target sm_50\n.visible .entry last()\n{\n  ret;\n}\n"));
    CHECK(DRIVER(cuModuleGetFunction)(&kernel, module, "last"));
    CHECK(resolve("cuLaunchKernel", &found, 12000, 0, NULL));
    int result = ((__typeof__(&cuLaunchKernel))found)(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL);
    return printf("last: %d\n", result ? result : DRIVER(cuCtxSynchronize)()) < 0;
}
