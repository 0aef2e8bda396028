"""Selects the device given as the argument, or device 3."""

import sys

import torch

ordinal = int(sys.argv[1]) if len(sys.argv) > 1 else 3
torch.cuda.set_device(ordinal)
print("selected", torch.cuda.current_device())
