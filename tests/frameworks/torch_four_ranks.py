"""Each rank computes on a GPU, and they add up a number over gloo."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.cuda.set_device(dist.get_rank())
values = torch.ones(4, device="cuda")

for _ in range(3):
    torch.tanh(values)
    torch.cuda.synchronize()
    dist.all_reduce(torch.ones(1))
