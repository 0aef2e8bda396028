/* A libcuda.so.1 that breaks everything that scripts/gpu-check assumes of a driver. */
#include <stdlib.h>
#include <sys/mman.h>

enum { PCI_BUS = 33, ILLEGAL_ADDRESS = 700 };

static int has_read_mask, devices;
static void *pinned;

static int devices_in_mask(void) {
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    return mask && (*mask == '\0' || *mask == ' ') ? 0 : 2;
}

int cuDriverGetVersion(void) {
    devices = devices_in_mask();
    has_read_mask = 1;
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = has_read_mask ? devices : devices_in_mask();
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == PCI_BUS ? 9 - device : 7;
    return 0;
}

int cuMemHostAlloc(void **address, size_t size) {
    *address = pinned = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return 0;
}

int cuCtxSynchronize(void) {
    mprotect(pinned, 1, PROT_NONE);
    return ILLEGAL_ADDRESS;
}

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuLibraryLoadData)
SUCCEEDS(cuLibraryGetKernel)
SUCCEEDS(cuLibraryGetModule)
SUCCEEDS(cuKernelGetFunction)
SUCCEEDS(cuKernelGetAttribute)
SUCCEEDS(cuFuncGetName)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventQuery)
