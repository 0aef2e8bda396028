/* A runtime that opens the driver for each call, and closes it before it returns. */
#include "hostile.h"

#define DRIVER(name) ((__typeof__(&name))dlsym(driver, #name))

cudaError_t cudaSetDevice(int device) {
    void *driver = must_open("libcuda.so.1", RTLD_NOW);
    int result = DRIVER(cuInit)(0);
    if (result == 0) result = DRIVER(cuLaunchKernel)((CUfunction)16, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL);
    CHECK(dlclose(driver));
    REQUIRE(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    return result;
}
