//! A kernel's own check failed.

use super::case::{Case, proven_if, verdict};
use super::owner::{Kind, Owner};
use super::words;
use crate::cuda::error::{ASSERT, LAUNCH_FAILED};
use crate::trace::{Cause, Diagnosis, Kernel};

/// Kernels that check the same kind of input.
struct Family {
    /// Found in the short name, in lower case and without underscores.
    marks: &'static [&'static str],
    fix: &'static str,
}

/// The more specific come first: most of these names contain "index" somewhere.
const FAMILIES: [Family; 6] = [
    Family {
        marks: &["binarycrossentropy", "bceloss"],
        fix: "check that the loss's inputs and targets are between 0 and 1, with no NaN",
    },
    Family {
        marks: &["nll", "crossentropy", "loss", "onehot"],
        fix: "check that every label is at least 0 and below the number of classes \
              (detection models count the background too), or is the ignored index",
    },
    Family {
        marks: &["embedding", "lookuptable", "indexselect"],
        fix: "check that every id is at least 0 and below the size of the table: for an embedding, \
              compare token ids with the vocabulary and the sequence length with the positions",
    },
    Family {
        marks: &["multinomial", "sampl", "assertasync"],
        fix: "if this is sampling, look for NaN, infinite or negative probabilities, \
              often from overflow in half precision or a temperature of 0",
    },
    Family {
        marks: &["gather", "scatter"],
        fix: "check that every index is at least 0 and below the size of the gathered or scattered \
              dimension; in an embedding, that is the vocabulary",
    },
    Family {
        marks: &["index"],
        fix: "check the smallest and largest index against the size of the indexed dimension",
    },
];

fn family(kernel: &Kernel) -> Option<&'static Family> {
    let name = words::short_name(kernel).to_lowercase().replace('_', "");
    let mut families = FAMILIES.iter();
    families.find(|family| family.marks.iter().any(|mark| name.contains(mark)))
}

fn is_paddles(kernel: &Kernel) -> bool {
    Owner::of_kernel(kernel).kind == Kind::Paddle
        || kernel.name.contains("paddle::")
        || kernel.name.contains(" phi::")
}

pub fn device_assert(case: &Case) -> Option<Diagnosis> {
    let suspects = &case.failure.suspects;
    let asserted = case.code() == ASSERT;
    let trapped = case.code() == LAUNCH_FAILED
        && !suspects.is_empty()
        && suspects.iter().all(|launch| is_paddles(&launch.kernel));
    if !asserted && !trapped {
        return None;
    }
    let place = match case.culprit() {
        Some(launch) => words::short_name(&launch.kernel),
        None if suspects.is_empty() => "a kernel".into(),
        None => "one of the unfinished kernels".into(),
    };
    let summary = if asserted {
        format!("an assertion failed in {place}")
    } else {
        format!("one of Paddle's checks failed in {place}")
    };
    let general = "read the failed condition, which the kernel prints, and check its inputs";
    let fix = match case.culprit() {
        Some(launch) => family(&launch.kernel).map_or(general, |it| it.fix).into(),
        None => (suspects.iter())
            .find_map(|launch| Some((words::short_name(&launch.kernel), family(&launch.kernel)?)))
            .map_or(general.into(), |(name, family)| {
                format!("if it was {name}: {}", family.fix)
            }),
    };
    let why = trapped.then_some("Paddle's checks trap, which CUDA reports as a launch failure");
    Some(
        verdict(Cause::DeviceAssert, proven_if(asserted), summary)
            .row_if("why", why)
            .fix(fix)
            .wont_help("later errors, even about cuBLAS or memory, are only echoes of this one"),
    )
}

#[cfg(test)]
mod tests {
    use crate::diagnose::fixtures::*;
    use crate::trace::Cause::*;
    use crate::trace::Certainty::{Likely, Proven};

    #[test]
    fn the_hint_follows_the_kernels_family() {
        for (name, hint) in [
            (
                "void at::nll_loss_forward_kernel_2d<float>(float*)",
                "number of classes",
            ),
            (
                "void at::indexSelectLargeIndex<float, long>(int)",
                "vocabulary",
            ),
            (
                "void at::_scatter_gather_elementwise_kernel<1>(int)",
                "scattered",
            ),
            (
                "void at::index_elementwise_kernel<128, 4>(int)",
                "indexed dimension",
            ),
            ("sampleMultinomialOnce", "probabilities"),
            ("void solve<float>(Index, LossInfo)", "failed condition"),
        ] {
            let scene = Scene::launch(710, named(name));
            assert_eq!(scene.judged(), (DeviceAssert, Proven));
            assert!(scene.verdict().fix.contains(hint), "{name}");
        }
    }

    #[test]
    fn a_launch_failure_is_a_check_only_in_paddle() {
        let paddle = Scene::launch(719, kernel("Gather", "/env/paddle/libpaddle.so", "sm_86"));
        assert_eq!(paddle.judged(), (DeviceAssert, Likely));
        assert_eq!(paddle.or_candidate(named("other")).cause(), Unknown);
        assert_eq!(Scene::launch(719, named("Gather")).cause(), Unknown);
    }

    #[test]
    fn no_candidate_is_spoken_of_as_certain() {
        let scene = Scene::launch(710, named("fill")).or_candidate(named("nll_loss"));
        let verdict = scene.verdict();
        assert_eq!(
            verdict.summary,
            "an assertion failed in one of the unfinished kernels"
        );
        assert!(verdict.fix.starts_with("if it was nll_loss: "));
    }
}
