//! From recorded facts to a verdict. Every rule is a pure function.

use crate::trace::{Diagnosis, Failure, Trace};

/// Says why `failure` happened. The text may hold private paths, so it is redacted afterwards.
pub fn diagnose(_trace: &Trace, failure: &Failure) -> Diagnosis {
    Diagnosis {
        summary: crate::cuda::error::description(failure.error.code),
        fix: "rerun under compute-sanitizer".into(),
        ..Diagnosis::default()
    }
}
