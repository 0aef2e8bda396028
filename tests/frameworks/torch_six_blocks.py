"""Runs six identical blocks that need no cuBLAS. The argument adds something that gets in the way."""

import ctypes
import gc
import os
import sys
import threading

import torch
from torch import nn


def complain(*_, **__):
    os.write(1, b"the program's code was run\n")
    raise AssertionError


class Prickly(type):
    __eq__ = __repr__ = complain
    __hash__ = type.__hash__


class PricklyTensor(torch.Tensor):
    shape = dtype = device = __class__ = __dict__ = property(complain)
    __repr__ = __eq__ = __bool__ = __len__ = size = complain

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if threading.current_thread() is not threading.main_thread():
            complain()
        with torch._C.DisableTorchFunction():
            return function(*args, **(kwargs or {}))


class Litter:
    """Garbage that only a collection frees, and that leaves more behind."""

    def __init__(self):
        self.cycle = self

    def __del__(self, thread=threading.get_native_id, process=os.getpid):
        if thread() != process():
            complain()
        type(self)()


class SecretBlock(nn.Module, metaclass=Prickly):
    __repr__ = __eq__ = __bool__ = complain
    __hash__ = object.__hash__

    def __init__(self):
        super().__init__()
        self.secret_scores = nn.Parameter(torch.ones(5, 7))

    def forward(self, secret_picks):
        return torch.gather(self.secret_scores, 1, secret_picks)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.secret_blocks = nn.ModuleList(SecretBlock() for _ in range(6))

    def forward(self, picks):
        return [block(picks) for block in self.secret_blocks]


def hold_gil():
    """Takes the GIL when the launch gives it up, and keeps it until the process ends.

    The shell ends the process once it has seen a trace, and then the report.
    """
    go.wait()
    script = f"""
        until grep -qs gather cudatrace-*.json; do sleep 0.02; done
        grep -q 'cudatrace:' /proc/{os.getpid()}/fd/2 || echo 'the trace came first'
        until grep -q ' trace ' /proc/{os.getpid()}/fd/2; do sleep 0.02; done
        kill -KILL {os.getpid()}"""
    ctypes.PyDLL(None).system(script.encode())


class RunsLast:
    def __init__(self, gather, table, picks):
        self.work = gather, table, picks

    def __del__(self):
        gather, table, picks = self.work
        for _ in range(6):
            gather(table, 1, picks)


net = Net().cuda()
picks = torch.zeros(5, 3, dtype=torch.long).cuda()
trouble = sys.argv[1] if len(sys.argv) > 1 else None
if trouble == "hostile":
    picks = picks.as_subclass(PricklyTensor)
    Litter()
    gc.set_threshold(20, 1, 1)
if trouble == "held-by-another":
    go = threading.Event()
    threading.Thread(target=hold_gil, daemon=True).start()
    go.set()
if trouble == "finalising":
    last = RunsLast(torch.gather, net.secret_blocks[0].secret_scores.detach(), picks)
else:
    net(picks)
