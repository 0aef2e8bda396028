"""For each number on stdin, runs that many tiny operations at Python depth 30, and prints the time.

The argument names the operations. Each launches one kernel, and each is on a line of its own, so
that no launch has the same stack as the one before.
"""

import sys
import threading
import time

import torch

DEPTH = 30
values = torch.ones(8, device="cuda")
# NVIDIA's driver starts threads and the simulated one does not. The C library's locks are cheaper
# in a process that has only one.
threading.Thread(target=threading.Event().wait, daemon=True).start()


def mixed(operations: int) -> None:
    for _ in range(operations // 4):
        scaled = values * 2
        total = scaled + values
        total.add_(1)
        total.relu_()


def cheapest(operations: int) -> None:
    """In place and with no scalar, so that nothing is allocated."""
    for _ in range(operations // 4):
        values.add_(values)
        values.mul_(values)
        values.relu_()
        values.neg_()


def run(operations: int, frames_left: int) -> float:
    if frames_left:
        return run(operations, frames_left - 1)
    loop = {"mixed": mixed, "cheapest": cheapest}[sys.argv[1]]
    start = time.perf_counter()
    loop(operations)
    return time.perf_counter() - start


for line in sys.stdin:
    # The module, the last call of `run` and the loop are three of the frames.
    print(run(int(line), DEPTH - 3), flush=True)
