/* Runs the schedules on standard input, each on freshly reset devices. A schedule is a line
 * "THREADS IN_TURNS STEPS" and then a line "THREAD ACTION STREAM NUMBER NAME" for each step. */
#include "cuda_api.h"
#include <pthread.h>
#include <unistd.h>

enum { DEVICES = 2, STREAMS_EACH = 6, STREAMS = DEVICES * STREAMS_EACH, EVENTS = 3, MOST_STEPS = 128 };

typedef struct {
    int thread, stream, number;
    char action[16], name[48];
    void *launchable;
} Step;

static Step steps[MOST_STEPS];
static int step_count, in_turns, turn;
static pthread_mutex_t turn_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;
static CUcontext contexts[DEVICES];
static CUdeviceptr memory[DEVICES];
static CUevent events[DEVICES][EVENTS];
static CUstream streams[STREAMS];
static pthread_rwlock_t stream_locks[STREAMS];

/* Each device has the legacy stream, the per-thread one, two that block and two that don't. */
static int open_stream(int index) {
    int kind = index % STREAMS_EACH;
    if (kind >= 2) return cuStreamCreate(&streams[index], kind >= 4);
    streams[index] = kind ? CU_STREAM_PER_THREAD : NULL;
    return 0;
}

static void do_nothing(void *unused) {}

static int perform(Step *step) {
    int device = step->stream / STREAMS_EACH, word = 0;
    CUstream stream = streams[step->stream];
    CUevent event = events[device][step->number % EVENTS];
    /* An explicit stream can be waited for whichever context is current. */
    int is_foreign = step->stream % STREAMS_EACH >= 2 && step->number % 2;
    CHECK(cuCtxSetCurrent(contexts[device]));
#define ON(name) if (!strcmp(step->action, name))
    ON("launch") return LAUNCH(step->launchable, stream);
    ON("graph") return cuGraphLaunch(step->launchable, stream);
    ON("fill") return cuMemsetD8Async(memory[device], 0, 4, stream);
    ON("copy") return cuMemcpyDtoDAsync_v2(memory[device], memory[device] + 8, 4, stream);
    ON("copy-back") return cuMemcpyDtoHAsync_v2(&word, memory[device], 4, stream);
    ON("read") return cuMemcpyDtoH_v2(&word, memory[device], 4);
    ON("callback") return cuLaunchHostFunc(stream, do_nothing, NULL);
    ON("record") return cuEventRecord(event, stream);
    ON("await") return cuStreamWaitEvent(stream, event, 0);
    ON("await-other") return cuStreamWaitEvent(stream, events[!device][step->number % EVENTS], 0);
    ON("sync-context") return cuCtxSynchronize();
    ON("sleep") return usleep(step->number);
    ON("replace") return cuStreamDestroy_v2(stream) ?: open_stream(step->stream);
    CHECK(cuCtxSetCurrent(contexts[device ^ is_foreign]));
    ON("sync-stream") return cuStreamSynchronize(stream);
    ON("query-stream") return cuStreamQuery(stream);
    ON("sync-event") return cuEventSynchronize(event);
    ON("query-event") return cuEventQuery(event);
    exit(2);
}

static void *work(void *thread) {
    for (int index = 0; index < step_count; index++) {
        Step *step = &steps[index];
        if (step->thread != (intptr_t)thread) continue;
        pthread_mutex_lock(&turn_lock);
        while (in_turns && turn != index) pthread_cond_wait(&turn_changed, &turn_lock);
        pthread_mutex_unlock(&turn_lock);

        pthread_rwlock_t *lock = &stream_locks[step->stream];
        strcmp(step->action, "replace") ? pthread_rwlock_rdlock(lock) : pthread_rwlock_wrlock(lock);
        int result = perform(step);
        pthread_rwlock_unlock(lock);
        /* 400: the context died between destroying a stream and making the next. */
        if (result != 600 && result != 700 && result != 400) CHECK(result);

        pthread_mutex_lock(&turn_lock);
        turn++;
        pthread_cond_broadcast(&turn_changed);
        pthread_mutex_unlock(&turn_lock);
    }
    return NULL;
}

static CUfunction find(CUmodule module, const char *name) {
    CUfunction function;
    CHECK(cuModuleGetFunction(&function, module, name));
    return function;
}

static CUgraphExec capture(CUstream stream, CUfunction neighbour, CUfunction function) {
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(LAUNCH(neighbour, stream));
    CHECK(LAUNCH(function, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphDestroy(graph));
    return executable;
}

static void set_up(int device, const void *image) {
    CUmodule module;
    contexts[device] = init_context(device);
    CHECK(cuModuleLoadData(&module, image));
    CHECK(cuMemAlloc_v2(&memory[device], 64));
    for (int index = 0; index < EVENTS; index++) CHECK(cuEventCreate(&events[device][index], CU_EVENT_DISABLE_TIMING));
    for (int index = 0; index < STREAMS_EACH; index++) CHECK(open_stream(device * STREAMS_EACH + index));
    /* This shows that the last schedule's fault was survived. Until then no launch takes the fast path. */
    CHECK(LAUNCH(find(module, "neighbour"), NULL));
    CHECK(cuCtxSynchronize());
    for (Step *step = steps; step < steps + step_count; step++) {
        if (step->stream / STREAMS_EACH != device || step->name[0] == '-') continue;
        step->launchable = find(module, step->name);
        if (!strcmp(step->action, "graph"))
            step->launchable = capture(streams[device * STREAMS_EACH + 4], find(module, "neighbour"), step->launchable);
    }
}

int main(void) {
    const void *image = make_fatbin("sm_75")->fatbin;
    int thread_count;
    for (int index = 0; index < STREAMS; index++) pthread_rwlock_init(&stream_locks[index], NULL);
    while (scanf("%d %d %d", &thread_count, &in_turns, &step_count) == 3) {
        pthread_t threads[8];
        for (Step *step = steps; step < steps + step_count; step++)
            EXPECT(5, scanf("%d %15s %d %d %47s", &step->thread, step->action, &step->stream, &step->number, step->name));
        for (int device = 0; device < DEVICES; device++) set_up(device, image);
        turn = 0;
        for (intptr_t index = 0; index < thread_count; index++) pthread_create(&threads[index], NULL, work, (void *)index);
        for (int index = 0; index < thread_count; index++) pthread_join(threads[index], NULL);
        int faults = 0;
        for (int device = 0; device < DEVICES; device++) faults += cuCtxSynchronize_v2(contexts[device]) == 700;
        EXPECT(1, faults);
        for (int device = 0; device < DEVICES; device++) CHECK(cuDevicePrimaryCtxReset_v2(device));
    }
}
