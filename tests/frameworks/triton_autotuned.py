"""Lets Triton's autotuner choose among block sizes, and then uses the kernel on other data.

With 128 registers a thread, Triton itself turns down 32 warps. The driver refuses the two smallest
blocks, which need more rows than a grid can have.
"""

import math

import torch
import triton
import triton.language as tl


def time_once(launch, quantiles):
    """The default repeats for a span of GPU time, and simulated kernels take none."""
    try:
        launch()
    except RuntimeError as refusal:
        print("refused:", refusal)
        return [math.inf] * len(quantiles)
    torch.cuda.synchronize()
    return [1.0] * len(quantiles)


@triton.autotune(
    configs=[
        triton.Config({"BLOCK": 32 * warps}, num_warps=warps) for warps in (32, 1, 8, 2)
    ],
    key=[],
    do_bench=time_once,
)
@triton.jit
def double_kernel(values, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(values + offsets, tl.load(values + offsets, mask=inside) * 2, mask=inside)


def double(count):
    values = torch.empty(count, device="cuda")
    double_kernel[lambda chosen: (1, triton.cdiv(count, chosen["BLOCK"]))](
        values, count
    )


double(1 << 23)
print("chose", double_kernel.best_config.num_warps, "warps")
double(4096)
torch.cuda.synchronize()
print("doubled")
