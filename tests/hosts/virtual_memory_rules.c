/* Holds the simulated driver's virtual memory to the rules in NVIDIA's header. Needs a 16 MiB device. */
#include "cuda_api.h"

typedef struct { int type, id; } Location;
typedef struct { int type, handle_types; Location location; void *metadata; char flags[8]; } Properties;
typedef struct { Location location; int flags; } Access;
typedef unsigned long long Handle;

int cuMemGetAllocationGranularity(size_t *, const Properties *, int);
int cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long);
int cuMemAddressFree(CUdeviceptr, size_t);
int cuMemCreate(Handle *, size_t, const Properties *, unsigned long long);
int cuMemRelease(Handle);
int cuMemMap(CUdeviceptr, size_t, size_t, Handle, unsigned long long);
int cuMemUnmap(CUdeviceptr, size_t);
int cuMemSetAccess(CUdeviceptr, size_t, const Access *, size_t);

int main(void) {
    init_context(0);
    const Properties properties = {.type = 1, .location = {1, 0}};
    const Access read_only = {{1, 0}, 1}, read_write = {{1, 0}, 3};
    size_t unit;
    CUdeviceptr base;
    Handle first, second, rest;
    char text[8];
    CHECK(cuMemGetAllocationGranularity(&unit, &properties, 0));
    EXPECT(1, cuMemAddressReserve(&base, 8 * unit, 3, 0, 0));
    CHECK(cuMemAddressReserve(&base, 8 * unit, 0, 0, 0));
    EXPECT(1, cuMemCreate(&first, unit / 2, &properties, 0));
    CHECK(cuMemCreate(&first, 2 * unit, &properties, 0));
    CHECK(cuMemCreate(&second, unit, &properties, 0));

    EXPECT(1, cuMemMap(base + 7 * unit, 2 * unit, 0, first, 0));
    EXPECT(1, cuMemMap(base, 2 * unit, 0, second, 0));
    CHECK(cuMemMap(base, 2 * unit, 0, first, 0));
    EXPECT(1, cuMemMap(base + unit, unit, 0, second, 0));
    CHECK(cuMemMap(base + 2 * unit, unit, 0, second, 0));

    const CUdeviceptr across = base + 2 * unit - 4;
    EXPECT(1, cuMemcpyDtoH_v2(text, across, 8));
    EXPECT(1, cuMemSetAccess(base, 4 * unit, &read_write, 1));
    CHECK(cuMemSetAccess(base, 3 * unit, &read_only, 1));
    EXPECT(1, cuMemcpyHtoD_v2(across, "one two", 8));
    CHECK(cuMemSetAccess(base, 3 * unit, &read_write, 1));
    CHECK(cuMemcpyHtoD_v2(across, "one two", 8));
    EXPECT(1, cuMemcpyHtoD_v2(across + unit, "one two", 8));

    /* A mapping keeps released memory in use. */
    CHECK(cuMemRelease(first));
    EXPECT(2, cuMemCreate(&rest, 7 * unit, &properties, 0));
    EXPECT(1, cuMemUnmap(base, unit));
    EXPECT(1, cuMemFree_v2(base));
    EXPECT(1, cuMemAddressFree(base, 8 * unit));
    CHECK(cuMemUnmap(base, 3 * unit));
    CHECK(cuMemCreate(&rest, 7 * unit, &properties, 0));

    /* The bytes move with the handle, and the access does not. */
    CHECK(cuMemMap(base, unit, 0, second, 0));
    EXPECT(1, cuMemcpyDtoH_v2(text, base, 4));
    CHECK(cuMemSetAccess(base, unit, &read_only, 1));
    CHECK(cuMemcpyDtoH_v2(text, base, 4));
    puts(text);
    CHECK(cuMemUnmap(base, unit));
    EXPECT(1, cuMemAddressFree(base, unit));
    CHECK(cuMemAddressFree(base, 8 * unit));
    return 0;
}
