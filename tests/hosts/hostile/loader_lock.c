/* A thread launches, and asks for a missing device, while a constructor, under the loader's lock, waits for
 * it. The library that its argument names calls `while_loading`. */
#include "hostile.h"

static pthread_barrier_t step;
static int result;

static void *launch_when_told(void *unused) {
    init_context(0);
    CUfunction kernel = load_kernel("last");
    CUdevice device;
    /* The simulator takes the loader's lock at a thread's first error. */
    EXPECT(1, cuDeviceGetAttribute(&device, -1, 0) ? 1 : 0);
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
    result = launch_and_wait(kernel);
    EXPECT(101, cuDeviceGet(&device, 7));
    pthread_barrier_wait(&step);
    return NULL;
}

void while_loading(void) {
    pthread_barrier_wait(&step);
    pthread_barrier_wait(&step);
}

int main(int count, char **arguments) {
    pthread_barrier_init(&step, NULL, 2);
    pthread_t thread = start(launch_when_told, NULL);
    pthread_barrier_wait(&step);
    must_open(arguments[1], RTLD_NOW);
    join(thread);
    return printf("last: %d\n", result) < 0;
}
