//! Tells the errors that a program survived from the one that ended it.
//!
//! An error is open from the moment that it is returned until the program is seen to get past it.
//! If the process then fails, the likeliest of the open errors is the verdict.

#![forbid(unsafe_code)]

mod error;
mod python;
#[cfg(test)]
mod tests;

pub use error::{Deed, Kind, OpenError, Success};
pub use python::{Exception, PythonState, Uncaught};

use crate::cuda::error::{OUT_OF_MEMORY, is_capture, is_startup};

/// Only a program with very many failing threads has more.
const MOST_OPEN: usize = 128;

/// The open errors of a process, oldest first, each with whatever its keeper needs to report it.
pub struct OpenErrors<Details>(Vec<(OpenError, Details)>);

impl<Details> Default for OpenErrors<Details> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Details> OpenErrors<Details> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(OpenError, Details)> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut (OpenError, Details)> {
        self.0.iter_mut()
    }

    pub fn remove(&mut self, is_meant: impl Fn(&OpenError, &Details) -> bool) -> Vec<Details> {
        let removed = self.0.extract_if(.., |(error, it)| is_meant(error, it));
        removed.map(|(_, details)| details).collect()
    }

    /// Gives the errors that are no longer open, because their thread has gone on to this one.
    pub fn add(&mut self, error: OpenError, details: Details) -> Vec<Details> {
        let mut closed = self.close(|earlier| earlier.is_superseded_by(&error));
        if self.0.len() == MOST_OPEN {
            let least = self.0.iter().position(|(error, _)| !error.is_fault());
            closed.push(self.0.remove(least.unwrap_or(MOST_OPEN - 1)).1);
        }
        self.0.push((error, details));
        closed
    }

    /// Gives the errors that this success shows the program to have got past.
    pub fn observe(&mut self, success: &Success) -> Vec<Details> {
        self.close(|error| error.is_settled_by(success))
    }

    /// Closes the errors that did not lead to the exception that Python is ending with.
    pub fn rule_out_by(&mut self, uncaught: &Uncaught, main_thread: u32) -> Vec<Details> {
        self.close(|error| error.is_unrelated_to(uncaught, main_thread))
    }

    fn close(&mut self, mut is_over: impl FnMut(&mut OpenError) -> bool) -> Vec<Details> {
        let closed = self.0.extract_if(.., |(error, _)| is_over(error));
        closed.map(|(_, details)| details).collect()
    }

    /// The error that best explains the end of the process, among those that `counts` accepts.
    pub fn likeliest(
        &self,
        counts: impl Fn(&OpenError, &Details) -> bool,
    ) -> Option<&(OpenError, Details)> {
        let open: Vec<_> = (self.0.iter())
            .filter(|(error, details)| counts(error, details))
            .collect();
        if let Some(fault) = open.iter().find(|(error, _)| error.is_fault()) {
            return Some(fault);
        }
        // A clean-up often meets the same trouble as the work that it follows.
        let is_echo = |at: usize| (open[..at].iter()).any(|it| open[at].0.repeats(&it.0));
        let refusal = (0..open.len()).rfind(|&at| open[at].0.is_refusal() && !is_echo(at));
        let later = &open[refusal.map_or(0, |at| at + 1)..];
        let refusal = refusal.map(|at| open[at]);
        let tolerated = later.iter().copied().filter(|(error, _)| {
            matches!(error.kind, Kind::Tolerated { .. })
                && refusal.is_none_or(|(refusal, _)| error.outweighs(refusal))
        });
        // CUDA failing to start explains all that follows, and a failed allocation often comes
        // back as some library's own error. A broken capture leaves no graph for later calls.
        tolerated
            .max_by_key(|(OpenError { code, .. }, _)| {
                (is_startup(*code), *code == OUT_OF_MEMORY, is_capture(*code))
            })
            .or(refusal)
            .or_else(|| open.into_iter().rfind(|it| it.0.kind == Kind::Hang))
    }
}
