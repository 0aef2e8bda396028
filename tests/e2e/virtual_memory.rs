//! Memory that a program maps for itself, as PyTorch does with expandable segments.

use crate::support::*;

const SCRIPT: &str = "torch_expandable_segments.py";

#[test]
fn the_simulated_driver_follows_the_rules_of_mapping() {
    let job = Host::new("virtual_memory_rules.c").driver().job();
    let sim = Sim::new().device(Device::sm(75).memory(16 << 20));
    assert_eq!(job.sim(sim).untraced().assert_success().stdout, "two\n");
}

#[test]
#[ignore = "needs the rig"]
fn pytorch_with_expandable_segments_is_traced() {
    let Some(job) = rig::torch_2_11(SCRIPT) else {
        return;
    };
    let job = job
        .env("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
        .nvml();
    let healthy = job.clone().sim(Sim::new().log()).under_run(&[]);
    healthy.assert_success().assert_stdout_has("regrown");
    assert_eq!(healthy.files(), [""; 0]);
    assert!(healthy.count("cuMemUnmap") >= 2, "{healthy}");

    let fault = Sim::new().fault(Fault::kernel("tanh"));
    let failure = job.sim(fault).under_run(&[]).failure();
    assert_eq!(failure["error"]["code"], 700);
    assert_eq!(
        line_in(exact_suspect(&failure), SCRIPT),
        line_of(SCRIPT, "tanh(")
    );
}
