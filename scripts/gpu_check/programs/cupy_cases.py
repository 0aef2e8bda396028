"""Healthy and failing CuPy programs, chosen by name."""

# mypy: disable-error-code="import-not-found, import-untyped"
import cupy
import serving

SOURCE = 'extern "C" __global__ void store_at(float *v, long long at) { v[at] = 1; }'
store_at = cupy.RawKernel(SOURCE, "store_at")


def healthy() -> serving.Step:
    values = cupy.zeros(4, dtype=cupy.float32)
    store_at((1,), (1,), (values, cupy.int64(2)))
    print((values * 3).sum().item())

    def step() -> None:
        for _ in range(20):
            store_at((1,), (1,), (values * 3, cupy.int64(2)))
        cupy.cuda.Device().synchronize()

    return step


def illegal_address() -> None:
    values = cupy.zeros(4, dtype=cupy.float32)
    store_at.compile()
    print("ready", flush=True)
    store_at((1,), (1,), (values, cupy.int64(1 << 40)))  # blamed
    cupy.cuda.Device().synchronize()


def bad_ordinal() -> None:
    ordinal = cupy.cuda.runtime.getDeviceCount() + 32
    print("ready", flush=True)
    cupy.cuda.Device(ordinal).use()  # blamed


if __name__ == "__main__":
    serving.main(globals())
