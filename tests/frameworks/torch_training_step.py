"""Trains a linear classifier for a few steps, through cuBLAS. The argument is how many."""

import sys

import torch

model = torch.nn.Linear(16, 4).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.randn(8, 16).cuda()
labels = torch.randint(4, (8,)).cuda()

for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
    optimizer.zero_grad()
    logits = model(inputs)
    loss = torch.nn.functional.cross_entropy(logits, labels)
    loss.backward()
    optimizer.step()

torch.cuda.synchronize()
print("trained")
