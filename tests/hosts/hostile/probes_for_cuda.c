/* Looks for a driver in the ways that programs do, without linking to one. */
#include "hostile.h"

#pragma weak cuInit

static void look(const char *where, void *handle) {
    void *found = dlsym(handle, "cuInit");
    printf("%s: %s, %s\n", where, found ? "found" : "absent", dlerror() ? "error" : "no error");
}

int main(void) {
    printf("weak: %s\n", cuInit ? "found" : "absent");
    look("default", RTLD_DEFAULT);
    look("next", RTLD_NEXT);
    look("program", dlopen(NULL, RTLD_NOW));
    return 0;
}
