"""Healthy and failing JAX programs, chosen by name."""

# mypy: disable-error-code="import-not-found, import-untyped"
from ctypes import byref, c_size_t, c_uint64

import jax
import jax.numpy as jnp
import serving


def healthy() -> serving.Step:
    """The products are large enough for XLA to autotune, and their sums are exact."""
    gradient = jax.jit(jax.grad(lambda x: (x @ x).sum()))
    values = jnp.ones((512, 512))
    print(gradient(values).max().item())
    return lambda: gradient(values).block_until_ready()


def illegal_address() -> None:
    """XLA clamps every index, so the memory under an array is taken away instead."""
    from driver_probes import attempt, call, start

    largest = jax.jit(jnp.max)
    values = jnp.ones(1 << 26)
    largest(values).block_until_ready()
    start()
    base, size = c_uint64(), c_size_t()
    address = c_uint64(values.unsafe_buffer_pointer())
    call("cuMemGetAddressRange_v2", byref(base), byref(size), address)
    if attempt("cuMemFree_v2", base) != 0:
        call("cuMemUnmap", base, size)
    print("ready", flush=True)
    print(largest(values).item())


def out_of_memory() -> None:
    print("ready", flush=True)
    jnp.ones((1 << 20, 1 << 20)).block_until_ready()


if __name__ == "__main__":
    # Raises where JAX would otherwise fall back to the CPU.
    jax.devices("gpu")
    serving.main(globals())
