/* A second CUDA runtime, built with -DMAJOR=N. It has no GPU, and cudaRuntimeGetVersion and
 * cudaGetDeviceCount say which one it is. It keeps a last error of its own. */
#include "cuda_api.h"

void **__cudaRegisterFatBinary(void *wrapper) { return calloc(1, sizeof wrapper); }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = MAJOR * 1000, 0; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = MAJOR, 0; }

static cudaError_t last_error;

/* Stands for the many functions that change the last error and are not hooked. */
void set_last_error(cudaError_t code) { last_error = code; }
cudaError_t cudaMalloc(void **pointer, size_t bytes) { return (void)pointer, (void)bytes, last_error = 2; }

cudaError_t cudaGetLastError(void) {
    cudaError_t code = last_error;
    return last_error = 0, code;
}
