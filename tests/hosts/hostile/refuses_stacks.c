/* A preload that refuses cudatrace the memory for a large stack. The code that asks for it panics. */
#include "hostile.h"
#include <sys/mman.h>
#include <sys/syscall.h>

void *mmap(void *address, size_t bytes, int access, int flags, int descriptor, off_t offset) {
    Dl_info caller;
    if (bytes > 1 << 20 && getenv("REFUSE") && dladdr(__builtin_return_address(0), &caller) &&
        strstr(caller.dli_fname, "libcudatrace")) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return (void *)syscall(SYS_mmap, address, bytes, access, flags, descriptor, offset);
}
