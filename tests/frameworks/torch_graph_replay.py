"""Captures two kernels in a CUDA graph and replays it three times."""

import torch

inputs = torch.ones(64, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    doubled = inputs * 2
    outputs = torch.sigmoid(doubled)

for _ in range(3):
    graph.replay()
torch.cuda.synchronize()
print("replayed")
