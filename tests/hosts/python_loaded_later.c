/* Launches with no Python, then loads the libpython named and launches from that. */
#include <dlfcn.h>

#include "cuda_api.h"

static void *python;
#define PYTHON(name) ((int (*)())dlsym(python, name))

int main(int count, char **arguments) {
    init_context(0);
    CHECK(LAUNCH(load_kernel("unloaded"), NULL));
    CHECK(!(python = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL)));
    CHECK(LAUNCH(load_kernel("uninitialised"), NULL));
    PYTHON("Py_Initialize")();
    CHECK(PYTHON("PyRun_SimpleString")("import ctypes\nctypes.CDLL(None).launch_from_python()"));
    CHECK(PYTHON("Py_FinalizeEx")());
    LAUNCH(load_kernel("last"), NULL);
    cuCtxSynchronize();
}

void launch_from_python(void) { CHECK(LAUNCH(load_kernel("running"), NULL)); }
