/* A program or library with a private runtime that answers by itself, as NVIDIA's does for a bad
 * ordinal. Each function in assembly starts in a way that needs its own care to move. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define PRIVATE extern "C" __attribute__((visibility("hidden"), noinline, used))
#define FUNCTION(name, body) \
    PRIVATE int name(long); \
    asm(".pushsection .text\n.globl " #name "\n.hidden " #name "\n.type " #name ", @function\n" \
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

FUNCTION(cudaFree, "sub $8, %rsp\n.cfi_adjust_cfa_offset 8\ncall throw_if\nadd $8, %rsp\n.cfi_adjust_cfa_offset -8\nret");
FUNCTION(cudaFreeHost, "test %edi, %edi\njne 1f\nmov $0, %eax\nret\n1: mov $1, %eax\nret");
FUNCTION(cudaPeekAtLastError, "mov 1f(%rip), %eax\nret\n.pushsection .rodata\n1: .long 600\n.popsection");
FUNCTION(cudaEventCreate, ".byte 0xe9\n.long throw_if - . - 4");
/* These two cannot be patched: one is shorter than a jump, and one loops into its first bytes. */
FUNCTION(cudaDeviceReset, "xor %eax, %eax\nret");
FUNCTION(cudaStreamCreate, "xor %eax, %eax\n1: sub $1, %edi\njg 1b\nret");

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
    printf("call %d\n", cudaFree(0));
    printf("branch %d", cudaFreeHost(0));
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
