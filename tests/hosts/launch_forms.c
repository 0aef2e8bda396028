/* Launches `ns::fill<float>` once. The arguments say which function launches it, how that function
 * is found, and how the kernel is. */
#define _GNU_SOURCE
#include "cuda_api.h"
#include <dlfcn.h>

#define KERNEL "_ZN2ns4fillIfEEvPT_i"
#define FIND(function) ((__typeof__(&function))find(#function, function, function##_ptsz))
#define IS(text, wanted) !strcmp(text, wanted)

static const char *route;
static int per_thread;
static void stub(void) {}

static void *find(const char *name, void *linked, void *linked_per_thread) {
    char symbol[64];
    void *found = NULL, *library = dlopen(strstr(name, "cuda") ? "libcudart.so.13" : "libcuda.so.1", RTLD_NOW);
    snprintf(symbol, sizeof symbol, "%s%s", name, per_thread ? "_ptsz" : "");
    if (IS(route, "link")) return per_thread ? linked_per_thread : linked;
    if (IS(route, "dlsym")) return dlsym(library, symbol);
    if (IS(route, "default")) return dlsym(RTLD_DEFAULT, symbol);
    if (IS(route, "first-resolver")) CHECK(cuGetProcAddress(name, &found, 11080, 2 * per_thread));
    else CHECK(cuGetProcAddress_v2(name, &found, 12000, 2 * per_thread, NULL));
    return found;
}

static void *kernel_from(const char *source) {
    void *module, *kernel;
    if (IS(source, "stub") || IS(source, "runtime-handle")) {
        register_kernel(kernel = stub, KERNEL, "sm_70 sm_75");
        if (IS(source, "runtime-handle")) kernel = NULL, __cudaGetKernel(&kernel, stub);
        return kernel;
    }
    const void *image = make_fatbin("sm_70 sm_75")->fatbin;
    init_context(0);
    if (IS(source, "module")) CHECK(cuModuleLoadData(&module, image));
    else CHECK(cuLibraryLoadData(&module, image, NULL, NULL, 0, NULL, NULL, 0));
    if (IS(source, "library-module")) CHECK(cuLibraryGetModule(&module, module));
    if (strstr(source, "module")) CHECK(cuModuleGetFunction(&kernel, module, KERNEL));
    else CHECK(cuLibraryGetKernel(&kernel, module, KERNEL));
    if (IS(source, "kernel-function")) CHECK(cuKernelGetFunction(&kernel, kernel));
    return kernel;
}

static int launch(const char *form, void *kernel) {
    dim3 grid = {2, 3, 4}, block = {8, 6, 5};
    CUlaunchConfig config = {2, 3, 4, 8, 6, 5, 256};
    cudaLaunchConfig_t runtime_config = {grid, block, 256};
    if (IS(form, "cuLaunchKernel")) return FIND(cuLaunchKernel)(kernel, 2, 3, 4, 8, 6, 5, 256, NULL, NULL, NULL);
    if (IS(form, "cuLaunchCooperativeKernel")) return FIND(cuLaunchCooperativeKernel)(kernel, 2, 3, 4, 8, 6, 5, 256, NULL, NULL);
    if (IS(form, "cuLaunchKernelEx")) return FIND(cuLaunchKernelEx)(&config, kernel, NULL, NULL);
    if (IS(form, "cudaLaunchKernel")) return FIND(cudaLaunchKernel)(kernel, grid, block, NULL, 256, NULL);
    if (IS(form, "__cudaLaunchKernel")) return FIND(__cudaLaunchKernel)(kernel, grid, block, NULL, 256, NULL);
    if (IS(form, "cudaLaunchCooperativeKernel")) return FIND(cudaLaunchCooperativeKernel)(kernel, grid, block, NULL, 256, NULL);
    if (IS(form, "cudaLaunchKernelExC")) return FIND(cudaLaunchKernelExC)(&runtime_config, kernel, NULL);
    exit(99);
}

int main(int count, char **arguments) {
    route = arguments[2];
    per_thread = count > 4;
    printf("launch %d\n", launch(arguments[1], kernel_from(arguments[3])));
}
