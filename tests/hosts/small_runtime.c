/* A second CUDA runtime, built with -DMAJOR=N. It has no GPU, and cudaRuntimeGetVersion and
 * cudaGetDeviceCount say which one it is. */
#include "cuda_api.h"

void **__cudaRegisterFatBinary(void *wrapper) { return calloc(1, sizeof wrapper); }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = MAJOR * 1000, 0; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = MAJOR, 0; }
