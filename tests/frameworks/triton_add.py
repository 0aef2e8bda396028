"""Compiles and launches a Triton kernel."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_one_kernel(values, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(values + offsets, tl.load(values + offsets, mask=inside) + 1, mask=inside)


values = torch.empty(1000, device="cuda")
add_one_kernel[(8,)](values, values.numel(), BLOCK=128)
torch.cuda.synchronize()
print("added")
