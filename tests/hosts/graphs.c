/* Captures, builds and replays graphs. */
#include "scenario.h"

CUresult cuGraphKernelNodeSetParams_v2(CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *);
CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *);

static CUcontext context;
static CUfunction background;
static _Atomic int stop, launched;

static void *keep_launching(void *stream) {
    CHECK(cuCtxSetCurrent(context));
    while (!stop) {
        CHECK(LAUNCH(background, stream));
        launched++;
        usleep(20);
    }
    return NULL;
}

static void *launch_once(void *stream) {
    CHECK(cuCtxSetCurrent(context));
    CHECK(LAUNCH(background, stream));
    return NULL;
}

static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

/* Arguments: the capture mode, and the flags of the capturing streams. */
static void capture_among_threads(void) {
    int mode = number_argument(0), flags = number_argument(1);
    CUstream origin = new_stream(flags), joiner = new_stream(flags);
    CUfunction captured = load_kernel("captured"), unwaited = load_kernel("nccl_before");
    CUevent fork, join;
    CHECK(cuEventCreate(&fork, 0));
    CHECK(cuEventCreate(&join, 0));
    CHECK(cuCtxGetCurrent(&context));
    background = load_kernel("background");
    /* The legacy stream may not be used while a blocking stream captures. */
    CUstream others[] = {CU_STREAM_PER_THREAD, new_stream(0), new_stream(1), flags ? NULL : CU_STREAM_PER_THREAD};
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) threads[index] = start_thread(keep_launching, others[index]);
    for (int round = 0; round < 20; round++) {
        CUgraph graph;
        size_t nodes;
        CHECK(LAUNCH(unwaited, origin));
        CHECK(cuStreamBeginCapture_v2(origin, mode));
        CHECK(LAUNCH(captured, origin));
        CHECK(cuEventRecord(fork, origin));
        CHECK(cuStreamWaitEvent(joiner, fork, 0));
        CHECK(LAUNCH(captured, joiner));
        /* A thread's first launch, and the capturing thread's own outside the capture. */
        pthread_join(start_thread(launch_once, others[round % 4]), NULL);
        CHECK(LAUNCH(background, others[2]));
        for (int before = launched; launched < before + 4;) usleep(50);
        CHECK(cuEventRecord(join, joiner));
        CHECK(cuStreamWaitEvent(origin, join, 0));
        CHECK(LAUNCH(captured, origin));
        CHECK(cuStreamEndCapture(origin, &graph));
        CHECK(cuGraphGetNodes(graph, NULL, &nodes));
        printf("%zu nodes\n", nodes);
        CHECK(cuGraphLaunch(instantiate(graph), origin));
        CHECK(LAUNCH(background, joiner));
    }
    stop = 1;
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    CHECK(cuCtxSynchronize());
}

static CUgraph capture(const char *first, const char *second) {
    CUstream stream = new_stream(1);
    CUfunction functions[] = {load_kernel(first), load_kernel(second)};
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(LAUNCH(functions[0], stream));
    CHECK(LAUNCH(functions[1], stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static void replay_to_fault(CUgraphExec executable) {
    CHECK(LAUNCH(load_kernel("earlier"), NULL));
    CHECK(cuCtxSynchronize());
    EXPECT(700, cuGraphLaunch(executable, NULL) ?: cuCtxSynchronize());
}

/* Valid until the next call. */
static CUDA_KERNEL_NODE_PARAMS *node_of(const char *name, CUdeviceptr pointer) {
    static CUdeviceptr value;
    static void *values[] = {&value};
    static CUDA_KERNEL_NODE_PARAMS node = {NULL, 1, 1, 1, 32, 1, 1, 0, values};
    value = pointer;
    node.func = load_kernel_with(name, ".param .u64 data");
    return &node;
}

static CUgraphNode add(CUgraph graph, const char *name, CUdeviceptr pointer) {
    CUgraphNode node;
    CHECK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, node_of(name, pointer)));
    return node;
}

static CUgraph new_graph(void) {
    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    return graph;
}

static CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr pointer;
    CHECK(cuMemAlloc_v2(&pointer, bytes));
    return pointer;
}

