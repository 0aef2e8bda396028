/* A library with one kernel, KERNEL, which it registers and withdraws as nvcc's code does. */
#include "cuda_api.h"

static void stub(void) {}
static void **fatbin;

__attribute__((constructor)) static void load(void) { fatbin = register_kernel(stub, KERNEL, "sm_75"); }
__attribute__((destructor)) static void unload(void) { __cudaUnregisterFatBinary(fatbin); }

int run(void) {
    int result = cudaLaunchKernel(stub, dim(1, 1, 1), dim(32, 1, 1), NULL, 0, NULL);
    return result ? result : cudaDeviceSynchronize();
}
