/* Loads a library and runs its `main`. With a second argument, code may not be made writable. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "cuda_api.h"
#include "forbid.h"

int main(int count, char **arguments) {
    if (count > 2) CHECK(forbid(SYS_mprotect, PROT_WRITE | PROT_EXEC));
    void *library = dlopen(arguments[1], RTLD_NOW);
    CHECK(!library);
    CHECK(((int (*)(void))dlsym(library, "main"))());
    /* A failure that is seen whether or not the library is watched, so that there is a trace. */
    CUdevice device;
    CHECK(cuInit(0));
    return cuDeviceGet(&device, 9) != 0;
}
