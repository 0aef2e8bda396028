"""Launches a kernel from PTX through NVIDIA's cuda-bindings."""

from cuda.bindings import driver

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry bindings_kernel()
{
  ret;
}
\0"""


def check(result):
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status.name)
    return values[0] if values else None


check(driver.cuInit(0))
context = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))
check(driver.cuCtxSetCurrent(context))
module = check(driver.cuModuleLoadData(PTX))
kernel = check(driver.cuModuleGetFunction(module, b"bindings_kernel"))
check(driver.cuLaunchKernel(kernel, 4, 1, 1, 64, 1, 1, 0, 0, 0, 0))
check(driver.cuCtxSynchronize())
print("launched")
