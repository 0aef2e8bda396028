/* Holds the simulated driver to the rules that other tests rely on. The argument picks one. */
#define _GNU_SOURCE
#include "cuda_api.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static void fault(void) {
    init_context(0);
    CUfunction good = load_kernel("good"), bad = load_kernel("bad");
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent before, after;
    uint32_t *marker;
    const char *name;
    CHECK(cuMemHostAlloc((void **)&marker, 4, CU_MEMHOSTALLOC_DEVICEMAP));
    CHECK(cuEventCreate(&before, 0));
    CHECK(cuEventCreate(&after, 0));
    CHECK(cuEventRecord(before, stream));
    for (uint32_t launch = 1; launch <= 3; launch++) {
        CHECK(LAUNCH(launch == 2 ? bad : good, stream));
        CHECK(cuStreamWriteValue32_v2(stream, (CUdeviceptr)marker, launch, 0));
    }
    CHECK(cuEventRecord(after, stream));
    CHECK(cuEventQuery(before));
    CHECK(cuStreamSynchronize(other));
    EXPECT(710, cuEventQuery(after));
    fprintf(stderr, "queried, marker %u\n", *marker);
    EXPECT(710, cuEventSynchronize(after));
    EXPECT(710, cuEventQuery(before));
    EXPECT(710, cuFuncGetName(&name, good));
    EXPECT(710, LAUNCH(good, other));
}

static void *query_in_mode(void *mode) {
    CUevent event;
    init_context(0);
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuThreadExchangeStreamCaptureMode(mode));
    return (void *)(intptr_t)cuEventQuery(event);
}

static int query_from_thread(int mode) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, query_in_mode, &mode);
    pthread_join(thread, &result);
    return (int)(intptr_t)result;
}

