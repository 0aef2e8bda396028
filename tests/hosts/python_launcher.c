/* What python_stacks.py calls through ctypes, which releases the GIL as PyTorch does. */
#include <pthread.h>
#include <semaphore.h>

#include "cuda_api.h"
#include "forbid.h"

static CUcontext context;
static CUfunction filler;
static sem_t asked, answered;
static const char *wanted;
static void (*task)(const char *);

void launch(const char *name) {
    CHECK(cuCtxSetCurrent(context));
    LAUNCH(load_kernel(name), NULL);
}

void launch_filler(void) { CHECK(LAUNCH(filler, NULL)); }

/* Like PyTorch's backward thread, it lasts from one request to the next. */
static void *work(void *unused) {
    while (sem_wait(&asked) == 0) {
        task(wanted);
        sem_post(&answered);
    }
    return unused;
}

void call_on_worker(const char *name, void (*function)(const char *)) {
    task = function;
    wanted = name;
    sem_post(&asked);
    sem_wait(&answered);
}

void launch_on_worker(const char *name) { call_on_worker(name, launch); }

void start(void) {
    pthread_t worker;
    context = init_context(0);
    filler = load_kernel("filler");
    CHECK(sem_init(&asked, 0, 0) || sem_init(&answered, 0, 0) || pthread_create(&worker, NULL, work, NULL));
}

void synchronise(void) { CHECK(cuCtxSynchronize()); }

/* The test makes this kernel fault, so every launch since the last wait becomes a suspect. */
void finish(void) {
    launch("last");
    cuCtxSynchronize();
}

void finish_at_exit(void) { atexit(finish); }

void forbid_reading_memory(void) { CHECK(forbid(SYS_process_vm_readv, 0)); }
