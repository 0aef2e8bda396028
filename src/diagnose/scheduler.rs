//! What Slurm's variables say about the GPUs that this process was meant to have.

use super::case::Case;

/// The number that ends `4`, `a100:4` or `gres/gpu=4`.
fn final_number(text: &str) -> Option<usize> {
    text.rsplit([':', '=']).next()?.trim().parse().ok()
}

fn number(case: &Case, name: &str) -> Option<usize> {
    final_number(case.variable(name)?)
}

fn gpus_per_task(case: &Case) -> Option<usize> {
    let listed = |name, key| {
        let mut items = case.variable(name)?.split([',', '+']);
        final_number(items.find(|item| item.contains(key))?)
    };
    number(case, "SLURM_GPUS_PER_TASK")
        .or_else(|| listed("SLURM_TRES_PER_TASK", "gpu"))
        .or_else(|| listed("SLURM_GPU_BIND", "per_task"))
        .or_else(|| listed("SLURM_TRES_BIND", "per_task"))
}

fn bindings<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a str> {
    let of_gpus = case
        .variable("SLURM_TRES_BIND")
        .filter(|it| it.contains("gpu"));
    case.variable("SLURM_GPU_BIND").into_iter().chain(of_gpus)
}

/// Whether the job asked for each task to see only some of the node's GPUs.
pub fn binds(case: &Case) -> bool {
    let kinds = ["closest", "map", "mask", "single"];
    !bindings(case).any(|it| it.contains("none"))
        && (gpus_per_task(case).is_some()
            || case.variable("SLURM_NTASKS_PER_GPU").is_some()
            || bindings(case).any(|it| kinds.iter().any(|kind| it.contains(kind))))
}

/// How many GPUs this task should see, where that is known.
pub fn granted(case: &Case) -> Option<usize> {
    if binds(case) {
        return gpus_per_task(case);
    }
    number(case, "SLURM_GPUS_ON_NODE").or_else(|| number(case, "SLURM_GPUS_PER_NODE"))
}

/// Whether the ranks are Slurm's tasks, not workers that a launcher started inside one task.
pub fn ranks_are_tasks(case: &Case) -> bool {
    let process = &case.trace.process;
    let agrees = |name, own: Option<u32>| {
        (number(case, name).zip(own)).is_none_or(|(slurms, own)| slurms == own as usize)
    };
    let mut names = case.trace.environment.keys();
    names.any(|name| name.starts_with("SLURM_"))
        && agrees("SLURM_LOCALID", process.local_rank)
        && agrees("SLURM_PROCID", process.rank)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::Scene;

    #[test]
    fn each_way_of_asking_for_gpus_is_read() {
        for (variables, expected) in [
            ("GPUS_PER_TASK=a100:2 GPUS_ON_NODE=8", (true, Some(2))),
            ("TRES_PER_TASK=gres/gpu:a100=4,cpu=1", (true, Some(4))),
            ("TRES_PER_TASK=cpu:8,gres:gpu:1", (true, Some(1))),
            ("TRES_BIND=gres/gpu:verbose,per_task:2", (true, Some(2))),
            ("GPU_BIND=map_gpu:3,2 GPUS_ON_NODE=4", (true, None)),
            (
                "GPUS_PER_TASK=1 GPU_BIND=none GPUS_ON_NODE=4",
                (false, Some(4)),
            ),
            ("TRES_PER_TASK=cpu=8 GPU_BIND=verbose", (false, None)),
        ] {
            let mut scene = Scene::default();
            for (name, value) in variables.split(' ').filter_map(|it| it.split_once('=')) {
                scene = scene.variable(&format!("SLURM_{name}"), value);
            }
            let Scene { trace, failure } = &scene;
            let case = Case { trace, failure };
            assert_eq!((binds(&case), granted(&case)), expected, "{variables}");
        }
    }
}
