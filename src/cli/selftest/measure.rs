//! What each mode costs on this GPU, and whether a marker can land behind a fault.

use super::driver::Stop;
use super::runner::{Runner, Tracing};
use super::task::{Answer, Task, median};
use super::{MODES, cell, progress};

const COST_ROUNDS: usize = 3;
const MARKER_ROUNDS: usize = 4;

/// A Markdown table. The variants take turns, so that a change in the machine's load hits them all.
pub fn costs(runner: &Runner) -> Result<String, String> {
    let mut variants = vec![
        ("untraced".to_owned(), Tracing::Untraced, Vec::new()),
        (
            "CUDA_LAUNCH_BLOCKING=1".into(),
            Tracing::LaunchBlocking,
            Vec::new(),
        ),
    ];
    variants.extend(MODES.map(|mode| (mode.to_string(), Tracing::In(mode), Vec::new())));
    for _ in 0..COST_ROUNDS {
        for (name, tracing, times) in &mut variants {
            progress(&format!("timing {name}"));
            match runner
                .run(Task::Time, *tracing)
                .map(|outcome| outcome.result)
            {
                Ok(Ok(Answer::MicrosecondsForLaunch(time))) => times.push(time),
                Ok(Ok(other)) => return Err(format!("timing {name}: the answer was {other:?}")),
                Ok(Err(stop)) => return Err(format!("timing {name}: {stop}")),
                Err(why) => return Err(format!("timing {name}: {why}")),
            }
        }
    }
    let times: Vec<_> = (variants.into_iter())
        .map(|(name, _, times)| (name, median(times)))
        .collect();
    let mut table = String::from(
        "| An empty kernel | Microseconds a launch | Against untraced | Against blocking |\n\
         |---|--:|--:|--:|\n",
    );
    for (name, time) in &times {
        let [untraced, blocking] = [time / times[0].1, time / times[1].1];
        table += &format!("| {name} | {time:.2} | {untraced:.2}x | {blocking:.2}x |\n");
    }
    Ok(table)
}

/// A sentence. Either answer is fine: `markers` mode allows for both.
pub fn marker_behind_fault(runner: &Runner) -> String {
    let faults = [
        Task::MarkerBehindIllegalAddress,
        Task::MarkerBehindAssert,
        Task::MarkerBehindTrap,
    ];
    let (mut landed, mut trials, mut obstacle) = (0, 0, String::new());
    for task in faults
        .into_iter()
        .cycle()
        .take(faults.len() * MARKER_ROUNDS)
    {
        progress("queueing markers behind faults");
        match runner
            .run(task, Tracing::Untraced)
            .map(|outcome| outcome.result)
        {
            Ok(Ok(Answer::MarkerLanded(did))) => {
                trials += 1;
                landed += usize::from(did);
            }
            Ok(Ok(Answer::MarkerUnseen)) => obstacle = "none showed behind a healthy kernel".into(),
            Ok(Ok(_)) => obstacle = "the kernel did not fault".into(),
            // The fault may have come back before the write could be queued.
            Ok(Err(stop @ Stop::Failed { .. })) => obstacle = stop.to_string(),
            Ok(Err(stop)) => {
                obstacle = stop.to_string();
                break;
            }
            Err(why) => {
                obstacle = why;
                break;
            }
        }
    }
    match trials {
        0 => format!(
            "A marker behind a fault was not tried: {}.",
            cell(&obstacle)
        ),
        _ => format!("A marker landed behind {landed} of {trials} faults (untraced)."),
    }
}
