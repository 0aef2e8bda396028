"""Launches one fill kernel, which fails on a GPU that this PyTorch has no code for."""

import torch

values = torch.tensor([1.0, 2.0, 3.0]).cuda()
zeros = torch.zeros_like(values)
print("filled", zeros.cpu().tolist())
