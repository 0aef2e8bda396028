/* Legal programs that act while another thread is in a call of the tracer's, which the test makes
   slow. The pauses only aim at that moment: a program that misses it is still a correct one. */
#include "scenario.h"

static CUcontext context;
static CUstream stream;
static CUfunction good, bad;
static _Atomic int is_ready;

static void set_up(void) {
    CHECK(cuCtxGetCurrent(&context));
    stream = new_stream(1);
    good = load_kernel_with("good", ".param .u64 data");
    bad = load_kernel("bad");
}

static CUresult launch_good(CUstream on, CUdeviceptr pointer) {
    return cuLaunchKernel(good, 1, 1, 1, 32, 1, 1, 0, on, (void *[]){&pointer}, NULL);
}

static void wait_until_ready(void) {
    while (!is_ready) usleep(100);
}

static void *overtake(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    wait_until_ready();
    usleep(100000);
    CHECK(cuStreamSynchronize(stream));
    launch_doomed(bad, stream);
    return unused;
}

/* The wait for a harmless launch, whose argument looks guilty, meets another thread's fault. */
static void overtaken(void) {
    CUdeviceptr freed;
    set_up();
    CHECK(cuMemAlloc_v2(&freed, 512));
    CHECK(cuMemFree_v2(freed));
    pthread_t thread = start_thread(overtake, NULL);
    is_ready = 1;
    launch_good(stream, freed);
    pthread_join(thread, NULL);
}

static void *launch_three(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    for (int launch = 1; launch <= 3; launch++) {
        is_ready = launch == 3;
        CHECK(launch_good(stream, 0));
    }
    return unused;
}

/* An ended thread's last marker is held up, and lands after many streams have come and gone. */
static void late_marker(void) {
    volatile uint32_t *release;
    CUdeviceptr address;
    set_up();
    CUfunction later = load_kernel("later");
    CHECK(cuMemHostAlloc((void **)&release, 4, CU_MEMHOSTALLOC_DEVICEMAP));
    CHECK(cuMemHostGetDevicePointer_v2(&address, (void *)release, 0));
    *release = 0;
    pthread_t thread = start_thread(launch_three, NULL);
    wait_until_ready();
    usleep(15000);
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuStreamWaitValue32_v2(stream, address, 1, 0));
    pthread_join(thread, NULL);
    for (int count = 0; count < 16; count++) {
        CUstream brief = new_stream(1);
        CHECK(launch_good(brief, 0));
        CHECK(cuStreamSynchronize(brief));
        CHECK(cuStreamDestroy_v2(brief));
    }
    CUstream last = new_stream(1);
    launch_doomed(bad, last);
    for (int count = 0; count < 4; count++) launch_doomed(later, last);
    *release = 1;
    usleep(50000);
    EXPECT(700, cuCtxSynchronize());
}

static void *release_context(void *unused) {
    is_ready = 1;
    CHECK(cuDevicePrimaryCtxRelease_v2(0));
    return unused;
}

static void retained_again(void) {
    CHECK(LAUNCH(load_kernel("old"), NULL));
    pthread_t thread = start_thread(release_context, NULL);
    wait_until_ready();
    usleep(100000);
    init_context(0);
    pthread_join(thread, NULL);
    CHECK(LAUNCH(load_kernel("fresh"), NULL));
    CHECK(cuCtxSynchronize());
}

/* The launch takes two slow queries, and the watchdog starts its own half a second in. */
static void reset_under_watch(void) {
    CHECK(LAUNCH(load_kernel("nccl"), NULL));
    usleep(200000);
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    usleep(700000);
}

static void become_ready(void *unused) {
    (void)unused;
    is_ready = 1;
}

static void *destroy_stream(void *unused) {
    CHECK(cuCtxSetCurrent(context));
    wait_until_ready();
    CHECK(cuStreamDestroy_v2(stream));
    return unused;
}

static void destroyed_by_callback(void) {
    set_up();
    pthread_t thread = start_thread(destroy_stream, NULL);
    CHECK(cuLaunchHostFunc(stream, become_ready, NULL));
    pthread_join(thread, NULL);
}

static void *reset_later(void *unused) {
    wait_until_ready();
    usleep(200000);
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    return unused;
}

/* Untraced, the launch has long returned when the context ends. */
static void reset_during_wait(void) {
    CUfunction endless = load_kernel("endless");
    pthread_t thread = start_thread(reset_later, NULL);
    is_ready = 1;
    LAUNCH(endless, NULL);
    pthread_join(thread, NULL);
}

MAIN(SCENARIO(reset_during_wait), SCENARIO(overtaken), SCENARIO(late_marker), SCENARIO(retained_again), SCENARIO(reset_under_watch),
     SCENARIO(destroyed_by_callback))
