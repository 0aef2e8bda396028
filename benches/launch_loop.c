/* For each line "THREADS LAUNCHES" on stdin, every thread makes that many launches on a stream of
 * its own, never waiting. Answers with the slowest thread's seconds and the peak memory in KiB. */
#define _GNU_SOURCE
#include <pthread.h>

#include "cuda_api.h"
#include "measure.h"

enum { MOST_THREADS = 2 };

static CUcontext context;
static CUfunction kernel;
static pthread_barrier_t turn;
static long threads, launches;
static double seconds[MOST_THREADS];

static void *work(void *argument) {
    long index = (long)argument;
    CHECK(cuCtxSetCurrent(context));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (;;) {
        pthread_barrier_wait(&turn);
        double start = now();
        for (long count = index < threads ? launches : 0; count > 0; count--) CHECK(LAUNCH(kernel, stream));
        seconds[index] = now() - start;
        pthread_barrier_wait(&turn);
    }
    return NULL;
}

int main(void) {
    pthread_t thread;
    context = init_context(0);
    kernel = load_kernel("empty");
    pthread_barrier_init(&turn, NULL, MOST_THREADS + 1);
    for (long index = 0; index < MOST_THREADS; index++) pthread_create(&thread, NULL, work, (void *)index);
    while (scanf("%ld %ld", &threads, &launches) == 2) {
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        printf("%.9f %ld\n", seconds[0] > seconds[1] ? seconds[0] : seconds[1], peak_kib());
        fflush(stdout);
    }
}
