/* Loads each library in pairs of arguments such as `lazy,global ./libx.so`, and then calls each
 * one's `run` in turn. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
    int (*runs[8])(int *), loaded = 0;
    for (char **pair = arguments + 1; *pair; pair += 2) {
        int flags = strstr(*pair, "lazy") ? RTLD_LAZY : RTLD_NOW;
        flags |= (strstr(*pair, "global") ? RTLD_GLOBAL : 0) | (strstr(*pair, "deep") ? RTLD_DEEPBIND : 0);
        void *library = dlopen(pair[1], flags);
        if (!library) return puts(dlerror()), 2;
        if ((runs[loaded] = dlsym(library, "run"))) loaded++;
    }
    for (int index = 0; index < loaded; index++) {
        int value = 0, result = runs[index](&value);
        printf("%d %d\n", result, value);
    }
}
