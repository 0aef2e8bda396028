//! Failures from public threads whose cause was confirmed there, re-created on the simulator.

use super::{gpus, reserving, script, with_libraries};
use crate::support::*;

/// The thread, the program, and words that `run` must say.
fn reports() -> [(&'static str, Job, &'static str); 10] {
    let faulting = Sim::new()
        .device(Device::sm(90))
        .fault(Fault::kernel("fill"));
    let exclusive = Sim::new().devices(2, Device::sm(75).exclusive());
    [
        (
            "microsoft/onnxruntime 15002: the clean-up after a run waits during the capture",
            script(
                "use(0)
stream = new('cuStreamCreate', 1)
call('cuStreamBeginCapture_v2', stream, 0)
launch(kernel('node'), stream)
try: call('cuStreamSynchronize', stream)
finally: call('cuStreamEndCapture', stream, ctypes.byref(size()))",
            ),
            "cuStreamSynchronize broke a graph capture",
        ),
        (
            "InternLM/lmdeploy 1354: a new thread allocates before it selects a device",
            script(
                "use(0)\nfor error in in_thread(lambda: new('cuMemAllocAsync', size(64), None)): raise error",
            ),
            "this thread has no current context",
        ),
        (
            "johnh2o2/cuvarbase 22: PyCUDA's own context beside the primary one",
            script(
                "call('cuInit', 0)\nnew('cuCtxCreate_v2', 0, 0)\nfold = kernel('fold')\nuse(0)\nlaunch(fold)",
            ),
            "pycuda.autoprimaryctx",
        ),
        (
            "kvcache-ai/Mooncake 2722: the current GPU's event is recorded on another's stream",
            script(
                "use(1)
stream = new('cuStreamCreate', 1)
use(0)
call('cuEventRecord', new('cuEventCreate', 2), stream)",
            )
            .sim(gpus(2)),
            "the event belongs to cuda:0, and was used on cuda:1",
        ),
        (
            "CERN/TIGRE 770: a library resets the device under CuPy",
            script(
                "use(0)
array, copy = allocate(64), kernel('copy')
call('cuDevicePrimaryCtxReset_v2', 0)
use(0)
with suppress(RuntimeError): call('cuMemFree_v2', array)
launch(copy)",
            ),
            "remove that reset",
        ),
        (
            "ecmwf/anemoi-core 430: every rank loads a file onto GPU 0",
            script("use(1)\nallocate(64)\nuse(0)")
                .sim(exclusive.fail_nth("cuDevicePrimaryCtxRetain", 2, 46))
                .env("LOCAL_RANK", "1"),
            "cuda:0 is busy, and local rank 1 touched it",
        ),
        (
            "Peterande/D-FINE 289: a GPU that was fixed for debugging serves every rank",
            with_libraries(
                &["lib/libnccl.so.2.19.3"],
                "local_rank(2)\nuse(2)\nraise RuntimeError('invalid usage')",
            )
            .sim(gpus(4)),
            "share cuda:2",
        ),
        (
            "pytorch/pytorch 119989: a part of cuDNN comes from the system's toolkit",
            with_libraries(
                &[
                    "wheel/libcudnn_cnn_infer.so.8.9.2",
                    "toolkit/libcudnn_ops_train.so.8.9.7",
                ],
                "use(0)\nos.abort()",
            ),
            "parts of cuDNN were loaded from different versions",
        ),
        (
            "triton-lang/triton 6748: row times stride passes 2^31",
            script("use(0)\nlaunch(kernel('fill'), data=allocate(9 << 30))").sim(faulting),
            "32-bit offsets overflowed in fill",
        ),
        (
            "jax-ml/jax 6039: the reservation leaves cuDNN no room on a small GPU",
            reserving(1850 << 20, "allocate(300 << 20)")
                .sim(Sim::new().device(Device::sm(75).memory(2 << 30))),
            "XLA_PYTHON_CLIENT_PREALLOCATE=false",
        ),
    ]
}

#[test]
fn each_report_gets_its_confirmed_cause() {
    let wrong = reports().into_iter().filter_map(|(thread, job, words)| {
        let run = job.under_run(&[]);
        let closing = run.stderr.rsplit("cudatrace: ").next().unwrap_or_default();
        (!closing.contains(words)).then(|| format!("{thread}\n{closing}"))
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
