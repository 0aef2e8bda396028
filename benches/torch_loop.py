"""For each number on stdin, runs that many tiny operations at Python depth 30, and prints the time.

The operations are on different lines, so that no launch has the same stack as the one before.
"""

import sys
import time

import torch

DEPTH = 30
values = torch.ones(8, device="cuda")


def run(operations: int, frames_left: int) -> float:
    if frames_left:
        return run(operations, frames_left - 1)
    start = time.perf_counter()
    for _ in range(operations // 4):
        values.add_(values)
        values.mul_(values)
        values.relu_()
        values.neg_()
    return time.perf_counter() - start


for line in sys.stdin:
    # The module and the innermost call are two of the frames.
    print(run(int(line), DEPTH - 2), flush=True)
