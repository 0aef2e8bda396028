"""A healthy program that needs only the driver, with kernels that take time."""

import serving
from driver_probes import ONE_THREAD, call, make, start

PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry last_60000_cycles()
{
    .reg .b64 %until, %now;
    .reg .pred %waiting;
    mov.u64 %until, %clock64;
    add.s64 %until, %until, 60000;
more:
    mov.u64 %now, %clock64;
    setp.lt.u64 %waiting, %now, %until;
    @%waiting bra more;
    ret;
}
"""


def kernels_of_30_microseconds() -> serving.Step:
    start()
    module = make("cuModuleLoadData", PTX)
    kernel = make("cuModuleGetFunction", module, b"last_60000_cycles")

    def step() -> None:
        for _ in range(20):
            call("cuLaunchKernel", kernel, *ONE_THREAD)
        call("cuCtxSynchronize")

    return step


if __name__ == "__main__":
    serving.main(globals())
