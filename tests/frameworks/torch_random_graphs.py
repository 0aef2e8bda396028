"""Runs seeded random graphs forward and backward, and saves what anomaly mode says of each node.

The caller sees to it that every launch is still a suspect when the last one faults. To match
launches with nodes, each node first launches from a line of its own.
"""

import json
import random
import re
import sys
import threading

import torch
from torch.utils.checkpoint import checkpoint  # noqa: F401

STEPS = [
    "{a}.tanh()",
    "{a}.sigmoid()",
    "{a} * {b}",
    "{a} + {b}",
    "{a}.t()",
    "{a}.t().contiguous().view(16).view(4, 4)",
    "{a}[1:2].expand(4, 4)",
    "{a}.clone().mul_({b})",
    "change_a_view({a})",
    "without_gradients({b}) * {a}",
    "on_another_thread(lambda: {a}.cos())",
    "checkpoint(segment, {a}, use_reentrant=True)",
    "checkpoint(segment, {a}, use_reentrant=False)",
    "Double.apply({a})",
]


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


def segment(values):
    inner = values.exp()
    return watched(inner.sin())


def change_a_view(values):
    copy = values.clone()
    copy[0].mul_(3)
    return copy


def without_gradients(values):
    with torch.no_grad():
        return values.abs()


def on_another_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def watched(result):
    """Gives each new node behind `result` a hook that launches from line N of `node.py`."""
    waiting = [result.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is None or "watched" in node.metadata or hasattr(node, "variable"):
            continue
        node.metadata["watched"] = True
        places = re.findall(
            r'File "(.*)", line (\d+), in', "".join(node.metadata["traceback_"])
        )
        stack = [[file.split("/")[-1], int(line)] for file, line in places]
        nodes.append({"name": node.name(), "stack": stack})
        source = "\n" * (len(nodes) - 1) + "lambda _: scratch.neg_() is None or None"
        node.register_prehook(eval(compile(source, "node.py", "eval")))
        waiting += [earlier for earlier, _ in node.next_functions]
    return result


def random_graph(seed):
    choose = random.Random(seed).choice
    lines = ["v0 = torch.ones(4, 4, device='cuda', requires_grad=True)"]
    for at in range(1, 16):
        step = choose(STEPS).format(a=f"v{at - 1}", b=f"v{choose(range(at))}")
        lines.append(f"v{at} = {step}")
    lines.append("watched(v15.sum()).backward()")
    exec(compile("\n".join(lines), f"graph{seed}.py", "exec"), dict(globals()))  # noqa: S102


nodes = []
scratch = torch.ones(1, device="cuda")
torch.autograd.set_detect_anomaly(True, check_nan=False)
for seed in range(int(sys.argv[1]), int(sys.argv[2])):
    random_graph(seed)
with open("nodes.txt", "w") as file:
    json.dump(nodes, file)
scratch.erfinv_()
torch.cuda.synchronize()
