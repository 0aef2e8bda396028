"""A healthy and a failing JAX program, chosen by name."""

# mypy: disable-error-code="import-not-found, import-untyped"
import sys

import jax
import jax.numpy as jnp


def healthy() -> None:
    gradient = jax.jit(jax.grad(lambda x: (x @ x).sum()))
    print(gradient(jnp.ones((64, 64))).sum().item())


def out_of_memory() -> None:
    print("ready", flush=True)
    jnp.ones((1 << 20, 1 << 20)).block_until_ready()


if __name__ == "__main__":
    # Raises where JAX would otherwise fall back to the CPU.
    jax.devices("gpu")
    globals()[sys.argv[1]]()
