/* Work that cannot finish until its launching thread has carried on. */
#include "scenario.h"

/* Arguments: the waiting kernel's name, and the number of rounds. */
static void spin_until_peer(void) {
    CUfunction spinner = load_kernel(arguments[0]), peer = load_kernel("peer"), behind = load_kernel("behind");
    CUstream first = new_stream(1), second = new_stream(1);
    for (int round = number_argument(1); round > 0; round--) {
        CHECK(LAUNCH(spinner, first));
        CHECK(LAUNCH(behind, first));
        CHECK(LAUNCH(peer, second));
    }
    CHECK(cuCtxSynchronize());
}

static void spin_in_updated_graph(void) {
    CUfunction spinner = load_kernel("spinner"), peer = load_kernel("peer");
    CUstream first = new_stream(1), second = new_stream(1);
    CUgraphExec executable = NULL;
    for (int round = 0; round < 200; round++) {
        CUgraph graph;
        CUgraphExecUpdateResultInfo result;
        CHECK(cuStreamBeginCapture_v2(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(LAUNCH(spinner, first));
        CHECK(cuStreamEndCapture(first, &graph));
        CHECK(executable ? cuGraphExecUpdate_v2(executable, graph, &result) : cuGraphInstantiateWithFlags(&executable, graph, 0));
        CHECK(cuGraphLaunch(executable, first));
        CHECK(LAUNCH(peer, second));
        CHECK(cuCtxSynchronize());
    }
}

static void spin_in_new_graphs(void) {
    CUfunction spinner = load_kernel("spinner"), peer = load_kernel("peer");
    CUstream first = new_stream(1), second = new_stream(1);
    CUgraphExec executables[200];
    for (int round = 0; round < 200; round++) {
        CUgraph graph;
        CHECK(cuStreamBeginCapture_v2(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(LAUNCH(spinner, first));
        CHECK(cuStreamEndCapture(first, &graph));
        CHECK(cuGraphInstantiateWithFlags(&executables[round], graph, 0));
    }
    for (int round = 0; round < 200; round++) {
        CHECK(cuGraphLaunch(executables[round], first));
        CHECK(LAUNCH(peer, second));
        CHECK(cuCtxSynchronize());
    }
}

/* Argument: a kernel's name. As an autotuner does, it queues what it will time behind that kernel. */
static void time_behind(void) {
    CUfunction delay = load_kernel(arguments[0]), timed = load_kernel("timed"), peer = load_kernel("peer");
    CUstream first = new_stream(1), second = new_stream(1);
    CHECK(LAUNCH(delay, first));
    for (int launch = 0; launch < 3; launch++) CHECK(LAUNCH(timed, first));
    CHECK(LAUNCH(peer, second));
    CHECK(cuCtxSynchronize());
    launch_doomed(load_kernel("bad"), first);
    cuCtxSynchronize();
}

/* One context waits for an event in another, which this thread has yet to let happen. */
static void context_waits(void) {
    CUcontext waiting = init_context(0);
    CUfunction behind = load_kernel("behind");
    CUstream stream = new_stream(1);
    CUcontext other = init_context(1);
    CUstream spinning = new_stream(1);
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    CHECK(LAUNCH(load_kernel("nccl"), spinning));
    CHECK(cuEventRecord(event, spinning));
    CHECK(cuCtxWaitEvent(waiting, event));
    CHECK(cuCtxSetCurrent(waiting));
    CHECK(LAUNCH(behind, stream));
    CHECK(cuCtxSetCurrent(other));
    CHECK(LAUNCH(load_kernel("peer"), new_stream(1)));
    CHECK(cuStreamSynchronize(stream));
}

static void recaptured(void) {
    CUstream stream = new_stream(1);
    CUfunction old = load_kernel("old"), bad = load_kernel("bad");
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(LAUNCH(old, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuStreamBeginRecaptureToGraph(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, NULL, NULL));
    CHECK(LAUNCH(bad, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    cuGraphLaunch(executable, stream);
    EXPECT(700, cuCtxSynchronize());
}

/* Argument: the name of a kernel that must run on both devices at once. */
static void drive_two_gpus(void) {
    CUcontext contexts[2];
    CUfunction functions[2];
    for (int device = 0; device < 2; device++) {
        contexts[device] = init_context(device);
        functions[device] = load_kernel(arguments[0]);
    }
    for (int launch = 0; launch < 400; launch++) {
        CHECK(cuCtxSetCurrent(contexts[launch % 2]));
        CHECK(LAUNCH(functions[launch % 2], NULL));
    }
    for (int device = 0; device < 2; device++) CHECK(cuCtxSynchronize_v2(contexts[device]));
}

static void wait_for_value(void) {
    CUfunction behind = load_kernel("behind");
    CUstream stream = new_stream(0);
    volatile uint32_t *flag;
    CUdeviceptr address;
    CHECK(cuMemHostAlloc((void **)&flag, 4, CU_MEMHOSTALLOC_DEVICEMAP));
    CHECK(cuMemHostGetDevicePointer_v2(&address, (void *)flag, 0));
    *flag = 0;
    CHECK(cuStreamWaitValue32_v2(stream, address, 1, 0));
    /* The legacy stream is held up as well. */
    for (int launch = 0; launch < 3000; launch++) CHECK(LAUNCH(behind, launch % 2 ? stream : NULL));
    *flag = 1;
    CHECK(cuCtxSynchronize());
}

CUresult cuGraphAddHostNode(CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const void *);

static void wait_for_flag(void *flag) {
    while (!*(volatile int *)flag) usleep(100);
}

static void host_node(void) {
    volatile int flag = 0;
    void *callback[] = {wait_for_flag, (void *)&flag};
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddHostNode(&node, graph, NULL, 0, callback));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphLaunch(executable, NULL));
    flag = 1;
    CHECK(cuCtxSynchronize());
}

/* Argument: the name of the first kernel. The program itself never waits in between. */
static void fault_after(void) {
    CUfunction first = load_kernel(arguments[0]), peer = load_kernel("peer"), bad = load_kernel("bad");
    CUstream stream = new_stream(1), other = new_stream(1);
    CHECK(LAUNCH(first, stream));
    CHECK(LAUNCH(peer, other));
    launch_doomed(bad, other);
    EXPECT(700, cuCtxSynchronize());
}

static void fault_alone(void) {
    launch_doomed(load_kernel("bad"), NULL);
    EXPECT(700, cuCtxSynchronize());
}

static CUcontext context;

static void *launch_many(void *function) {
    CHECK(cuCtxSetCurrent(context));
    for (int launch = 0; launch < 50; launch++) CHECK(LAUNCH(function, CU_STREAM_PER_THREAD));
    return NULL;
}

static void fault_after_threads(void) {
    pthread_t threads[3];
    CHECK(cuCtxGetCurrent(&context));
    for (int index = 0; index < 3; index++) threads[index] = start_thread(launch_many, load_kernel("good"));
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
    fault_alone();
}

/* The first fault shows in a call that is made while the healthy device is current. */
static void fault_on_each_gpu(void) {
    CUstream stream = new_stream(1);
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    launch_doomed(load_kernel("bad_first"), stream);
    init_context(1);
    CHECK(LAUNCH(load_kernel("good"), NULL));
    while (cuEventRecord(event, stream) != 700) usleep(1000);
    EXPECT(700, cuEventDestroy_v2(event));
    CHECK(cuCtxSynchronize());
    launch_doomed(load_kernel("bad_second"), NULL);
    EXPECT(700, cuCtxSynchronize());
}

MAIN(SCENARIO(spin_until_peer), SCENARIO(spin_in_updated_graph), SCENARIO(drive_two_gpus), SCENARIO(wait_for_value),
     SCENARIO(fault_after), SCENARIO(fault_alone), SCENARIO(fault_after_threads), SCENARIO(fault_on_each_gpu),
     SCENARIO(host_node), SCENARIO(spin_in_new_graphs), SCENARIO(time_behind), SCENARIO(context_waits),
     SCENARIO(recaptured))