static void capture(void) {
    init_context(0);
    CUfunction good = load_kernel("good"), bad = load_kernel("bad");
    CUstream stream = new_stream(0), side = new_stream(0);
    CUevent event;
    CUgraph graph;
    CUgraphExec executable;
    int status;
    CHECK(cuEventCreate(&event, 0));

    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT(900, query_from_thread(CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT(901, cuStreamEndCapture(stream, &graph));
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    EXPECT(906, LAUNCH(good, NULL));
    EXPECT(901, cuStreamEndCapture(stream, &graph));

    for (int rejoin = 0; rejoin <= 1; rejoin++) {
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(query_from_thread(CU_STREAM_CAPTURE_MODE_RELAXED));
        EXPECT(906, cuStreamIsCapturing(NULL, &status));
        CHECK(cuEventRecord(event, stream));
        CHECK(cuStreamWaitEvent(side, event, 0));
        CHECK(LAUNCH(bad, side));
        CHECK(cuEventRecord(event, side));
        if (rejoin) CHECK(cuStreamWaitEvent(stream, event, 0));
        EXPECT(rejoin ? 0 : 904, cuStreamEndCapture(stream, &graph));
    }
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (int replay = 1; replay <= 2; replay++) {
        CHECK(cuGraphLaunch(executable, stream));
        EXPECT(replay == 2 ? 700 : 0, cuStreamSynchronize(stream));
    }
}

static void count_call(void *calls) { ++*(int *)calls; }

static void spin(void) {
    init_context(0);
    CUstream stream = new_stream(0), other = new_stream(CU_STREAM_NON_BLOCKING);
    int calls = 0;
    CHECK(LAUNCH(load_kernel("spinner"), stream));
    CHECK(cuLaunchHostFunc(stream, count_call, &calls));
    EXPECT(600, cuStreamQuery(stream));
    EXPECT(600, cuStreamQuery(NULL));
    CHECK(cuStreamQuery(other));
    EXPECT(0, calls);
    CHECK(LAUNCH(load_kernel("peer"), other));
    CHECK(cuCtxSynchronize());
    EXPECT(1, calls);
}

static void context_wait(void) {
    CUcontext first = init_context(0);
    CUstream early = new_stream(CU_STREAM_NON_BLOCKING);
    CUfunction plain = load_kernel("plain");
    init_context(1);
    CUstream spinning = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUfunction peer = load_kernel("peer");
    CUevent event;
    CUgraph graph;
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    CHECK(LAUNCH(load_kernel("spinner"), spinning));
    CHECK(cuEventRecord(event, spinning));
    CHECK(cuCtxWaitEvent(first, event));
    CHECK(cuStreamQuery(early));
    CHECK(LAUNCH(plain, early));
    EXPECT(600, cuStreamQuery(early));
    CHECK(LAUNCH(peer, other));
    CHECK(cuStreamSynchronize(early));
    CHECK(cuStreamBeginCapture_v2(early, CU_STREAM_CAPTURE_MODE_RELAXED));
    EXPECT(900, cuCtxWaitEvent(first, event));
    EXPECT(901, cuStreamEndCapture(early, &graph));
}

static void recapture(void) {
    init_context(0);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUfunction good = load_kernel("good"), bad = load_kernel("bad");
    CUgraph graph, same;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(LAUNCH(good, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuStreamBeginRecaptureToGraph(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, NULL, NULL));
    CHECK(LAUNCH(bad, stream));
    CHECK(cuStreamEndCapture(stream, &same));
    EXPECT(1, same == graph);
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuStreamBeginRecaptureToGraph(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, NULL, NULL));
    CHECK(LAUNCH(good, stream));
    EXPECT(918, LAUNCH(good, stream));
    EXPECT(901, cuStreamEndCapture(stream, &same));
    CHECK(cuGraphLaunch(executable, stream));
    EXPECT(700, cuStreamSynchronize(stream));
}

static int load(const char *targets) {
    CUmodule module;
    return cuModuleLoadData(&module, make_fatbin(targets));
}

static void limits(void) {
    init_context(0);
    CUfunction heavy = load_kernel("heavy");
    CHECK(load("sm_80"));
    CHECK(load("sm_90 compute_70"));
    EXPECT(209, load("sm_75 sm_89 sm_80a compute_90"));
    EXPECT(222, load("compute_80:9.9"));
    EXPECT(1, cuLaunchKernel(heavy, 1, 65536, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    EXPECT(1, cuLaunchKernel(heavy, 1, 1, 1, 1, 1, 1, 49153, NULL, NULL, NULL));
    EXPECT(701, cuLaunchKernel(heavy, 1, 1, 1, 513, 1, 1, 0, NULL, NULL, NULL));
    CHECK(cuLaunchKernel(heavy, 1, 1, 1, 512, 1, 1, 49152, NULL, NULL, NULL));
}

static void old_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found;
    EXPECT(1, dlsym(driver, "cuGetProcAddress_v2") == NULL && dlerror() != NULL);
    EXPECT(500, cuGetProcAddress("cuFuncGetName", &found, 12030, 0));
    CHECK(cuGetProcAddress("cuStreamWriteValue32", &found, 11080, 2));
    EXPECT(1, found == dlsym(driver, "cuStreamWriteValue32_v2_ptsz"));
}

/* Prints the exported symbol behind each answer of cuGetProcAddress, for the names on stdin. */
static void resolve(void) {
    static const int versions[] = {7000, 10000, 11000, 11030, 11080, 12000, 12030, 12090, 13000};
    char name[128];
    while (scanf("%127s", name) == 1)
        for (size_t index = 0; index < sizeof versions / sizeof *versions; index++)
            for (int flags = 0; flags <= 2; flags += 2) {
                void *found = NULL;
                Dl_info info = {0};
                cuGetProcAddress_v2(name, &found, versions[index], flags, NULL);
                dladdr(found, &info);
                printf("%s %d %d %s\n", name, versions[index], flags, info.dli_sname ? info.dli_sname : "-");
            }
}

static void nvml(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW), *device;
    EXPECT(1, library != NULL);
    int (*init)(void) = dlsym(library, "nvmlInit_v2");
    int (*by_bus)(const char *, void **) = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
    int (*ecc_errors)(void *, int, int, unsigned long long *) = dlsym(library, "nvmlDeviceGetTotalEccErrors");
    unsigned long long errors;
    CHECK(init());
    CHECK(by_bus("0000:01:00.0", &device));
    CHECK(ecc_errors(device, 1, 0, &errors));
    EXPECT(3, errors);
    EXPECT(15, by_bus("00000000:02:00.0", &device));
}

static void stub(void) {}

static void runtime(void) {
    register_kernel(stub, "registered", "sm_70");
    EXPECT(101, cudaSetDevice(1));
    EXPECT(101, cudaGetLastError());
    CHECK(cudaGetLastError());
    EXPECT(9, cudaLaunchKernel(stub, dim(0, 1, 1), dim(1, 1, 1), NULL, 0, NULL));
    CHECK(cudaLaunchKernel_ptsz(stub, dim(1, 1, 1), dim(1, 1, 1), NULL, 0, NULL));
}

static void call_at_exit(void) { printf("at exit %d\n", cuCtxSynchronize()); }

static void life_cycle(void) {
    int count;
    atexit(call_at_exit);
    EXPECT(3, cuDeviceGetCount(&count));
    init_context(0);
    if (fork() == 0) _exit(cuInit(0));
    int status;
    wait(&status);
    CHECK(cuDeviceGetCount(&count));
    printf("child %d, devices %d\n", WEXITSTATUS(status), count);
}

int main(int argc, char **argv) {
#define RULE(name) if (argc > 1 && !strcmp(argv[1], #name)) return name(), 0
    RULE(fault);
    RULE(capture);
    RULE(spin);
    RULE(context_wait);
    RULE(recapture);
    RULE(limits);
    RULE(old_driver);
    RULE(life_cycle);
    RULE(resolve);
    RULE(nvml);
    RULE(runtime);
    return 2;
}
