//! Python packages that call the driver themselves.

use crate::support::*;

#[test]
#[ignore = "needs the rig"]
fn triton_and_cuda_bindings_kernels_are_named_with_their_lines() {
    for (script, kernel, source, blocks) in [
        ("triton_add.py", "add_one_kernel", "add_one_kernel[", 8),
        (
            "cuda_bindings_launch.py",
            "bindings_kernel",
            "cuLaunchKernel(",
            4,
        ),
    ] {
        let Some(job) = rig::torch_2_11(script) else {
            return;
        };
        let sim = Sim::new().device(Device::sm(80));
        let run = job.sim(sim.fault(Fault::kernel(kernel))).preloaded();
        let failure = run.failure();
        let suspect = exact_suspect(&failure);
        assert_eq!(suspect["kernel"]["name"], kernel);
        assert_eq!(suspect["grid"][0], blocks);
        assert_eq!(line_in(suspect, script), line_of(script, source));
    }
}
