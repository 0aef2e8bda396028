/* What the hostile hosts share. Each ends with `finish`, whose kernel a test can make fault to show
 * that tracing outlived whatever the host did. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda_api.h"

#ifdef __aarch64__
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#define OLDEST_GLIBC "GLIBC_2.2.5"
#endif

#define IS(text, wanted) (strcmp(text, wanted) == 0)
/* Not `assert`, whose failure cudatrace hooks. */
#define REQUIRE(condition) EXPECT(1, !!(condition))

/* The first error of a launch and a wait, which is the same whichever of them returns a fault. */
static inline int launch_and_wait(CUfunction kernel) {
    int result = LAUNCH(kernel, NULL);
    return result ? result : cuCtxSynchronize();
}

static inline int finish(void) {
    init_context(0);
    printf("last: %d\n", launch_and_wait(load_kernel("last")));
    return 0;
}

static inline pthread_t start(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument));
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result));
    return result;
}

/* As a shell gives it. */
static inline int status_of(pid_t child) {
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static inline void *must_open(const char *name, int flags) {
    void *library = dlopen(name, flags);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return library;
}
