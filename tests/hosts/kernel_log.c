/* Puts the file `kmsg` in the place of the kernel's log, and $PID_NAMESPACE in that of the
 * process's own. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return openat(AT_FDCWD, strcmp(path, "/dev/kmsg") ? path : "kmsg", flags, mode);
}

ssize_t readlink(const char *path, char *out, size_t size) {
    if (strcmp(path, "/proc/self/ns/pid")) return readlinkat(AT_FDCWD, path, out, size);
    return snprintf(out, size, "pid:[%s]", getenv("PID_NAMESPACE"));
}
