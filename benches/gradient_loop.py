"""For each number on stdin, trains that many steps at Python depth 30.

It prints the time and the peak memory in KiB. A step is 100 tiny operations and their backward pass.
With the argument `anomaly`, anomaly mode saves its tracebacks, but does not look for NaN.
"""

import resource
import sys
import time

import torch

DEPTH = 30
weights = torch.ones(8, device="cuda", requires_grad=True)
torch.autograd.set_detect_anomaly("anomaly" in sys.argv, check_nan=False)


def step() -> None:
    values = weights
    for _ in range(25):
        scaled = values * 2
        total = scaled + weights
        bent = total.tanh()
        values = bent.relu()
    values.backward(weights.detach())


def run(steps: int, frames_left: int) -> float:
    if frames_left:
        return run(steps, frames_left - 1)
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return time.perf_counter() - start


for line in sys.stdin:
    seconds = run(int(line), DEPTH - 3)
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
