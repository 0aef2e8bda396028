/* Launches that nothing waits for until long after one has faulted. */
#include "scenario.h"
#include <signal.h>

static void launch_many(const char *name, int count, CUstream stream) {
    CUfunction function = load_kernel(name);
    while (count--) launch_doomed(function, stream);
}

/* Arguments: how many launches come before the culprit, and how many after. */
static void buried(void) {
    CUfunction bad = load_kernel("bad"), later = load_kernel("later");
    launch_many("earlier", number_argument(0), NULL);
    launch_doomed(bad, NULL);
    for (int left = number_argument(1); left > 0; left--) launch_doomed(later, NULL);
    EXPECT(700, cuCtxSynchronize());
}

/* More distinct kernels than are kept. */
static void flood(void) {
    CUmodule module;
    CUfunction function;
    char name[32];
    CHECK(cuModuleLoadData(&module, make_fatbin("sm_75")->fatbin));
    launch_many("bad", 1, NULL);
    for (int index = 0; index < 2500; index++) {
        sprintf(name, "distinct%d", index);
        CHECK(cuModuleGetFunction(&function, module, name));
        CHECK(LAUNCH(function, NULL));
    }
    EXPECT(700, cuCtxSynchronize());
}

/* Argument: the way in which the program learns that "earlier" has finished. */
static void wait_then_fault(void) {
    CUstream other = new_stream(1);
    CUdeviceptr memory;
    CUevent event;
    int word;
    CHECK(cuMemAlloc_v2(&memory, 4));
    CHECK(cuEventCreate(&event, 0));
    launch_many("earlier", 5, NULL);
    CHECK(cuEventRecord(event, NULL));
#define ON(name) if (!strcmp(arguments[0], name))
    ON("context") CHECK(cuCtxSynchronize());
    ON("stream") CHECK(cuStreamSynchronize(NULL));
    ON("stream-query") CHECK(cuStreamQuery(NULL));
    ON("copy") CHECK(cuMemcpyDtoH_v2(&word, memory, 4));
    ON("other-stream") CHECK(cuStreamSynchronize(other));
    ON("through-event") {
        CHECK(cuStreamWaitEvent(other, event, 0));
        launch_many("dependent", 1, other);
        CHECK(cuStreamSynchronize(other));
    }
    launch_many("bad", 1, NULL);
    ON("event") CHECK(cuEventSynchronize(event));
    ON("event-query") CHECK(cuEventQuery(event));
    launch_many("later", 1, NULL);
    EXPECT(700, cuCtxSynchronize());
}

/* Argument: the number of launches. */
static void healthy(void) {
    CUdeviceptr memory;
    CHECK(cuMemAlloc_v2(&memory, 4));
    launch_many("good", number_argument(0), new_stream(1));
    CHECK(cuCtxSynchronize());
    CHECK(cuMemFree_v2(memory));
}

static void short_lived_streams(void) {
    CUfunction good = load_kernel("good");
    for (int round = 0; round < 1100; round++) {
        CUstream stream = new_stream(1);
        CHECK(LAUNCH(good, stream));
        CHECK(LAUNCH(good, stream));
        CHECK(cuStreamSynchronize(stream));
        CHECK(cuStreamDestroy_v2(stream));
    }
    launch_many("bad", 1, NULL);
    launch_many("later", 2, NULL);
    EXPECT(700, cuCtxSynchronize());
}

static void killed_at_fault(void) {
    launch_many("earlier", 3, NULL);
    EXPECT(700, LAUNCH(load_kernel("bad"), NULL) ?: cuCtxSynchronize());
    raise(SIGKILL);
}

MAIN(SCENARIO(buried), SCENARIO(flood), SCENARIO(wait_then_fault), SCENARIO(healthy), SCENARIO(killed_at_fault),
     SCENARIO(short_lived_streams))
