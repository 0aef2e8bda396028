/* A library whose `run` launches `plugin_kernel`. By default it calls the driver that it links;
 * -DRUNTIME uses the runtime, and -DLOOK_UP finds the launch function by dlsym. */
#define _GNU_SOURCE
#include "cuda_api.h"
#include <dlfcn.h>

#ifndef TARGETS
#define TARGETS "sm_75"
#endif

int run(int *unused) {
#if defined(RUNTIME)
    static char stub;
    register_kernel(&stub, "plugin_kernel", TARGETS);
    return cudaLaunchKernel(&stub, dim(1, 1, 1), dim(32, 1, 1), NULL, 0, NULL) ?: cudaDeviceSynchronize();
#else
#if defined(LOOK_UP)
    __typeof__(&cuLaunchKernel) cuLaunchKernel = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel");
#endif
    init_context(0);
    return LAUNCH(load_kernel("plugin_kernel"), NULL) ?: cuCtxSynchronize();
#endif
}
