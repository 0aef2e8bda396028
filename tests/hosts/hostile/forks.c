/* Forks in the way that its argument says. */
#include "hostile.h"
#include <spawn.h>

static CUcontext context;
static CUfunction kernel;
static int stop;

static void *launch_for_a_while(void *unused) {
    CUdeviceptr memory;
    void *function;
    CHECK(cuCtxSetCurrent(context));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < 20; i++) CHECK(LAUNCH(kernel, stream));
    /* These make cudatrace unwind, and walk the loader's list. */
    CHECK(cuMemAlloc_v2(&memory, 64));
    CHECK(cuMemFree_v2(memory));
    CHECK(cuGetProcAddress_v2("cuLaunchKernel", &function, 12000, 0, NULL));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuStreamDestroy_v2(stream));
    return NULL;
}

static void *keep_launching(void *unused) {
    while (!__atomic_load_n(&stop, __ATOMIC_RELAXED)) launch_for_a_while(NULL);
    return NULL;
}

static int forked(int kind) {
    pid_t child = fork();
    if (child) return status_of(child);
    if (kind == 0) _exit(10);
    if (kind == 1) exit(11);
    if (kind == 2) exit(cuInit(0) != 3);
    if (kind == 3) _exit(dlclose(must_open("libresolv.so.2", RTLD_NOW)));
    execl("/bin/sh", "sh", "-c", "exit 14", NULL);
    _exit(127);
}

static int spawned(int kind) {
    char *command[] = {"sh", "-c", "exit 15", NULL};
    pid_t child;
    if (kind == 0) return WEXITSTATUS(system("exit 16"));
    if (kind == 1) CHECK(posix_spawn(&child, "/bin/sh", NULL, NULL, command, environ));
    else if ((child = vfork()) == 0) {
        execv(kind == 2 ? "/bin/sh" : "/no/such/program", command);
        _exit(127);
    }
    return status_of(child);
}

int main(int count, char **arguments) {
    setbuf(stdout, NULL);
    if (count == 1) return finish();
    if (IS(arguments[1], "before-cuda")) {
        int version;
        CHECK(cuDriverGetVersion(&version));
        EXPECT(3, cuDeviceGetCount(&version));
        pid_t child = fork();
        return child ? status_of(child) : finish();
    }
    context = init_context(0);
    kernel = load_kernel("busy");
    if (IS(arguments[1], "exec")) {
        CHECK(launch_and_wait(kernel));
        return execl(arguments[0], arguments[0], NULL);
    }
    pthread_t threads[] = {start(keep_launching, NULL), start(keep_launching, NULL)};
    for (int i = 0; i < 20; i++) printf("%d ", IS(arguments[1], "fork") ? forked(i % 5) : spawned(i % 4));
    __atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
    join(threads[0]);
    join(threads[1]);
    return finish();
}
