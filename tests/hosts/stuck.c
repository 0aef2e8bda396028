/* Programs that are stuck, and programs that only look it. */
#include "scenario.h"
#include <signal.h>

static pthread_barrier_t releaser_is_ready;

static int is_released(void) { return access("release", F_OK) == 0; }

/* The test makes the file once it has seen the report. */
static void *release(void *context) {
    CHECK(cuCtxSetCurrent(context));
    CUfunction peer = load_kernel("peer");
    pthread_barrier_wait(&releaser_is_ready);
    while (!is_released()) usleep(10000);
    CHECK(LAUNCH(peer, new_stream(1)));
    return NULL;
}

static pthread_t get_stuck(void) {
    CUcontext context;
    CHECK(cuCtxGetCurrent(&context));
    CUfunction spinner = load_kernel("spinner");
    CHECK(LAUNCH(load_kernel("finished"), NULL));
    CHECK(cuStreamSynchronize(NULL));
    pthread_barrier_init(&releaser_is_ready, NULL, 2);
    pthread_t releaser = start_thread(release, context);
    /* A report names the oldest call in progress, which must not be the releaser's. */
    pthread_barrier_wait(&releaser_is_ready);
    CHECK(LAUNCH(spinner, NULL));
    puts("launched");
    return releaser;
}

static void blocked(void) {
    pthread_t releaser = get_stuck();
    CHECK(cuStreamSynchronize(NULL));
    pthread_join(releaser, NULL);
}

/* Argument: the milliseconds between queries. */
static void polling(void) {
    pthread_t releaser = get_stuck();
    while (cuStreamQuery(NULL) == 600) usleep(1000 * number_argument(0));
    pthread_join(releaser, NULL);
}

/* A signal that the program blocks in order to wait for it would kill any thread that took it. */
static void signals(void) {
    sigset_t set;
    struct sigaction action;
    int signal;
    CHECK(LAUNCH(load_kernel("finished"), NULL));
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    blocked();
    kill(getpid(), SIGUSR1);
    usleep(100000);
    CHECK(sigwait(&set, &signal));
    for (signal = 1; signal <= SIGRTMAX; signal++)
        if (!sigaction(signal, NULL, &action) && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
            printf("handled %d\n", signal);
}

static void compiling(void) {
    CUmodule module;
    CHECK(cuModuleLoadData(&module, make_fatbin("sm_60 compute_60")->fatbin));
}

/* Argument: a kernel's name. A second stream waits for all of its launches. */
static void long_queue(void) {
    CUfunction function = load_kernel(arguments[0]);
    CUstream first = new_stream(1), second = new_stream(1);
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    for (int launch = 0; launch < 40; launch++) CHECK(LAUNCH(function, first));
    CHECK(cuEventRecord(event, first));
    CHECK(cuStreamWaitEvent(second, event, 0));
    CHECK(LAUNCH(function, second));
    CHECK(cuStreamSynchronize(second));
}

static void short_waits(void) {
    CUfunction function = load_kernel("slow");
    for (int launch = 0; launch < 40; launch++) {
        CHECK(LAUNCH(function, NULL));
        CHECK(cuCtxSynchronize());
    }
}

/* It asks once, and never learns that its work has finished. */
static void idle(void) {
    CHECK(LAUNCH(load_kernel("nccl_slow"), NULL));
    cuStreamQuery(NULL);
    sleep(8);
}

static void stuck_on_the_host(void) {
    CHECK(LAUNCH(load_kernel("finished"), NULL));
    puts("launched");
    while (!is_released()) usleep(10000);
}

MAIN(SCENARIO(blocked), SCENARIO(polling), SCENARIO(signals), SCENARIO(compiling), SCENARIO(long_queue),
     SCENARIO(short_waits), SCENARIO(idle), SCENARIO(stuck_on_the_host))
