"""Launches a thousand kernels between a backward pass and the first wait."""

import torch

weights = torch.ones(64, device="cuda", requires_grad=True)
counter = torch.zeros(64, device="cuda")

loss = torch.tanh(torch.sigmoid(weights)).sum()
loss.backward()
for _ in range(1000):
    counter += 1
torch.cuda.synchronize()
