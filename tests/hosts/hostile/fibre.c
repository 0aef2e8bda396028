/* Fibres whose entry point is a CUDA function itself, so that the stack ends right above its
 * arguments. The page beyond cannot be read. */
#include "hostile.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 1 << 20, PAGE_BYTES = 1 << 16 };

static ucontext_t home, fibre;

static void prepare(void) {
    char *stack = mmap(NULL, STACK_BYTES + PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(stack + STACK_BYTES, PAGE_BYTES, PROT_NONE));
    CHECK(getcontext(&fibre));
    fibre.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    fibre.uc_link = &home;
}

#define IN_FIBRE(function, ...) \
    (prepare(), makecontext(&fibre, (void (*)(void))function, __VA_ARGS__), swapcontext(&home, &fibre))

int main(void) {
    CUdeviceptr memory = 0;
    init_context(0);
    IN_FIBRE(cuMemAlloc_v2, 2, &memory, 256L);
    IN_FIBRE(cuLaunchKernel, 11, load_kernel("first"), 1L, 1L, 1L, 32L, 1L, 1L, 0L, NULL, NULL, NULL);
    IN_FIBRE(cuCtxSynchronize, 0);
    printf("allocated: %d\n", memory != 0);
    return finish();
}
