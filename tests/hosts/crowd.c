/* Takes every free address within 3 GB of this library, before those that need it start. */
#include <stdlib.h>
#include <sys/mman.h>

__attribute__((constructor)) static void crowd(void) {
    for (size_t size = 1 << 28; size >= 4096;) {
        char *taken = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (taken == MAP_FAILED) abort();
        if (labs(taken - (char *)crowd) > 3L << 30) {
            munmap(taken, size);
            size /= 2;
        }
    }
}
