"""Trains a classifier that needs no cuBLAS. The argument is the number of steps."""

import sys

import torch

weights = torch.ones(4, device="cuda", requires_grad=True)
inputs = torch.randn(8, 4, device="cuda")
labels = torch.randint(4, (8,)).cuda()

for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
    logits = torch.tanh(inputs * weights)
    loss = torch.nn.functional.cross_entropy(logits, labels)
    loss.backward()
    with torch.no_grad():
        weights -= 0.1 * weights.grad
    weights.grad = None

torch.cuda.synchronize()
print("trained")
