/* Makes it hard to write a trace, in the way that its argument says. */
#include "hostile.h"
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static void limit(int resource, rlim_t most) {
    struct rlimit both = {most, most};
    CHECK(setrlimit(resource, &both));
}

/* Stands in for a full disk under the working folder: files can be made there, but take no data. */
static char full_folder[4096];

ssize_t write(int descriptor, const void *bytes, size_t count) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (*full_folder && readlink(link, path, sizeof path - 1) > 0 && strstr(path, full_folder) == path) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_write, descriptor, bytes, count);
}

int main(int count, char **arguments) {
    if (IS(arguments[1], "read-only")) {
        /* Without its capabilities, root obeys permissions too. */
        struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
        struct __user_cap_data_struct none[2] = {0};
        CHECK(syscall(SYS_capset, &header, none));
        CHECK(chmod(".", 0555));
    }
    if (IS(arguments[1], "full")) REQUIRE(getcwd(full_folder, sizeof full_folder));
    if (IS(arguments[1], "size-limit")) limit(RLIMIT_FSIZE, 1800);
    if (IS(arguments[1], "no-descriptors")) limit(RLIMIT_NOFILE, 3);
    return finish();
}
