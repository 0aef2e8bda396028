/* Opens each library in turn, calls its `run` and closes it. It then exits with STATUS. */
#include "hostile.h"

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        void *library = must_open(arguments[i], RTLD_LAZY);
        printf("run: %d\n", ((int (*)(void))dlsym(library, "run"))());
        CHECK(dlclose(library));
        REQUIRE(!dlopen(arguments[i], RTLD_LAZY | RTLD_NOLOAD));
    }
    return getenv("STATUS") ? atoi(getenv("STATUS")) : 0;
}
