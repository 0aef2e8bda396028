"""The driver through ctypes, for tests that need Python but no framework."""

import ctypes

cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0


def load(name):
    ptx = f".version 6.0\n.target sm_50\n.visible .entry {name}()\n{{\nret;\n}}\n"
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuModuleLoadData(ctypes.byref(module), ptx.encode()) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(function), module, name.encode()) == 0
    return function


def launch(function, driver=cuda, blocks=1, threads=32):
    return driver.cuLaunchKernel(
        function, blocks, 1, 1, threads, 1, 1, 0, None, None, None
    )


def allocate(size):
    return cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size))


def check(code):
    if code:
        raise RuntimeError(f"CUDA error {code}")
