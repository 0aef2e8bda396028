"""CuPy compiles each of these kernels at run time."""

import cupy


def normalise(values):
    return values / cupy.linalg.norm(values, ord=1)


values = normalise(cupy.arange(1000, dtype=cupy.float32))
print("normalised", values.get().size)
