"""A healthy and a failing numba program, chosen by name."""

# mypy: disable-error-code="import-not-found, import-untyped"
# mypy: allow-untyped-decorators
from typing import Any

import numpy
import serving
from numba import cuda


@cuda.jit("void(float64[::1], int64)")
def store_at(values: Any, offset: Any) -> None:
    values[offset] = 1


def healthy() -> serving.Step:
    values = cuda.to_device(numpy.zeros(4))
    store_at[1, 1](values, 2)
    print(values.copy_to_host())

    def step() -> None:
        for _ in range(20):
            store_at[1, 1](values, 2)
        cuda.synchronize()

    return step


def illegal_address() -> None:
    values = cuda.to_device(numpy.zeros(4))
    print("ready", flush=True)
    store_at[1, 1](values, 1 << 40)  # blamed
    cuda.synchronize()


if __name__ == "__main__":
    serving.main(globals())
