/* An ordinary interposer, which finds what it wraps with RTLD_NEXT. */
#include "hostile.h"

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int printf(const char *format, ...) {
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    REQUIRE(NEXT(printf) != printf);
    fputs("wrapped ", stdout);
    return vprintf(format, arguments);
}

CUresult cuInit(unsigned flags) {
    puts("shim: cuInit");
    return NEXT(cuInit) ? NEXT(cuInit)(flags) : 34;
}
