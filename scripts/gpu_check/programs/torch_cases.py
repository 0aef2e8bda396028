"""Healthy and failing PyTorch programs, chosen by name."""

# mypy: disable-error-code="import-not-found, import-untyped"
import sys
from typing import Any

import torch
from torch import nn
from torch.cuda import nccl

CLASSES = 10
MORE_THAN_ANY_GPU = 1 << 42


def train(model: Any, inputs: Any) -> None:
    model, inputs = model.cuda(), inputs.cuda()
    labels = (torch.arange(len(inputs)) % CLASSES).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(20):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimiser.step()
    print(f"{loss.item():.3f}")


def cublas_training() -> None:
    layers = [nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, CLASSES)]
    train(nn.Sequential(*layers), torch.randn(32, 64))


def cudnn_training() -> None:
    torch.backends.cudnn.deterministic = True
    layers = [nn.Conv2d(3, CLASSES, 8), nn.BatchNorm2d(CLASSES), nn.Flatten()]
    train(nn.Sequential(*layers), torch.randn(32, 3, 8, 8))


def graph_replay() -> None:
    total = torch.zeros(8, device="cuda").add_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total.add_(1)
    for _ in range(5):
        graph.replay()
    print(total.tolist())


def compiled() -> None:
    function = torch.compile(lambda x: (x * 2 + 1).sum(), mode="reduce-overhead")
    for _ in range(4):
        print(function(torch.ones(1024, device="cuda")).item())


def nccl_all_reduce() -> None:
    """With two GPUs, one thread drives both, which hangs if each launch is waited for."""
    count = min(2, torch.cuda.device_count())
    parts = [torch.ones(1024, device=f"cuda:{index}") for index in range(count)]
    nccl.all_reduce(parts)
    print([part[0].item() for part in parts])


def recovers_from_out_of_memory() -> None:
    try:
        torch.empty(MORE_THAN_ANY_GPU, dtype=torch.uint8, device="cuda")
    except RuntimeError:
        print(torch.ones(4, device="cuda").tolist())


def bad_label() -> None:
    scores = torch.zeros(4, CLASSES, device="cuda", requires_grad=True)
    labels = torch.tensor([0, 1, 2, CLASSES]).cuda()
    print("ready", flush=True)
    loss = nn.functional.cross_entropy(scores, labels)  # blamed
    loss.backward()
    torch.cuda.synchronize()


def bad_index_in_graph() -> None:
    values = torch.ones(8, device="cuda")
    index = torch.zeros(1, dtype=torch.long, device="cuda")
    values[index].cpu()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        picked = values[index]  # blamed
    index.fill_(99)
    print("ready", flush=True)
    graph.replay()
    picked.cpu()


def bad_ordinal() -> None:
    torch.cuda.init()
    print("ready", flush=True)
    torch.cuda.set_device(torch.cuda.device_count() + 32)  # blamed


def out_of_memory() -> None:
    torch.cuda.init()
    print("ready", flush=True)
    torch.empty(MORE_THAN_ANY_GPU, dtype=torch.uint8, device="cuda")  # blamed


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
