/* A program or library with a private runtime that answers by itself, as NVIDIA's does for a bad
 * ordinal. Each function in assembly starts in a way that needs its own care to move. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define PRIVATE extern "C" __attribute__((visibility("hidden"), noinline, used))
#define FUNCTION(name, body) \
    PRIVATE int name(long); \
    asm(".pushsection in_assembly, \"ax\"\n.globl " #name "\n.hidden " #name "\n.type " #name ", @function\n" \
        #name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", .-" #name "\n.popsection")

struct dim3 { unsigned x, y, z; };

PRIVATE int cudaSetDevice(int ordinal) { return ordinal == 0 ? 0 : 101; }

PRIVATE int cudaLaunchKernel(const void *, dim3 grid, dim3 block, void **, size_t shared, void *stream) {
    printf("launch %u %u %u, %u %u %u, %zu %p\n", grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream);
    return 0;
}

PRIVATE int throw_if(long wanted) {
    if (wanted) throw 7;
    return 0;
}

#ifdef __aarch64__
/* These have pages of their own, so that branch targets can be checked there and nowhere else. */
#define PAGE_EDGE(name) \
    extern "C" __attribute__((visibility("hidden"))) char name[]; \
    asm(".pushsection in_assembly, \"ax\"\n.balign 65536\n" #name ":\n.popsection")
PAGE_EDGE(checked_start);
FUNCTION(cudaFree, "paciasp\n.cfi_negate_ra_state\nstp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n"
                   ".cfi_offset 29, -16\n.cfi_offset 30, -8\nmov x29, sp\nnop\nbl throw_if\n"
                   "ldp x29, x30, [sp], 16\nautiasp\nret");
FUNCTION(cudaFreeHost, "bti c\ncbnz x0, 1f\nmov w0, 0\nnop\nnop\nret\n1: mov w0, 1\nret");
FUNCTION(cudaPeekAtLastError, "adrp x1, 1f\nadd x1, x1, :lo12:1f\nldr w0, [x1]\nnop\nret\n"
                              ".pushsection .rodata\n1: .long 600\n.popsection");
FUNCTION(cudaEventCreate, "b throw_if");
/* These two cannot be patched: one loads from its own code, and one loops to its start. */
FUNCTION(cudaDeviceReset, "ldr w0, 1f\nret\n1: .long 0");
FUNCTION(cudaStreamCreate, "1: subs x0, x0, 1\nb.gt 1b\nret");
PAGE_EDGE(checked_end);

static void check_branch_targets() {
    if (getauxval(AT_HWCAP2) & 1 << 17 && mprotect(checked_start, checked_end - checked_start, PROT_READ | PROT_EXEC | 0x10)) abort();
}
#else
static void check_branch_targets() {}

FUNCTION(cudaFree, "sub $8, %rsp\n.cfi_adjust_cfa_offset 8\ncall throw_if\nadd $8, %rsp\n.cfi_adjust_cfa_offset -8\nret");
FUNCTION(cudaFreeHost, "test %edi, %edi\njne 1f\nmov $0, %eax\nret\n1: mov $1, %eax\nret");
FUNCTION(cudaPeekAtLastError, "mov 1f(%rip), %eax\nret\n.pushsection .rodata\n1: .long 600\n.popsection");
FUNCTION(cudaEventCreate, ".byte 0xe9\n.long throw_if - . - 4");
/* These two cannot be patched: one is shorter than a jump, and one loops into its first bytes. */
FUNCTION(cudaDeviceReset, "xor %eax, %eax\nret");
FUNCTION(cudaStreamCreate, "xor %eax, %eax\n1: sub $1, %edi\njg 1b\nret");
#endif

static int writable_code_mappings() {
    int count = 0;
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) count += strstr(line, " rwx") != NULL;
    fclose(maps);
    return count;
}

/* The runtime's very first call comes from a constructor. */
__attribute__((constructor)) static void choose_device() {
    dlopen("libcuda.so.1", RTLD_NOW);
    printf("device %d\n", cudaSetDevice(3));
}

extern "C" int main() {
    cudaLaunchKernel((void *)main, {1, 2, 3}, {4, 5, 6}, NULL, 7, (void *)2);
    check_branch_targets();
    int (*volatile by_pointer[])(long) = {cudaFree, cudaFreeHost};
    printf("call %d\n", by_pointer[0](0));
    printf("branch %d", by_pointer[1](0));
    printf(" %d\n", cudaFreeHost(1));
    printf("relative %d\n", cudaPeekAtLastError(0));
    printf("jump %d\n", cudaEventCreate(0));
    printf("refused %d %d\n", cudaDeviceReset(0), cudaStreamCreate(3));
    try {
        cudaFree(1);
    } catch (int thrown) {
        printf("caught %d\n", thrown);
    }
    printf("writable code %d\n", writable_code_mappings());
    return 0;
}
