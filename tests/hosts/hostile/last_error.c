/* Prints the runtime's last error around launches. The argument says how far it goes. */
#include "hostile.h"

#define SHOW(call) \
    do { \
        int result = (call); \
        printf("%s: %d, then %d\n", #call, result, cudaPeekAtLastError()); \
    } while (0)

static void good(void) {}
static void foreign(void) {}

static int launch(void (*stub)(void), unsigned threads) {
    return cudaLaunchKernel(stub, dim(1, 1, 1), dim(threads, 1, 1), NULL, 0, NULL);
}

int main(int count, char **arguments) {
    void *memory;
    register_kernel(good, "good", "sm_75");
    register_kernel(foreign, "foreign", "sm_90");
    if (IS(arguments[1], "register")) return 1;
    SHOW(cudaGetDeviceCount(&count));
    if (IS(arguments[1], "count")) return 1;
    SHOW(cudaSetDevice(7));
    if (IS(arguments[1], "bad-device")) return 1;
    SHOW(launch(good, 32));
    SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&memory, 1ull << 50));
    SHOW(launch(good, 32));
    SHOW(cudaGetLastError());
    SHOW(launch(good, 4096));
    SHOW(launch(foreign, 32));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(launch(good, 32));
    return 1;
}
