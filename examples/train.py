"""A tiny training loop whose second kernel is given memory that has been freed.

It calls the driver through ctypes, so it needs no framework and no CUDA toolkit. Untraced, the
error appears at the synchronise after the loop, which is innocent.
"""

import ctypes
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

KERNEL = """
.visible .entry %s(.param .u64 values)
{
    .reg .u64 %%address;
    .reg .f32 %%value;
    ld.param.u64 %%address, [values];
    ld.global.f32 %%value, [%%address];
    add.f32 %%value, %%value, 0f3F800000;
    st.global.f32 [%%address], %%value;
    ret;
}
"""
NAMES = ["forward", "apply_gradients", "update_metrics"]
PTX = ".version 6.0\n.target sm_50\n.address_size 64\n" + "".join(
    KERNEL % name for name in NAMES
)

cuda = ctypes.CDLL("libcuda.so.1")


def check(status: int) -> None:
    if status != 0:
        sys.exit(f"train.py: CUDA error {status}")


def start() -> c_void_p:
    context, module = c_void_p(), c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))
    check(cuda.cuModuleLoadData(byref(module), PTX.encode()))
    return module


def allocate() -> c_uint64:
    # Large enough to have pages of its own, which a real GPU unmaps when it is freed.
    pointer = c_uint64()
    check(cuda.cuMemAlloc_v2(byref(pointer), c_size_t(64 << 20)))
    return pointer


def launch(module: c_void_p, name: str, values: c_uint64) -> None:
    kernel = c_void_p()
    check(cuda.cuModuleGetFunction(byref(kernel), module, name.encode()))
    arguments = (c_void_p * 1)(ctypes.addressof(values))
    check(cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, arguments, None))


def train() -> None:
    module, weights, gradients = start(), allocate(), allocate()
    for step in range(3):
        launch(module, "forward", weights)
        if step == 2:
            check(cuda.cuMemFree_v2(gradients))
        launch(module, "apply_gradients", gradients)
        launch(module, "update_metrics", weights)
    check(cuda.cuCtxSynchronize())


train()
