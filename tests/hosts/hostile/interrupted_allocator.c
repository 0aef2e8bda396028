/* Ends while it holds its allocator's lock, in the way that its argument says, with an error
 * outstanding that cudatrace would like to report. Needs locking_allocator.c. */
#include "hostile.h"

static void leave(int signal) { _exit(5); }

int main(int count, char **arguments) {
    const char *way = arguments[1];
    CUdeviceptr memory;
    init_context(0);
    EXPECT(2, cuMemAlloc_v2(&memory, 1ull << 50));

    struct sigaction action = {.sa_handler = leave};
    int signal = IS(way, "profiling") ? SIGPROF : SIGTERM;
    if (IS(way, "full-mask")) sigfillset(&action.sa_mask);
    if (IS(way, "no-mask")) action.sa_flags = SA_NODEFER;
    if (IS(way, "own-stack")) {
        stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        CHECK(sigaltstack(&stack, NULL));
        action.sa_flags = SA_ONSTACK | SA_NODEFER;
    }
    CHECK(sigaction(signal, &action, NULL));
    *(int *)dlsym(RTLD_DEFAULT, "signal_inside_malloc") = IS(way, "abort") ? SIGABRT : signal;
    return malloc(1) != NULL;
}
