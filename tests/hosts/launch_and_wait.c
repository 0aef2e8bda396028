/* Launches a kernel three times and waits. */
#include "cuda_api.h"

int main(void) {
    init_context(0);
    CUfunction kernel = load_kernel("scale_rows");
    for (int i = 0; i < 3; i++) CHECK(LAUNCH(kernel, NULL));
    puts("launched");
    fflush(stdout);
    CHECK(cuCtxSynchronize());
    return 0;
}
