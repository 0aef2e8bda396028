/* Meets an error while refuses_stacks.c is refusing, and carries on. EARLY does so in a constructor. */
#include "hostile.h"

static void provoke(void) {
    CUdeviceptr memory;
    init_context(0);
    CHECK(launch_and_wait(load_kernel("first")));
    setenv("REFUSE", "1", 1);
    printf("allocation: %d\n", cuMemAlloc_v2(&memory, 1ull << 50));
    printf("allocation: %d\n", cuMemAlloc_v2(&memory, 1ull << 50));
}

#ifdef EARLY
__attribute__((constructor)) static void construct(void) { provoke(), finish(); }
#else
int main(void) { return provoke(), finish(); }
#endif
