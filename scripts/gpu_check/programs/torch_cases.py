"""Healthy and failing PyTorch programs, chosen by name."""

# mypy: disable-error-code="import-not-found, import-untyped"
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import serving
import torch
from torch import nn
from torch.cuda import nccl

CLASSES = 10
MORE_THAN_ANY_GPU = 1 << 42


def waited_for(work: serving.Step, times: int = 10) -> serving.Step:
    def step() -> None:
        for _ in range(times):
            work()
        torch.cuda.synchronize()

    return step


def train(model: Any, inputs: Any) -> serving.Step:
    model, inputs = model.cuda(), inputs.cuda()
    labels = (torch.arange(len(inputs)) % CLASSES).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)

    def learn() -> Any:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimiser.step()
        return loss

    waited_for(learn)()
    print(f"{learn().item():.3f}")
    return waited_for(learn, 1)


def cublas_training() -> serving.Step:
    layers = [nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)]
    return train(nn.Sequential(*layers), torch.randn(512, 512))


def cudnn_training() -> serving.Step:
    torch.backends.cudnn.deterministic = True
    layers = [nn.Conv2d(3, CLASSES, 8), nn.BatchNorm2d(CLASSES), nn.Flatten()]
    return train(nn.Sequential(*layers), torch.randn(32, 3, 8, 8))


def convolution(dtype: Any) -> serving.Step:
    """Forward and backward. Its result rounds to 288 whichever algorithm is chosen."""
    images, weights = (
        torch.ones(shape, dtype=dtype, device="cuda", requires_grad=True)
        for shape in ((16, 32, 32, 32), (32, 32, 3, 3))
    )
    gradient = torch.ones(16, 32, 30, 30, dtype=dtype, device="cuda")

    def both_ways() -> Any:
        result = nn.functional.conv2d(images, weights)
        torch.autograd.grad(result, (images, weights), gradient)
        return result

    print(round(both_ways()[0, 0, 0, 0].item()))
    return both_ways


def cudnn_benchmark() -> serving.Step:
    torch.backends.cudnn.benchmark = True
    return waited_for(convolution(torch.float32))


def graph_replay() -> serving.Step:
    total = torch.zeros(8, device="cuda").add_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total.add_(1)
    for _ in range(5):
        graph.replay()
    print(total.tolist())
    return waited_for(graph.replay)


def compile_and_run(function: Any, mode: str) -> serving.Step:
    fast = torch.compile(function, mode=mode)
    values = torch.ones(256, 256, dtype=torch.float16, device="cuda")
    for _ in range(4):
        print(fast(values)[0, 0].item())
    return waited_for(lambda: fast(values))


def compiled() -> serving.Step:
    return compile_and_run(lambda x: (x * 2 + 1).sum(0, True), "reduce-overhead")


def compiled_with_max_autotune() -> serving.Step:
    return compile_and_run(lambda x: (x @ x).relu() + 1, "max-autotune")


def expandable_segments() -> serving.Step:
    """Emptying the cache unmaps memory, and the next tensor maps the same addresses again."""

    def grow_and_shrink() -> Any:
        ends = [torch.ones(size << 20, device="cuda")[-1].item() for size in (1, 8, 24)]
        torch.cuda.empty_cache()
        return ends

    kept = torch.ones(1, device="cuda")
    if not any(it.get("is_expandable") for it in torch.cuda.memory_snapshot()):
        sys.exit("this PyTorch has no expandable segments")
    print(kept.item(), grow_and_shrink(), grow_and_shrink())
    return grow_and_shrink


def nccl_all_reduce() -> serving.Step:
    """One thread drives two GPUs, which hangs if each launch is waited for."""
    parts = [torch.ones(1024, device=f"cuda:{index}") for index in range(2)]
    nccl.all_reduce(parts)
    print([part[0].item() for part in parts])
    return waited_for(lambda: nccl.all_reduce(parts))


def recovers_from_out_of_memory() -> serving.Step:
    def recover() -> Any:
        try:
            torch.empty(MORE_THAN_ANY_GPU, dtype=torch.uint8, device="cuda")
        except RuntimeError:
            return torch.ones(4, device="cuda").tolist()
        sys.exit("the allocation succeeded")

    print(recover())
    return recover


def count_launches(work: serving.Step) -> None:
    """With "profile", prints the kernels that ran. Otherwise it puts a fence on each side."""
    step = waited_for(work, 5)
    step()
    if sys.argv[2:] != ["profile"]:
        torch.cuda._sleep(1)
        step()
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        return
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profiler:
        step()
    profiler.export_chrome_trace("profile.json")
    for event in json.loads(Path("profile.json").read_text())["traceEvents"]:
        if event.get("cat", "").lower() == "kernel":
            print("kernel", event["name"])


def cublas_launches() -> None:
    squares = [
        torch.ones(512, 512, dtype=dtype, device="cuda")
        for dtype in (torch.float32, torch.float16)
    ]

    def products() -> None:
        for square in squares:
            batch = square.view(16, 128, 128)
            torch.mm(square, square)
            torch.addmm(square[0], square, square)
            torch.mv(square, square[0])
            torch.bmm(batch, batch)

    count_launches(products)


def cudnn_launches() -> None:
    convolutions = [convolution(dtype) for dtype in (torch.float32, torch.float16)]
    count_launches(lambda: [run() for run in convolutions])


def freed_matrix_in_a_product() -> None:
    good, result, doomed = (torch.ones(4096, 4096, device="cuda") for _ in range(3))
    # This alias does not keep the memory alive.
    interface = doomed.__cuda_array_interface__
    alias = torch.as_tensor(
        SimpleNamespace(__cuda_array_interface__=interface), device="cuda"
    )
    torch.mm(alias, good, out=result)
    torch.cuda.synchronize()
    del doomed
    torch.cuda.empty_cache()
    print("ready", flush=True)
    torch.mm(alias, good, out=result)  # blamed
    result.add_(1)
    torch.cuda.synchronize()


def bad_index_in_backward() -> None:
    values = torch.ones(8, device="cuda", requires_grad=True)
    index = torch.zeros(1, dtype=torch.long, device="cuda")
    loss = values.gather(0, index).sum()
    # Autograd does not notice a change through `data`.
    index.data.fill_(99)
    torch.cuda.synchronize()
    print("ready", flush=True)
    loss.backward()  # blamed
    torch.cuda.synchronize()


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
    serving.main(globals())
