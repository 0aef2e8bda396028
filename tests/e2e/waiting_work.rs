//! Collectives, spinning kernels and callbacks finish, and `exact` is said only when it is true.

use crate::support::*;

/// Longer than a job may take, so that one full wait fails the test.
const FOR_EVER: &str = "3600";
/// 200 of these are longer than a job may take.
const SHORT: &str = "0.5";

/// From the symbol tables of JAX 0.12 and PyTorch 2.11.
const DELAY_KERNEL: &str =
    "_ZN15stream_executor3gpu12_GLOBAL__N_111DelayKernelEPVNS_17GpuSemaphoreStateES2_";
const COLLECTIVES: [&str; 7] = [
    "_ZN64_GLOBAL__N__62167398_25_CUDASymmetricMemoryOps_cu_39041df9_1350726two_shot_all_reduce_kernelIfLi4ELi2ELb1ELb0EEEvPPT_S2_mmPPjmmm",
    "_ZN15stream_executor3gpu33MultiGpuBarrierWithNcclKernelImplEllP17ncclWindow_vidmemPj",
    "_ZN15stream_executor3gpu19AllReduceKernelImplIfLN3xla13ReductionKindE0ELNS0_17AllReduceStrategyE2ELNS0_12PlatformTypeE1EEEvNS0_21AllReduceKernelParamsIT_EE",
    // These are mangled here, from the names in FlashInfer's and llama.cpp's sources.
    "_ZN10flashinfer38allreduce_fusion_kernel_oneshot_lamportEv",
    "_ZN10flashinfer22oneShotAllReduceKernelEv",
    "_ZN10flashinfer17moeAllToAllKernelEv",
    "_Z19ggml_cuda_ar_kernelv",
];

fn scenario(arguments: &[&str], sim: Sim, wait_limit: &str) -> Job {
    let job = Host::new("waiting_work.c").driver().job().args(arguments);
    job.sim(sim).env("CUDATRACE_WAIT_LIMIT", wait_limit)
}

fn assert_finishes(job: Job) {
    for mode in MODES {
        job.in_mode(mode).preloaded().assert_silent_success();
    }
}

fn spinning(kernel: &str, peer: &str) -> Sim {
    Sim::new().kernel(Kernel::named(kernel).spins_until(peer))
}

#[test]
fn a_collective_is_never_waited_for() {
    let arguments = ["spin_until_peer", "ncclDevKernel_AllReduce", "200"];
    assert_finishes(scenario(&arguments, spinning("nccl", "peer"), FOR_EVER));
}

#[test]
fn an_unknown_spinning_kernel_costs_one_time_out() {
    let sim = spinning("spinner", "peer");
    assert_finishes(scenario(
        &["spin_until_peer", "spinner", "3000"],
        sim,
        SHORT,
    ));
}

#[test]
fn a_spinning_graph_costs_one_time_out_however_often_it_is_updated() {
    let sim = spinning("spinner", "peer");
    assert_finishes(scenario(&["spin_in_updated_graph"], sim, SHORT));
}

#[test]
fn a_spinning_kernel_costs_one_time_out_however_many_graphs_hold_it() {
    let sim = spinning("spinner", "peer");
    assert_finishes(scenario(&["spin_in_new_graphs"], sim, SHORT));
}

#[test]
fn nothing_behind_a_kernel_that_waits_for_its_launcher_is_waited_for() {
    for (kernel, pattern) in [
        (DELAY_KERNEL, ""),
        ("_Z9wait_flagPi", "other, wait_flag(int*)"),
    ] {
        let sim = spinning(kernel, "peer").fault(Fault::kernel("bad")).log();
        let job = scenario(&["time_behind", kernel], sim, FOR_EVER);
        let run = match pattern {
            "" => job.preloaded(),
            _ => job.under_run(&["--never-wait", pattern]),
        };
        // A wait would ask thousands of times.
        let calls = run.assert_success().calls();
        let last_timed = calls.iter().rposition(|call| call.kernel == "timed");
        let queries = calls[..last_timed.unwrap()]
            .iter()
            .filter(|call| call.is("cuEventQuery"));
        assert!(queries.count() < 12, "{kernel}");
        assert_eq!(exact_suspect(&run.failure())["kernel"]["name"], "bad");
    }
}

#[test]
fn collectives_are_known_by_the_names_in_their_libraries() {
    for kernel in COLLECTIVES {
        let arguments = ["spin_until_peer", kernel, "2"];
        let job = scenario(&arguments, spinning(kernel, "peer"), FOR_EVER);
        job.preloaded().assert_silent_success();
    }
}

#[test]
fn launches_in_a_context_that_waits_for_an_event_go_through() {
    let sim = spinning("nccl", "peer").devices(2, Device::sm(75));
    assert_finishes(scenario(
        &["context_waits"],
        sim.driver_version(13050),
        FOR_EVER,
    ));
}

