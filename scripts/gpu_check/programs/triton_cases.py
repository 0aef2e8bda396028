"""A healthy and a failing Triton program, chosen by name."""

# mypy: disable-error-code="import-not-found, import-untyped"
# mypy: allow-untyped-decorators
import serving
import torch
import triton
import triton.language as tl


@triton.jit
def store_at(values: tl.tensor, offset: tl.tensor) -> None:
    tl.store(values + offset, 1.0)


def healthy() -> serving.Step:
    values = torch.zeros(4, device="cuda")
    store_at[(1,)](values, 2)
    print(values.tolist())

    def step() -> None:
        for _ in range(20):
            store_at[(1,)](values, 2)
        torch.cuda.synchronize()

    return step


def illegal_address() -> None:
    values = torch.zeros(4, device="cuda")
    print("ready", flush=True)
    store_at[(1,)](values, 1 << 40)  # blamed
    torch.cuda.synchronize()


if __name__ == "__main__":
    serving.main(globals())
