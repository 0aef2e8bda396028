/* A preloaded `malloc` that, on request, raises a signal or aborts while it holds its lock. */
#include "hostile.h"

void *__libc_malloc(size_t);

int signal_inside_malloc;

void *malloc(size_t bytes) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (signal_inside_malloc == SIGABRT) abort();
    if (signal_inside_malloc) raise(signal_inside_malloc);
    pthread_mutex_unlock(&lock);
    return __libc_malloc(bytes);
}
