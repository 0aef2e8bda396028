//! Untraced, real software runs on the simulator and fails there as its users see it fail.

use crate::support::*;

const NO_IMAGE: &str = "no kernel image is available";

fn on(sm: u32) -> Sim {
    Sim::new().device(Device::sm(sm))
}

#[test]
#[ignore = "needs the rig"]
fn pytorch_1_11_trains_and_blames_cublas_for_an_assert_in_the_loss() {
    let Some(job) = rig::torch_1_11("torch_training_step.py") else {
        return;
    };
    job.untraced().assert_success().assert_stdout_has("trained");

    let fault = Fault::kernel("nll_loss_forward").code(710);
    let run = job.sim(Sim::new().fault(fault.after_calls(30))).untraced();
    run.assert_stderr_has("loss.backward()")
        .assert_stderr_has("cublasCreate");
}

#[test]
#[ignore = "needs the rig"]
fn pytorch_1_11_has_no_code_for_sm_86() {
    let Some(job) = rig::torch_1_11("torch_zeros_like.py") else {
        return;
    };
    job.sim(on(86))
        .untraced()
        .assert_stderr_has(NO_IMAGE)
        .assert_stderr_has("torch.zeros_like");
}