#[test]
fn a_graph_that_is_captured_again_holds_only_its_new_kernels() {
    let sim = Sim::new().driver_version(13050).fault(Fault::kernel("bad"));
    for mode in MODES {
        let run = scenario(&["recaptured"], sim.clone(), FOR_EVER)
            .in_mode(mode)
            .preloaded();
        assert_eq!(suspect_names(&run.assert_success().failure()), ["bad"]);
    }
}

#[test]
fn one_thread_can_drive_two_gpus() {
    for (kernel, limit) in [("ncclKernel_AllReduce", FOR_EVER), ("exchange", SHORT)] {
        let sim = spinning(kernel, kernel).devices(2, Device::sm(75));
        assert_finishes(scenario(&["drive_two_gpus", kernel], sim, limit));
    }
}

#[test]
fn launches_behind_a_wait_value_go_through() {
    assert_finishes(scenario(&["wait_for_value"], Sim::new(), FOR_EVER));
}

#[test]
fn a_graph_with_a_host_node_is_never_waited_for() {
    assert_finishes(scenario(&["host_node"], Sim::new(), FOR_EVER));
}

#[test]
fn a_host_callback_can_need_the_gil() {
    // `PyDLL` keeps the GIL during each call, and the interval keeps it between them.
    let script = "
import sys
from ctypes_driver import *
sys.setswitchinterval(3600)
holding, kernel, called = ctypes.PyDLL('libcuda.so.1'), load('behind'), []
callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(called.append)
for _ in range(20):
    assert holding.cuLaunchHostFunc(None, callback, None) == 0
    assert launch(kernel, holding) == 0
assert not called
assert cuda.cuCtxSynchronize() == 0
assert len(called) == 20
";
    assert_finishes(python_on_driver(script).env("CUDATRACE_WAIT_LIMIT", FOR_EVER));
}

#[test]
fn a_long_kernel_is_exact_whether_or_not_it_outlasts_the_wait() {
    let bad = || Kernel::named("bad");
    for (kernel, limit, api) in [
        (bad().takes_ms(1000), FOR_EVER, "cuLaunchKernel"),
        (bad().runs_until_a_call_blocks(), "0.01", "cuCtxSynchronize"),
    ] {
        let sim = Sim::new().kernel(kernel);
        let job = scenario(&["fault_alone"], sim.fault(Fault::kernel("bad")), limit);
        let failure = job.preloaded().assert_success().failure();
        assert_eq!(exact_suspect(&failure)["kernel"]["name"], "bad");
        assert_eq!(failure["api"], api);
    }
}

#[test]
fn a_fault_is_exact_again_once_earlier_work_has_finished() {
    let cases = [
        ("nccl", spinning("nccl", "peer")),
        (
            "nccl",
            Sim::new().kernel(Kernel::named("nccl").takes_ms(10)),
        ),
        ("spinner", spinning("spinner", "peer")),
    ];
    for (first, sim) in cases {
        let job = scenario(
            &["fault_after", first],
            sim.fault(Fault::kernel("bad")),
            SHORT,
        );
        let failure = job.preloaded().assert_success().failure();
        assert_eq!(exact_suspect(&failure)["kernel"]["name"], "bad");
    }
}

#[test]
fn a_fault_beside_a_running_kernel_is_not_exact() {
    for first in ["nccl", "endless"] {
        let sim = Sim::new().kernel(Kernel::named(first).never_finishes());
        let job = scenario(
            &["fault_after", first],
            sim.fault(Fault::kernel("bad")),
            SHORT,
        );
        let failure = job.preloaded().failure();
        assert_eq!(failure["attribution"], "candidates");
        assert_eq!(suspect_names(&failure), [first, "bad"]);
    }
}

#[test]
fn threads_whose_work_has_finished_leave_a_fault_exact() {
    let sim = Sim::new().fault(Fault::kernel("bad"));
    let failure = scenario(&["fault_after_threads"], sim, FOR_EVER)
        .preloaded()
        .failure();
    assert_eq!(exact_suspect(&failure)["kernel"]["name"], "bad");
}

#[test]
fn a_fault_on_one_gpu_leaves_the_other_traced() {
    let sim = Sim::new()
        .devices(2, Device::sm(75))
        .fault(Fault::kernel("bad_first").after_ms(50))
        .fault(Fault::kernel("bad_second"));
    for mode in MODES {
        let job = scenario(&["fault_on_each_gpu"], sim.clone(), FOR_EVER);
        let trace = job.in_mode(mode).preloaded().assert_success().trace();
        let failures = items(&trace["failures"]).iter();
        let found: Vec<_> = failures
            .map(|it| (suspect_names(it), it["device"].as_u64()))
            .collect();
        let expected = [(vec!["bad_first"], Some(0)), (vec!["bad_second"], Some(1))];
        assert_eq!(found, expected, "{mode}");
    }
}
