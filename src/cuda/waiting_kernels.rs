//! Kernels that cannot finish until their launch has returned, so that waiting for them would stall.

/// What such a kernel waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaits {
    /// Kernels on other GPUs, which the launching thread may have yet to start. It usually ends soon.
    Peers,
    /// The launching thread, which queues more work behind it before it lets it end.
    Launcher,
}

/// By a part of the mangled name.
const KERNELS: &[(&str, Awaits)] = &[
    // XLA's autotuner, in JAX and TensorFlow.
    ("DelayKernel", Awaits::Launcher),
    ("nccl", Awaits::Peers),
    ("nvshmem", Awaits::Peers),
    ("deep_ep", Awaits::Peers),
    // vLLM and SGLang.
    ("cross_device_reduce", Awaits::Peers),
    // PyTorch.
    ("symmetric_memory", Awaits::Peers),
    ("CUDASymmetricMemoryOps", Awaits::Peers),
    ("_shot_all_reduce_kernel", Awaits::Peers),
    ("multimem_", Awaits::Peers),
    // XLA.
    ("AllReduceKernelImpl", Awaits::Peers),
    ("MultiGpuBarrier", Awaits::Peers),
    // FlashInfer and TensorRT-LLM.
    ("allreduce_fusion_kernel", Awaits::Peers),
    ("ShotAllReduceKernel", Awaits::Peers),
    ("moeAllToAllKernel", Awaits::Peers),
    // llama.cpp.
    ("ggml_cuda_ar_kernel", Awaits::Peers),
];

impl Awaits {
    pub fn of(mangled: &str) -> Option<Self> {
        let known = KERNELS.iter().find(|(part, _)| mangled.contains(part));
        known.map(|(_, awaits)| *awaits)
    }
}
