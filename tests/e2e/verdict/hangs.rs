//! A hang verdict leads with the rank that waits, and says where the others are.

use super::*;

const RANKS: &str = "import time
rank = os.environ['RANK']
def load_batch(): time.sleep(600)
launch(work)
open('ready' + rank, 'w').close()
if rank == '0': load_batch()
while not os.path.exists('ready0'): time.sleep(0.01)
time.sleep(0.6)
launch(load('ncclDevKernel_AllReduce')); print('waiting'); cuda.cuCtxSynchronize()";

fn two_of_three_ranks() -> Job {
    let script = "for rank in 0 1; do RANK=$rank WORLD_SIZE=3 \"$@\" & done; wait";
    let stuck = Sim::new().kernel(Kernel::named("nccl").never_finishes());
    program(RANKS)
        .started_by(["sh", "-c", script, "sh"])
        .sim(stuck)
}

fn assert_leads_with_rank_1(report: &str) {
    let lines: Vec<_> = report.lines().take(4).collect();
    assert!(lines[0].contains("rank 1 has waited longest"), "{report}");
    assert!(
        lines[1].contains("waiting  rank 1: waiting for nccl"),
        "{report}"
    );
    assert!(
        lines[2].contains("rank 0: not waiting for the GPU, at script.py:5 in load_batch"),
        "{report}"
    );
    assert!(lines[3].contains("rank 2: no report"), "{report}");
}

#[test]
fn on_request() {
    let running = two_of_three_ranks().spawn(Tracing::Preloaded);
    running.wait_for_output("waiting");
    with_enough_time(1, |seconds| {
        std::thread::sleep(std::time::Duration::from_secs(seconds));
        let asked = Job::cudatrace(["hang", "--wait", "50"]).arg(running.dir());
        let report = asked.untraced().stdout;
        let is_complete = report.contains("has waited") && report.contains("2 traces");
        is_complete.then(|| assert_leads_with_rank_1(&report))
    });
}

#[test]
fn a_rank_that_times_out_asks_the_others() {
    let job = two_of_three_ranks().env("CUDATRACE_HANG_TIMEOUT", "2");
    let running = job.spawn(Tracing::Preloaded);
    running.wait_for_output("cudatrace-rank1-");
    running.wait_for_output("cudatrace-rank0-");
    let shown = Job::cudatrace(["show"]).arg(running.dir()).untraced();
    assert_leads_with_rank_1(&shown.stdout);
}

#[test]
fn a_hang_that_ended_is_not_why_the_job_failed() {
    let job = program("launch(load('slow')); cuda.cuCtxSynchronize(); raise SystemExit(1)");
    let job = job.sim(Sim::new().kernel(Kernel::named("slow").takes_ms(2500)));
    let run = job.under_run(&["--mode", "async", "--hang-timeout", "0.3"]);
    assert_eq!(run.failure()["trigger"], "hang-timeout");
    assert_unexplained(&run);
}
