"""Launches kernels from awkward places, and prints the stack that Python itself sees for each.

Usage: python_stacks.py LAUNCHER_LIBRARY SCENARIO
"""

import asyncio
import ctypes
import gc
import json
import os
import random
import sys
import threading
import traceback

gpu = ctypes.CDLL(sys.argv[1])


def expect(kernel, frames):
    stack = [[frame.filename, frame.lineno, frame.name] for frame in frames]
    print(json.dumps({"kernel": kernel, "stack": stack}), flush=True)


def launch(kernel, how=gpu.launch):
    _, frames = how(kernel.encode()), traceback.extract_stack()
    expect(kernel, frames)


def run_as(file, source, **names):
    scope = dict(names, launch=launch, gpu=gpu)
    exec(compile(source, file, "exec"), scope)  # noqa: S102
    scope.clear()


class Module:
    def __init__(self, kernel):
        if kernel:
            launch(kernel)


def generator():
    yield
    yield launch("generator")


def delegate():
    yield from generator()


async def coroutine():
    await asyncio.sleep(0)
    launch("coroutine")


def shapes():
    # Once this call is specialised, a hidden frame sits between it and __init__.
    for kernel in [None] * 200 + ["constructor"]:
        Module(kernel)
    list(delegate())
    asyncio.run(coroutine())
    sorted(
        ["callback"],
        key=lambda kernel: launch(kernel),
    )
    for width, letter in [(1, "é"), (2, "訓"), (4, "𠀀")]:
        source = (
            f"def {letter}():\n launch('width{width}')" + "\n" * 300 + f"{letter}()"
        )
        run_as(f"{letter}.py", source)
    thread = threading.Thread(target=launch, args=["thread"])
    thread.start()
    thread.join()


def reuse():
    """Each round's code has the shape of the last, and is freed before the next is made."""
    addresses = []
    for number in range(250, 300):
        if number == 290:
            gpu.synchronise()
        gap = "\n" * (number % 7)
        source = (
            f"def f{number}():\n{gap} launch(kernel)\n"
            f"f{number}()\nnote(id(f{number}.__code__))"
        )
        kernel = f"round{number}"
        run_as(f"m{number}.py", source, kernel=kernel, note=addresses.append)
        gc.collect()
    assert set(addresses[-10:]) & set(addresses[:-10]), "no address was reused"


def loop():
    """Launches come from the lines of one loop: in order at first, and then in any order."""
    lines = range(12)
    order = [*lines[:3]] * 4 + [*lines] * 2 + random.Random(1).choices(lines, k=40)
    source = "for kernel, line in steps:\n" + "".join(
        f" if line == {line}: gpu.launch(kernel.encode()); expect(kernel, extract())\n"
        for line in lines
    )
    steps = [(f"step{step}", line) for step, line in enumerate(order)]
    names = {"expect": expect, "extract": traceback.extract_stack}
    run_as("loop.py", source, steps=steps, **names)


def recurse(depth):
    return recurse(depth - 1) if depth else launch("deep")


def deep():
    sys.setrecursionlimit(5000)
    recurse(2000)


def backward(kernel, how, *arguments):
    """Waits for a worker where PyTorch waits for its own."""
    source = (
        "def backward():\n"
        " how(kernel.encode(), *arguments); expect(kernel, extract())\n"
        "backward()"
    )
    names = {"expect": expect, "extract": traceback.extract_stack}
    names.update(kernel=kernel, how=how, arguments=arguments)
    run_as("torch/autograd/__init__.py", source, **names)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def hook(_kernel):
    launch("in_hook")


def waiting():
    autograd = ctypes.CDLL("./libtorch_python.so")
    autograd.start()
    launch("forward")
    gpu.launch_on_worker(b"other_worker")
    backward("other_worker_in_backward", gpu.launch_on_worker)
    backward("first_pass", autograd.launch_on_worker)
    backward("around_hook", autograd.call_on_worker, hook)

    # A thread inside autograd wins over the one that launched last.
    launch("forward")
    thread = threading.Thread(
        target=backward, args=["backward", autograd.launch_on_worker]
    )
    thread.start()
    thread.join()
    autograd.launch_on_worker(b"nobody_waits")


def sandbox():
    gpu.forbid_reading_memory()
    launch("sandboxed")


def branch(path, last):
    if path < 2:
        return last()
    if path % 2:
        return branch(path // 2, last)
    return branch(path // 2, last)


def endless():
    """Far more distinct stacks than there is room for."""
    for path in range(3000):
        branch(1 << 120 | path, gpu.launch_filler)
    gpu.synchronise()
    branch(1 << 120 | 1 << 60, lambda: launch("late"))


class Destructor:
    def __del__(self, launch=gpu.launch):
        launch(b"destructor")


def exiting():
    global survivor
    survivor = Destructor()
    gpu.finish_at_exit()
    sys.exit()


gpu.start()
globals()[sys.argv[2]]()
gpu.finish()
os._exit(0)
