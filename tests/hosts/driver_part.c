/* Prints and ends the process in each way that a driver could. Under the name of the driver's
 * library for core dumps it counts as a part of the driver, and under any other as the program's. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define WAY(name) if (!strcmp(way, name))
#define LINE "%s:%u: %s: block: [%d,%d,%d], thread: [%d,%d,%d] Assertion `%s` failed.\n", \
             "/home/quokka77/wombat/Pick.cu", 41, function, 3, 0, 0, thread, 0, 0, "zebrafish < rows"

static int through_list(const char *format, ...) {
    va_list list;
    va_start(list, format);
    int result = vfprintf(stderr, format, list);
    va_end(list);
    return result;
}

/* Gives the sum of what the calls returned. */
long print_lines(const char *way, const char *function, int lines) {
    long sum = 0;
    for (int thread = 7; thread < 7 + lines; thread++) {
        char line[512];
        size_t length = snprintf(line, sizeof line, LINE);
        struct iovec pieces[] = {{line, 20}, {line + 20, length - 20}};
        WAY("fprintf") sum += fprintf(stderr, LINE);
        WAY("vfprintf") sum += through_list(LINE);
        WAY("dprintf") sum += dprintf(2, LINE);
        WAY("fputs") sum += fputs(line, stderr);
        WAY("fwrite") sum += fwrite(line, 1, length, stderr);
        WAY("write") sum += write(2, line, length);
        WAY("writev") sum += writev(2, pieces, 2);
        WAY("fputc") for (size_t at = 0; at < length; at++) sum += fputc(line[at], stderr);
    }
    return sum + fprintf(stderr, "%d %.1f %d %d %d %d %Lf %.1f %s\n", 1, 2.5, 3, 4, 5, 6, 7.5L, 8.5, "mixed");
}

static void print_in_handler(int signal) { (void)!write(2, "tick\n", 5); }

static void *allocate_for_ever(void *unused) {
    for (;;) {
        void *volatile block = malloc(1 << 14);
        free(block);
    }
    return NULL;
}

/* Each signal most likely finds its thread holding the allocator's lock. */
void print_from_signal_handlers(void) {
    pthread_t thread;
    signal(SIGUSR1, print_in_handler);
    pthread_create(&thread, NULL, allocate_for_ever, NULL);
    for (off_t printed = 5; printed <= 1000; printed += 5) {
        pthread_kill(thread, SIGUSR1);
        while (lseek(2, 0, SEEK_END) < printed) usleep(100);
    }
}

static void *end_now(void *way) {
    WAY("abort") abort();
    WAY("raise") raise(SIGABRT);
    WAY("kill") kill(getpid(), SIGABRT);
    WAY("kill-9") kill(getpid(), SIGKILL);
    WAY("pthread_kill") pthread_kill(pthread_self(), SIGABRT);
    WAY("syscall") syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), SIGABRT);
    WAY("_exit") _exit(3);
    WAY("exit") exit(3);
    WAY("probe") pthread_kill(pthread_self(), kill(getpid(), 0));
    return NULL;
}

void end(char *way, int on_own_thread) {
    pthread_t thread;
    if (!on_own_thread) end_now(way);
    else if (!pthread_create(&thread, NULL, end_now, way)) pthread_join(thread, NULL);
}
