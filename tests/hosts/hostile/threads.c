/* Uses CUDA from unusual threads. */
#include "hostile.h"
#include <alloca.h>
#include <limits.h>

static pthread_t main_thread;

static void *outlive_main(void *unused) {
    join(main_thread);
    init_context(0);
    int result = launch_and_wait(load_kernel("last"));
    printf("last: %d\n", result);
    /* After a fault the simulator has a thread of its own, which would keep the process alive. */
    if (result) exit(0);
    return NULL;
}

static void *on_small_stack(void *kernel) {
    CUdeviceptr memory;
    init_context(0);
    EXPECT(2, cuMemAlloc_v2(&memory, 1ull << 50));
    CHECK(cuMemAlloc_v2(&memory, 64));
    return (void *)(intptr_t)launch_and_wait(kernel);
}

/* Gives the number of launches that returned before their kernel had finished. */
static void *on_shrinking_stack(void *kernel) {
    intptr_t unfinished = 0;
    init_context(0);
    for (int step = 0; step < 1536; step++) {
        *(volatile char *)alloca(48) = 0;
        CHECK(LAUNCH(kernel, NULL));
        unfinished += cuStreamQuery(NULL) != 0;
    }
    return (void *)unfinished;
}

static int run_with_stack(size_t bytes, void *(*work)(void *), const char *kernel) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstacksize(&attributes, bytes));
    CHECK(pthread_create(&thread, &attributes, work, load_kernel(kernel)));
    return (intptr_t)join(thread);
}

static void in_key_destructor(void *unused) { finish(); }

static void *leave_work_for_destructor(void *unused) {
    pthread_key_t key;
    init_context(0);
    CHECK(launch_and_wait(load_kernel("first")));
    CHECK(pthread_key_create(&key, in_key_destructor));
    CHECK(pthread_setspecific(key, &key));
    return NULL;
}

int main(int count, char **arguments) {
    init_context(0);
    if (IS(arguments[1], "main-leaves")) {
        CHECK(launch_and_wait(load_kernel("first")));
        main_thread = pthread_self();
        start(outlive_main, NULL);
        pthread_exit(NULL);
    }
    if (IS(arguments[1], "key-destructor")) join(start(leave_work_for_destructor, NULL));
    if (IS(arguments[1], "small-stack"))
        printf("last: %d\n", run_with_stack(PTHREAD_STACK_MIN, on_small_stack, "last"));
    if (IS(arguments[1], "shrinking-stack"))
        printf("unfinished: %d\n", run_with_stack(128 << 10, on_shrinking_stack, "slow"));
    return 0;
}
