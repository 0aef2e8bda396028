"""On a 1 GiB device, makes the allocator fail once, free its cache and succeed."""

import torch

first = torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
del first
second = torch.empty(700 << 20, dtype=torch.uint8, device="cuda")
print("retries", torch.cuda.memory_stats()["num_alloc_retries"])
