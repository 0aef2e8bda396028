/* Prints each call that changes `errno` or loses a pending `dlerror`. */
#include "hostile.h"

#define WATCH(call) \
    do { \
        REQUIRE(!dlopen("/no/such/library", RTLD_NOW)); \
        errno = EDOM; \
        int result_ = (call), errno_ = errno; \
        const char *error_ = dlerror(); \
        if (errno_ != EDOM) printf("%s set errno to %d\n", #call, errno_); \
        if (!error_ || !strstr(error_, "/no/such/library")) printf("%s lost dlerror\n", #call); \
        result = result ? result : result_; \
    } while (0)

int main(void) {
    CUcontext context;
    CUdeviceptr memory;
    void *function;
    int result = 0;
    WATCH(cuInit(0));
    WATCH(cuDevicePrimaryCtxRetain(&context, 0));
    WATCH(cuCtxSetCurrent(context));
    WATCH(cuGetProcAddress_v2("cuMemFree", &function, 12000, 0, NULL));
    WATCH(cuMemAlloc_v2(&memory, 1ull << 50) != 2);
    WATCH(cuMemAlloc_v2(&memory, 64));
    CUfunction kernel = load_kernel("last");
    WATCH(LAUNCH(kernel, NULL));
    WATCH(cuCtxSynchronize());

    void *driver = must_open("libcuda.so.1", RTLD_NOW);
    errno = EDOM;
    REQUIRE(dlsym(driver, "cuLaunchKernel") && errno == EDOM && !dlerror());
    REQUIRE(!dlsym(driver, "cudaMalloc") && strstr(dlerror(), "cudaMalloc"));
    REQUIRE(!dlsym(RTLD_DEFAULT, "cudaMalloc") && strstr(dlerror(), "cudaMalloc"));
    REQUIRE(dlclose(driver) == 0 && errno == EDOM && !dlerror());
    return printf("last: %d\n", result) < 0;
}
