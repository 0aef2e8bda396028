/* A preload that calls the program back from inside a launch, so that it can leave through
 * cudatrace's hook. Its queries are cancellation points, as a driver's calls may be. */
#include "hostile.h"

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

void (*inside_launch)(void);

CUresult cuLaunchKernel(CUfunction kernel, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
    void (*callback)(void) = inside_launch;
    inside_launch = NULL;
    if (callback) callback();
    return NEXT(cuLaunchKernel)(kernel, a, b, c, d, e, f, shared, stream, arguments, extra);
}

#define CANCELLABLE(name, parameters, arguments) \
    CUresult name parameters { return pthread_testcancel(), NEXT(name) arguments; }
CANCELLABLE(cuDeviceGetCount, (int *count), (count))
CANCELLABLE(cuEventQuery, (CUevent event), (event))
CANCELLABLE(cuStreamWriteValue32_v2, (CUstream s, CUdeviceptr p, uint32_t v, unsigned f), (s, p, v, f))