static void captured(void) {
    instantiate(capture("other", "graph"));
    replay_to_fault(instantiate(capture("good", "bad")));
}

static void launches_and_a_graph(void) {
    CUfunction bad = load_kernel("bad"), later = load_kernel("later");
    CUstream stream = new_stream(1);
    CHECK(cuGraphLaunch(instantiate(capture("first", "second")), stream));
    CHECK(LAUNCH(later, NULL));
    launch_doomed(bad, stream);
    launch_doomed(later, stream);
    EXPECT(700, cuCtxSynchronize());
}

static void child(void) {
    CUgraph parent = new_graph(), inner = capture("good", "bad");
    CUgraphNode node;
    add(parent, "outer", 0);
    CHECK(cuGraphAddChildGraphNode(&node, parent, NULL, 0, inner));
    CHECK(cuGraphDestroy(inner));
    replay_to_fault(instantiate(parent));
}

static void cloned(void) {
    CUgraph original = new_graph(), clone;
    add(original, "good", 0);
    CHECK(cuGraphClone(&clone, original));
    add(original, "other", 0);
    add(clone, "bad", 0);
    CUgraphExec executable = instantiate(clone);
    add(clone, "too_late", 0);
    replay_to_fault(executable);
}

static void updated(void) {
    CUgraphExec executable = instantiate(capture("old", "older"));
    CUgraphExecUpdateResultInfo result;
    CHECK(cuGraphExecUpdate_v2(executable, capture("good", "bad"), &result));
    replay_to_fault(executable);
}

static void node_set(void) {
    CUgraph graph = new_graph();
    CUgraphNode first = add(graph, "old", 0), second = add(graph, "older", 0);
    CHECK(cuGraphKernelNodeSetParams_v2(first, node_of("good", 0)));
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphExecKernelNodeSetParams_v2(executable, second, node_of("bad", 0)));
    replay_to_fault(executable);
}

/* The new kernel is already in another graph. */
static void captured_node_set(void) {
    CUgraph graph = capture("good", "old");
    CUgraphNode nodes[2];
    size_t count = 2;
    add(new_graph(), "bad", 0);
    CHECK(cuGraphGetNodes(graph, nodes, &count));
    CHECK(cuGraphKernelNodeSetParams_v2(nodes[1], node_of("bad", 0)));
    replay_to_fault(instantiate(graph));
}

static void freed_from_node(void) {
    CUgraph graph = new_graph();
    CUdeviceptr kept = allocate(256), freed = allocate(512);
    add(graph, "bad", kept);
    add(graph, "bad", freed + 16);
    add(graph, "bad", kept);
    CHECK(cuMemFree_v2(freed));
    replay_to_fault(instantiate(graph));
}

static void freed_after_replacement(void) {
    CUgraph graph = new_graph();
    CUdeviceptr kept = allocate(256), freed = allocate(512);
    CUgraphNode node = add(graph, "bad", freed);
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphExecKernelNodeSetParams_v2(executable, node, node_of("bad", kept)));
    CHECK(cuMemFree_v2(freed));
    replay_to_fault(executable);
}

static void capture_with_memory(int is_graphs_own) {
    CUstream stream = new_stream(1);
    CUfunction function = load_kernel_with("bad", ".param .u64 data");
    CUdeviceptr start = allocate(512), pointer;
    CUgraph graph;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    if (is_graphs_own) CHECK(cuMemAllocAsync(&start, 512, stream));
    pointer = start + 16;
    CHECK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&pointer}, NULL));
    if (is_graphs_own) CHECK(cuMemFreeAsync(start, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    if (!is_graphs_own) CHECK(cuMemFree_v2(start));
    replay_to_fault(instantiate(graph));
}

static void freed_since_capture(void) { capture_with_memory(0); }
static void freed_by_the_graph(void) { capture_with_memory(1); }

MAIN(SCENARIO(capture_among_threads), SCENARIO(captured), SCENARIO(child), SCENARIO(cloned), SCENARIO(updated),
     SCENARIO(node_set), SCENARIO(captured_node_set), SCENARIO(freed_from_node), SCENARIO(freed_after_replacement),
     SCENARIO(freed_since_capture), SCENARIO(freed_by_the_graph), SCENARIO(launches_and_a_graph))
