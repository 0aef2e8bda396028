//! The same rules, on real PyTorch.

use super::*;

fn small_gpu(sm: u32) -> Sim {
    Sim::new().device(Device::sm(sm).memory(2 << 30))
}

#[test]
#[ignore = "needs the rig"]
fn a_probe_does_not_hide_the_assert_that_follows() {
    let source = "import torch
try:
    scores = torch.zeros(4, 8, device='cuda:1')
except RuntimeError:
    scores = torch.zeros(4, 8, device='cuda:0')
labels = torch.zeros(4, dtype=torch.long, device=scores.device)
torch.nn.functional.cross_entropy(scores, labels).item()
";
    let Some(job) = rig::torch_2_11(rig::inline("probes.py", source)) else {
        return;
    };
    let sim = small_gpu(80).fault(Fault::kernel("nll_loss").code(710));
    let run = job.sim(sim).under_run(&[]);
    assert_eq!(fatal(&run)["diagnosis"]["cause"], "device-assert");
    assert_eq!(run.trace()["failures"][1]["error"]["code"], 101);
    assert_closes_with(&run, &["nll_loss", "probes.py:7"]);
}

#[test]
#[ignore = "needs the rig"]
fn a_checkpoint_in_a_finally_block_is_no_recovery() {
    let source = "import torch
weights, batches = torch.zeros(4, device='cuda'), []
try:
    while True:
        batches.append(torch.empty(2**26, device='cuda'))
finally:
    batches.clear()
    torch.save((weights + 1).cpu(), 'last.pt')
";
    let Some(job) = rig::torch_1_11(rig::inline("fills.py", source)) else {
        return;
    };
    let failure = fatal(&job.sim(small_gpu(70)).under_run(&[]));
    assert_eq!(failure["diagnosis"]["cause"], "out-of-memory");
    assert_eq!(line_in(&failure["call"], "fills.py"), Some(5));
}

#[test]
#[ignore = "needs the rig"]
fn pytorchs_own_memory_limit_is_not_a_cuda_failure() {
    let source = "import torch
torch.cuda.set_per_process_memory_fraction(0.1)
torch.empty(2**28, device='cuda')
";
    let Some(job) = rig::torch_1_11(rig::inline("limits.py", source)) else {
        return;
    };
    let run = job.sim(small_gpu(70)).under_run(&[]);
    assert_unexplained(run.assert_stderr_has("CUDA out of memory"));
    assert_eq!(run.files(), [""; 0]);
}
