/* Gives the kernel `use` one address. The arguments say how it runs (`launch` or `replay`), what
 * has become of the memory there, and where in the kernel's argument the address is. */
#define _GNU_SOURCE
#include "cuda_api.h"
#include <sys/mman.h>

#define UNIT ((size_t)2 << 20)

typedef struct { int type, id; } Location;
typedef struct { int type, handle_types; Location location; void *rest[2]; } Properties;
CUresult cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long);
CUresult cuMemCreate(unsigned long long *, size_t, const Properties *, unsigned long long);
CUresult cuMemMap(CUdeviceptr, size_t, size_t, unsigned long long, unsigned long long);
CUresult cuMemUnmap(CUdeviceptr, size_t);
CUresult cuModuleGetGlobal_v2(CUdeviceptr *, size_t *, CUmodule, const char *);

static const char *fate;
static CUdeviceptr start;
static CUstream stream;
static CUmodule module;

static int is(const char *part) { return strstr(fate, part) != NULL; }

static void select_device(int device) {
    CUcontext context;
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
}

/* In two pieces, which one call unmaps. */
static void map(void) {
    for (int piece = 0; piece < 2; piece++) {
        unsigned long long memory;
        CHECK(cuMemCreate(&memory, UNIT, &(Properties){.type = 1, .location = {1, 0}}, 0));
        CHECK(cuMemMap(start + piece * UNIT, UNIT, 0, memory, 0));
    }
}

static CUdeviceptr make(void) {
    if (is("mapped")) {
        CHECK(cuMemAddressReserve(&start, 2 * UNIT, 0, 0, 0));
        map();
        return start + UNIT;
    }
    if (is("round-number") || is("low-address")) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT;
        return (CUdeviceptr)mmap(NULL, 4096, PROT_READ | PROT_WRITE, flags, -1, 0) + (is("low") ? 16 : 0);
    }
    if (is("unpinned")) {
        CHECK(cuMemHostRegister_v2((void *)(start = (CUdeviceptr)malloc(UNIT)), UNIT, 0));
        return start;
    }
    if (is("elsewhere")) select_device(1);
    if (is("pooled")) CHECK(cuMemAllocAsync(&start, UNIT, stream));
    else CHECK(cuMemAlloc_v2(&start, UNIT));
    select_device(0);
    return is("odd") ? start + 2 : start + UNIT - 16;
}

/* Takes memory, piece by piece, until the address has been given out again. */
static void reuse(CUdeviceptr address) {
    for (int attempt = 0; attempt < 10000; attempt++) {
        CUdeviceptr taken;
        size_t size = 4096;
        char name[32];
        snprintf(name, sizeof name, "variable%d", attempt);
        if (is("variable")) CHECK(cuModuleGetGlobal_v2(&taken, &size, module, name));
        else CHECK(cuMemAlloc_v2(&taken, size));
        if (address - taken < size) return;
    }
    exit(99);
}

static __attribute__((noinline)) void sleep_again(void) { CHECK(cuMemUnmap(start, 2 * UNIT)); }

static void meet_fate(CUdeviceptr address) {
    if (is("mapped")) CHECK(cuMemUnmap(start, 2 * UNIT));
    else if (is("unpinned")) CHECK(cuMemHostUnregister((void *)start));
    else if (is("behind")) return;
    else if (is("pooled")) CHECK(cuMemFreeAsync(start, stream) ?: cuStreamSynchronize(stream));
    else if (is("freed") || is("reallocated") || is("variable")) CHECK(cuMemFree_v2(start));

    if (is("remapped") || is("twice")) map();
    if (is("twice")) sleep_again();
    if (is("reallocated") || is("variable")) reuse(address);
}

int main(int count, char **words) {
    if (count != 4) return 99;
    int is_replayed = !strcmp(words[1], "replay");
    const char *place = words[3];
    int slots = !strcmp(place, "whole") ? 1 : !strcmp(place, "last-of-three") ? 3 : 16;
    fate = words[2];

    char ptx[256];
    CUfunction function;
    snprintf(ptx, sizeof ptx,
             ".version 6.0\n.target sm_50\n.visible .entry use(.param .align 8 .b8 table[%d])\n{\nret;\n}\n", 8 * slots);
    CHECK(cuInit(0));
    select_device(0);
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&function, module, "use"));
    CHECK(cuStreamCreate(&stream, 1));

    CUdeviceptr table[16] = {0};
    CHECK(cuMemAlloc_v2(&table[0], 256));
    CUdeviceptr address = table[strcmp(place, "first-of-many") ? slots - 1 : 0] = make();

    if (is_replayed) CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    else meet_fate(address);
    cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){table}, NULL);
    if (is_replayed) {
        CUgraph graph;
        CUgraphExec executable;
        CHECK(cuStreamEndCapture(stream, &graph));
        CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        meet_fate(address);
        cuGraphLaunch(executable, stream);
        if (is("behind")) CHECK(cuMemFreeAsync(start, stream));
    }
    return cuCtxSynchronize() != 0;
}
