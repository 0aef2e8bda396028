// Leaves a launch in the way that its argument says. Needs callback_shim.c.
#include "hostile.h"
#include <csetjmp>
#include <stdexcept>
#include <string>

static void (**inside_launch)(void);
static CUfunction kernel;
static std::jmp_buf jump;

struct Noisy {
    ~Noisy() { puts("destroyed"); }
};

static void *leave_thread(void *how) {
    static int launches;
    std::string way = (char *)how;
    Noisy noisy;
    init_context(0);
    CHECK(launch_and_wait(kernel));
    if (way == "pthread_exit") *inside_launch = [] { pthread_exit(nullptr); };
    if (way == "cancel") *inside_launch = [] { pthread_cancel(pthread_self()), pthread_testcancel(); };
    if (way == "cancel-pending") pthread_cancel(pthread_self());
    CHECK(cuInit(0));
    for (; launches < 3; launches++) CHECK(LAUNCH(kernel, nullptr));
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    printf("launches: %d\n", launches);
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    pthread_testcancel();
    return how;
}

// So that the next launch is deeper in the stack than the one that was abandoned.
static int finish_deeper() {
    volatile char room[64 << 10] = {};
    CHECK(launch_and_wait(kernel));
    return finish() + room[0];
}

int main(int, char **arguments) {
    inside_launch = (void (**)(void))dlsym(RTLD_DEFAULT, "inside_launch");
    init_context(0);
    kernel = load_kernel("first");
    if (IS(arguments[1], "throw")) {
        try {
            Noisy noisy;
            *inside_launch = [] { throw std::runtime_error("thrown"); };
            LAUNCH(kernel, nullptr);
        } catch (const std::exception &error) {
            puts(error.what());
        }
    } else if (IS(arguments[1], "longjmp")) {
        *inside_launch = [] { std::longjmp(jump, 1); };
        if (setjmp(jump) == 0) LAUNCH(kernel, nullptr);
        else puts("jumped");
    } else {
        printf("cancelled: %d\n", join(start(leave_thread, arguments[1])) == PTHREAD_CANCELED);
    }
    return finish_deeper();
}
