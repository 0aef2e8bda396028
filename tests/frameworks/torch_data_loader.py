"""Feeds a GPU from DataLoader workers, which are forked for each epoch."""

import torch
from torch.utils.data import DataLoader

total = torch.zeros(4, 4, device="cuda")
rows = torch.arange(64.0).reshape(16, 4)
loader = DataLoader(rows, batch_size=4, num_workers=2, pin_memory=True)

for epoch in range(2):
    for batch in loader:
        total += batch.cuda(non_blocking=True)
        print(epoch, batch.sum().item())

torch.tanh(total)
torch.cuda.synchronize()
