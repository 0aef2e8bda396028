/* The simulator cannot be unloaded, as NVIDIA's driver can. This is enough of a driver for one
 * launch. It aborts on an event that it did not make since it was loaded. */
#include "cuda_api.h"

static int events;
static uint32_t pinned[1 << 18];

static int known(CUevent event) {
    if (event == NULL || (intptr_t)event > events) abort();
    return 0;
}

CUresult cuInit(unsigned flags) { return getenv("NO_DEVICE") ? 100 : 0; }
CUresult cuDriverGetVersion(int *version) { return *version = 12090, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuCtxGetCurrent(CUcontext *current) { return *current = (CUcontext)8, 0; }
CUresult cuCtxSynchronize(void) { return 0; }
CUresult cuLogsDumpToMemory(unsigned *position, char *text, size_t *size, unsigned flags) { return *size = 0; }
CUresult cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
CUresult cuStreamIsCapturing(CUstream stream, int *status) { return *status = 0; }
CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = (CUevent)(intptr_t)++events, 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return known(event); }
CUresult cuEventQuery(CUevent event) { return known(event); }
CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) { return *memory = pinned, bytes > sizeof pinned ? 2 : 0; }
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *memory, unsigned flags) { return *address = (uintptr_t)memory, 0; }
CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value, unsigned flags) { return *(uint32_t *)address = value, 0; }
CUresult cuLaunchKernel(CUfunction kernel, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    return puts("launched") < 0;
}
