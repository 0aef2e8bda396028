//! For tests of the product's time-outs, which a slow machine can use up before the test is ready.

/// Tries time-outs from `shortest` seconds up, doubling them, until `attempt` gives a result.
///
/// An attempt must give up only on evidence that the machine was slow, and never because of what
/// the product said. Otherwise an intermittent bug would be retried away.
#[track_caller]
pub fn with_enough_time<T>(shortest: u64, attempt: impl FnMut(u64) -> Option<T>) -> T {
    /// Leaves room inside a job's time limit.
    const LONGEST: u64 = 32;
    std::iter::successors(Some(shortest), |seconds| Some(seconds * 2))
        .take_while(|seconds| *seconds <= LONGEST)
        .find_map(attempt)
        .expect("the program was too slow for even the longest time-out")
}
