/* Gives each reader of the kernel's log one fresh line: its own page fault, at $FAULTED_PAGE.
 * Without that variable, the log is closed. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int open_log(void) {
    const char *page = getenv("FAULTED_PAGE");
    if (!page) {
        errno = EPERM;
        return -1;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int log = memfd_create("kmsg", MFD_CLOEXEC);
    dprintf(log,
            "4,9,%ld,-;NVRM: Xid (PCI:0000:01:00): 31, pid=%d, name=cudatrace, MMU Fault: "
            "faulted @ 0x%s. Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_WRITE\n",
            now.tv_sec * 1000000 + now.tv_nsec / 1000, getpid(), page);
    lseek(log, 0, SEEK_SET);
    return log;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return strcmp(path, "/dev/kmsg") ? openat(AT_FDCWD, path, flags, mode) : open_log();
}

/* The process appears to be in the first PID namespace, whose ids the log has. */
ssize_t readlink(const char *path, char *out, size_t size) {
    if (strcmp(path, "/proc/self/ns/pid")) return readlinkat(AT_FDCWD, path, out, size);
    return snprintf(out, size, "pid:[4026531836]");
}
