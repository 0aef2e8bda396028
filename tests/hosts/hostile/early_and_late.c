/* A library that calls CUDA outside `main`, at the moment that WHEN names. */
#include "hostile.h"

static int now(const char *moment) { return IS(getenv("WHEN"), moment); }

static void at_exit(void) {
    /* Registered before cuInit, so the driver has shut down. */
    if (now("after-shutdown")) printf("late: %d\n", cuCtxSynchronize()), printf("late: %d\n", LAUNCH(NULL, NULL));
    else finish();
}

static void first(void) {
    init_context(0);
    CHECK(launch_and_wait(load_kernel("first")));
}

__attribute__((constructor)) static void construct(void) {
    if (now("constructor")) finish();
    if (now("constructor-forks")) {
        int devices;
        EXPECT(3, cuDeviceGetCount(&devices));
        pid_t child = fork();
        if (child == 0) exit(finish());
        CHECK(status_of(child));
    }
    if (now("after-shutdown")) atexit(at_exit), first(), finish();
    if (now("exit-handler")) init_context(0), atexit(at_exit), first();
}
