"""The real programs that are run, and what cudatrace has to say of each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

SYNC = ("sync",)
EVERY_MODE = ("sync", "async", "markers")


@dataclass
class Case:
    """A function in a program. With no `code` it is healthy, and has to stay silent."""

    name: str
    modes: tuple[str, ...] = SYNC
    code: int | None = None
    causes: tuple[str, ...] = ()
    kernel: str | None = None  # part of the culprit's name
    in_graph: bool = False
    seconds: int = 60
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Framework:
    title: str
    modules: tuple[str, ...]
    program: str
    cases: list[Case]


ASSERT = ("device-assert",)
BAD_ORDINAL = Case("bad_ordinal", code=101, causes=("ordinal-out-of-range",))

FRAMEWORKS = [
    Framework(
        "PyTorch",
        ("torch",),
        "torch_cases.py",
        [
            Case("bad_label", EVERY_MODE, 710, ASSERT, "nll_loss"),
            Case("cublas_training", EVERY_MODE),
            Case("cudnn_training"),
            Case("graph_replay", EVERY_MODE),
            Case("bad_index_in_graph", SYNC, 710, ASSERT, "index", in_graph=True),
            BAD_ORDINAL,
            Case("out_of_memory", code=2, causes=("out-of-memory",)),
            Case("recovers_from_out_of_memory"),
            Case("nccl_all_reduce", variables={"NCCL_SOCKET_IFNAME": "lo"}),
            Case("compiled", seconds=120),
        ],
    ),
    Framework(
        "Triton",
        ("triton", "torch"),
        "triton_cases.py",
        [Case("illegal_address", SYNC, 700, kernel="store_at"), Case("healthy")],
    ),
    Framework(
        "CuPy",
        ("cupy",),
        "cupy_cases.py",
        [
            Case("illegal_address", SYNC, 700, kernel="store_at"),
            Case("healthy"),
            BAD_ORDINAL,
        ],
    ),
    Framework(
        "JAX",
        ("jax",),
        "jax_cases.py",
        [
            Case("healthy", variables={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}),
            Case(
                "out_of_memory",
                code=2,
                causes=("out-of-memory",),
                # JAX's own allocator would refuse without asking CUDA.
                variables={"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"},
            ),
        ],
    ),
    Framework(
        "numba",
        ("numba",),
        "numba_cases.py",
        [Case("illegal_address", SYNC, 700, kernel="store_at"), Case("healthy")],
    ),
]

NVCC_PROGRAM = "nvcc_cases.cu"
NVCC_CASES = [
    Case("illegal_address", EVERY_MODE, 700, kernel="store_at"),
    Case("healthy", EVERY_MODE),
    BAD_ORDINAL,
    Case("bad_shared_memory", SYNC, 1, ("shared-memory-too-large",), "store_at"),
]
# For the same program, built for another GPU.
NVCC_FOREIGN_CASE = Case(
    "missing_image", SYNC, 209, ("gpu-too-new", "gpu-too-old"), "store_at"
)
