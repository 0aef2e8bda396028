//! A driver may lack or refuse any call that only we make. The program never notices, and the
//! verdict may get vaguer but not wrong.

use crate::support::*;

/// Those that the host makes itself are left out.
const CALLS: &str = "cuDriverGetVersion cuLogsDumpToMemory cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute
    cuDeviceTotalMem cuDeviceGetUuid cuDevicePrimaryCtxGetState cuCtxGetCurrent cuCtxGetDevice cuCtxPushCurrent
    cuCtxPopCurrent cuStreamGetCtx cuStreamIsCapturing cuStreamGetCaptureInfo cuThreadExchangeStreamCaptureMode
    cuEventCreate cuEventRecord cuEventQuery cuEventSynchronize cuFuncGetName cuKernelGetName cuFuncGetModule
    cuKernelGetLibrary cuFuncGetParamInfo cuKernelGetParamInfo cuFuncGetAttribute cuKernelGetAttribute cuMemGetInfo
    cuMemHostAlloc cuMemHostGetDevicePointer cuStreamWriteValue32 cuFuncGetParamCount";

fn assert_copes(without: fn(&str) -> Sim) {
    let job = Host::new("graphs.c")
        .driver()
        .job()
        .arg("launches_and_a_graph");
    for call in CALLS.split_whitespace() {
        // `async` makes no call that the other two don't.
        for mode in ["sync", "markers"] {
            let sim = without(call).fault(Fault::kernel("bad"));
            let run = job.in_mode(mode).sim(sim).preloaded();
            assert!(run.status.success(), "{call}, {mode}: {run}");
            assert!(!run.stderr.contains("internal error"), "{call}: {run}");
            let failure = run.failure();
            assert!(
                suspect_names(&failure).contains(&"bad"),
                "{call}, {mode}: {run}"
            );
        }
    }
}

#[test]
fn each_call_may_be_absent() {
    assert_copes(|call| Sim::new().hide(call));
}

#[test]
fn each_call_may_be_refused() {
    assert_copes(|call| Sim::new().fail(call, 801));
}
