/* Usage: at_scale WORK SIZE. Sets the work up, and then for each number on stdin repeats its step
 * for that many milliseconds, and at least once. Answers with the seconds for one unit of the work
 * and the peak memory in KiB. Only "launch" has kernels to wait for, and goes by the clock. The
 * rest count processor time, which other work on the machine disturbs less. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "cuda_api.h"
#include "measure.h"

CUresult cuGraphKernelNodeSetParams_v2(CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *);
CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS *);

enum { SHARED_STREAMS = 32, OUT_OF_MEMORY = 2 };

static size_t size;
static CUcontext context;
static CUstream stream, shared_streams[SHARED_STREAMS];
static CUevent event;
static CUgraph graph;
static CUgraphNode *nodes;
static CUgraphExec executable;
static sem_t has_used_streams;

static CUdeviceptr input, output;
static unsigned length = 32;
static float factor = 2;
static void *arguments[] = {&input, &output, &length, &factor};
static CUDA_KERNEL_NODE_PARAMS kernel = {NULL, 1, 1, 1, 32, 1, 1, 0, arguments};

static void launch_on(CUstream target) {
    CHECK(cuLaunchKernel(kernel.func, 1, 1, 1, 32, 1, 1, 0, target, arguments, NULL));
}

/* ---- Setting up ---- */

static void nothing(void) {}

static void add_nodes(void) {
    nodes = calloc(size, sizeof *nodes);
    CHECK(cuGraphCreate(&graph, 0));
    for (size_t index = 0; index < size; index++)
        CHECK(cuGraphAddKernelNode_v2(&nodes[index], graph, index ? &nodes[index - 1] : NULL, index > 0, &kernel));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
}

static void capture_nodes(void) {
    nodes = calloc(size, sizeof *nodes);
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (size_t index = 0; index < size; index++) launch_on(stream);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphGetNodes(graph, nodes, &size));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
}

static void *use_streams(void *stays) {
    CHECK(cuCtxSetCurrent(context));
    for (int index = 0; index < SHARED_STREAMS; index++) launch_on(shared_streams[index]);
    sem_post(&has_used_streams);
    while (stays) pause();
    return NULL;
}

static void start_threads(intptr_t stay) {
    sem_init(&has_used_streams, 0, 0);
    for (int index = 0; index < SHARED_STREAMS; index++) shared_streams[index] = new_stream(CU_STREAM_NON_BLOCKING);
    for (size_t index = 0; index < size; index++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, use_streams, (void *)stay));
        sem_wait(&has_used_streams);
        if (!stay) pthread_join(thread, NULL);
    }
}

static void live_threads(void) { start_threads(1); }
static void ended_threads(void) { start_threads(0); }

static void allocate(void) {
    CUdeviceptr address;
    for (size_t index = 0; index < size; index++) CHECK(cuMemAlloc_v2(&address, 256 + index % 3840));
}

/* ---- Steps. Each returns how many units of work it did. ---- */

static size_t launch(void) {
    launch_on(stream);
    return 1;
}

static size_t replay(void) {
    length++;
    CHECK(cuGraphLaunch(executable, stream));
    CHECK(cuStreamSynchronize(stream));
    return size;
}

static size_t update_executable(void) {
    for (size_t index = 0; index < size; index++) CHECK(cuGraphExecKernelNodeSetParams_v2(executable, nodes[index], &kernel));
    return replay();
}

static size_t update_graph(void) {
    CUgraphExecUpdateResultInfo result;
    for (size_t index = 0; index < size; index++) CHECK(cuGraphKernelNodeSetParams_v2(nodes[index], &kernel));
    CHECK(cuGraphExecUpdate_v2(executable, graph, &result));
    return replay();
}

static size_t launch_record_wait(void) {
    for (int index = 0; index < SHARED_STREAMS; index++) {
        launch_on(shared_streams[index]);
        CHECK(cuEventRecord(event, shared_streams[index]));
        CHECK(cuEventSynchronize(event));
    }
    return SHARED_STREAMS;
}

static size_t create_streams(void) {
    for (size_t index = 0; index < size; index++) launch_on(new_stream(CU_STREAM_NON_BLOCKING));
    return size;
}

/* As a caching allocator does: it is refused, asks for less, and the program carries on. */
static size_t survive_refusal(void) {
    static size_t too_much = (size_t)1 << 40;
    CUdeviceptr address;
    EXPECT(OUT_OF_MEMORY, cuMemAlloc_v2(&address, too_much += 4096));
    CHECK(cuMemAlloc_v2(&address, 4096));
    launch_on(stream);
    CHECK(cuMemFree_v2(address));
    return 1;
}

static const struct {
    const char *name;
    void (*set_up)(void);
    size_t (*step)(void);
} WORKS[] = {
    {"launch", nothing, launch},
    {"graph-added", add_nodes, update_executable},
    {"graph-captured", capture_nodes, update_executable},
    {"graph-source", add_nodes, update_graph},
    {"crowd-alive", live_threads, launch_record_wait},
    {"crowd-ended", ended_threads, launch_record_wait},
    {"streams", nothing, create_streams},
    {"out-of-memory", allocate, survive_refusal},
};

int main(int count, char **words) {
    size_t work = 0, works = sizeof WORKS / sizeof *WORKS;
    while (count == 3 && work < works && strcmp(WORKS[work].name, words[1])) work++;
    if (count != 3 || work == works) return fputs("usage: at_scale WORK SIZE\n", stderr), 2;
    size = strtoul(words[2], NULL, 10);

    context = init_context(0);
    kernel.func = load_kernel_with("scale", ".param .u64 input, .param .u64 output, .param .u32 length, .param .f32 factor");
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    CHECK(cuMemAlloc_v2(&input, 4096));
    CHECK(cuMemAlloc_v2(&output, 4096));
    /* What only a process's first launch costs would flatter the larger size. */
    launch();
    WORKS[work].set_up();

    for (double milliseconds; scanf("%lf", &milliseconds) == 1;) {
        double start = now(), seconds;
        clock_t used_before = clock();
        size_t units = 0;
        do units += WORKS[work].step();
        while ((seconds = now() - start) * 1e3 < milliseconds);
        if (WORKS[work].step != launch) seconds = (double)(clock() - used_before) / CLOCKS_PER_SEC;
        printf("%.12f %ld\n", seconds / units, peak_kib());
        fflush(stdout);
    }
}
