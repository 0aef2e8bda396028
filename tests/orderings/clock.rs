//! Stands in for the product's bounded waits, with a count of tries in place of time.

use std::time::Duration;

use crate::execution::HAS_TIMED_OUT;

pub fn poll<T>(limit: Duration, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    if limit.is_zero() {
        return ask();
    }
    let answer = ask().or_else(ask);
    HAS_TIMED_OUT.set(HAS_TIMED_OUT.get() || answer.is_none());
    answer
}
