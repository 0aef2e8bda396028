/* Ends as its first argument says, straight after a fault. With a second argument it is another
 * thread that meets the dead context, through that function, and ends the process. */
#include "hostile.h"
#include <assert.h>

static const char *ending;
static CUcontext context;
static pthread_barrier_t ready;

static void end(void) {
    if (IS(ending, "abort")) abort();
    if (IS(ending, "assert")) assert(!"healthy");
    if (IS(ending, "_exit")) _exit(3);
    if (IS(ending, "exit")) exit(3);
    kill(getpid(), SIGKILL);
}

static void *meet_echo(void *function) {
    const char *name;
    CUdeviceptr memory;
    CHECK(cuCtxSetCurrent(context));
    CUfunction kernel = load_kernel("idle");
    pthread_barrier_wait(&ready);
    /* cudatrace does not hook cuFuncGetName. */
    while (IS(function, "cuFuncGetName") ? !cuFuncGetName(&name, kernel)
                                         : !cuMemAlloc_v2(&memory, 8) && !cuMemFree_v2(memory))
        sched_yield();
    end();
    return NULL;
}

int main(int count, char **arguments) {
    ending = arguments[1];
    context = init_context(0);
    CUfunction kernel = load_kernel("last");
    if (count > 2) {
        pthread_barrier_init(&ready, NULL, 2);
        pthread_t other = start(meet_echo, arguments[2]);
        pthread_barrier_wait(&ready);
        launch_and_wait(kernel);
        join(other);
    }
    if (launch_and_wait(kernel)) end();
    return 0;
}
