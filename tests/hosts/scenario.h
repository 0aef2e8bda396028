/* For hosts whose first argument names the function to run. */
#include "cuda_api.h"
#include <pthread.h>
#include <unistd.h>

typedef struct { const char *name; void (*run)(void); } Scenario;
#define SCENARIO(function) {#function, function}

static char **arguments;

static inline int number_argument(int index) { return atoi(arguments[index]); }

#define MAIN(...) \
    int main(int count, char **words) { \
        Scenario scenarios[] = {__VA_ARGS__}; \
        arguments = words + 2; \
        setvbuf(stdout, NULL, _IOLBF, 0); \
        for (size_t index = 0; index < sizeof scenarios / sizeof *scenarios; index++) \
            if (count > 1 && !strcmp(words[1], scenarios[index].name)) { \
                init_context(0); \
                scenarios[index].run(); \
                return puts("finished") < 0; \
            } \
        return 2; \
    }

/* Launches a kernel that the test makes fault, which shows at once or at a later call. */
static inline void launch_doomed(CUfunction function, CUstream stream) {
    int result = LAUNCH(function, stream);
    if (result != 700) CHECK(result);
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument));
    return thread;
}
