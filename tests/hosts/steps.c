/* Takes one step for each argument, such as `select=3` or `launch`, and prints its result. Errors
 * are ignored, so the steps alone decide how the program ends. */
#define _GNU_SOURCE
#include "cuda_api.h"
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Looked up, so that the program starts with no driver. */
#define DRIVER(name) ((__typeof__(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))
#define STEP(name) if (length == strlen(name) && !strncmp(step, name, length))

static char stubs[16], *stub = stubs;
static dim3 grid = {1, 1, 1}, block = {32, 1, 1};
static size_t shared;
static char *pointer;

static int launch(long times) {
    void *arguments[] = {&pointer};
    int result;
    do result = cudaLaunchKernel(stub, grid, block, arguments, shared, NULL);
    while (--times > 0);
    return result;
}

static int add_kernel(const char *name_and_targets) {
    char *name = strdup(name_and_targets), *targets = strchr(name, ',');
    if (targets) *targets++ = 0;
    register_kernel(++stub, name, targets ? targets : "sm_75");
    return 0;
}

/* The child takes the remaining steps. */
static int continue_in_child(void) {
    int status;
    if (!fork()) return 0;
    wait(&status);
    exit(WEXITSTATUS(status));
}

static int compute(long seconds) {
    for (clock_t start = clock(); clock() - start < seconds * CLOCKS_PER_SEC;) continue;
    return 0;
}

static void free_at_exit(void) { printf("at exit %d\n", cudaFree(pointer)); }

static int take(const char *step);

static void *take_on_thread(void *step) { return (void *)(long)take(step); }

static int on_thread(const char *step) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, take_on_thread, (void *)step);
    pthread_join(thread, &result);
    return (int)(long)result;
}

static int take(const char *step) {
    size_t length = strcspn(step, "=");
    const char *value = step + length + (step[length] != 0);
    long number = atol(value);
    int integer;
    void *address;
    cudaFuncAttributes attributes;

    STEP("count") return cudaGetDeviceCount(&integer);
    STEP("select") return cudaSetDevice(number);
    STEP("mask") return setenv("CUDA_VISIBLE_DEVICES", value, 1);
    STEP("kernel") return add_kernel(value);
    STEP("grid") return sscanf(value, "%u,%u,%u", &grid.x, &grid.y, &grid.z) < 1;
    STEP("block") return sscanf(value, "%u,%u,%u", &block.x, &block.y, &block.z) < 1;
    STEP("shared") return (shared = number, 0);
    STEP("allow-shared") return cudaFuncSetAttribute(stub, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, number);
    STEP("launch") return launch(number);
    STEP("sync") return cudaDeviceSynchronize();
    STEP("query") return cudaStreamQuery(NULL);
    STEP("check") return cudaGetLastError();
    STEP("attributes") return cudaFuncGetAttributes(&attributes, stub);
    STEP("peer") return cudaDeviceEnablePeerAccess(number, 0);

    STEP("allocate") return cudaMalloc((void **)&pointer, number << 20);
    STEP("managed") return cudaMallocManaged((void **)&pointer, 4096, CU_MEM_ATTACH_GLOBAL);
    STEP("pinned") return cudaHostAlloc((void **)&pointer, 4096, 0);
    STEP("host") return !(pointer = malloc(4096));
    STEP("offset") return (pointer += number, 0);
    STEP("copy") return cudaMemcpy(pointer, &number, sizeof number, cudaMemcpyHostToDevice);
    STEP("free") return cudaFree(pointer);
    STEP("free-at-exit") return atexit(free_at_exit);

    STEP("init") return DRIVER(cuInit)(0);
    STEP("device") return DRIVER(cuDeviceGet)(&integer, number);
    STEP("context-device") return DRIVER(cuCtxGetDevice)(&integer);
    STEP("look-up") return DRIVER(cuGetProcAddress)(value, &address, 12000, 0);
    STEP("ask-pointer") return DRIVER(cuPointerGetAttribute)(&address, 1, (CUdeviceptr)pointer);
    STEP("register") return DRIVER(cuMemHostRegister_v2)(pointer, 4096, 0);
    STEP("prefetch") return DRIVER(cuMemPrefetchAsync)((CUdeviceptr)pointer, 4096, number, NULL);
    STEP("unpeer") return DRIVER(cuDevicePrimaryCtxRetain)(&address, number) ?: DRIVER(cuCtxDisablePeerAccess)(address);

    STEP("load") return !dlopen(value, RTLD_NOW);
    STEP("thread") return on_thread(value);
    STEP("fork") return continue_in_child();
    STEP("compute") return compute(number);
    STEP("exit") exit(number);
    STEP("_exit") _exit(number);
    STEP("abort") abort();
    STEP("kill") raise(SIGKILL);
    STEP("assert") assert(number);
    fprintf(stderr, "no such step: %s\n", step);
    exit(99);
}

int main(int count, char **steps) {
    setvbuf(stdout, NULL, _IONBF, 0);
    register_kernel(stub, "scale", "sm_75");
    for (int index = 1; index < count; index++) printf("%s %d\n", steps[index], take(steps[index]));
}
