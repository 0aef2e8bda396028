//! `sync` mode's wait: an event of our own behind the work, polled up to a deadline.
//!
//! Synchronising the context or the stream would break graph captures, and would hang on work that
//! needs the launching thread to carry on.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::capture::Status;
use super::contexts::Context;
use super::lane::{LONGEST_GRACE, Lane};
use crate::cuda::error;
use crate::preload::driver::{self, Driver, Restore};
use crate::preload::hooks::request::Handle;
use crate::preload::state::State;
use crate::preload::{clock, coverage, guard};

/// Further work shares the newest probe.
const MOST_PROBES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It may be waiting for this very thread. Only a probe is left behind it.
    None,
    Full,
}

#[derive(PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Left unconfirmed, with a probe behind it if that was possible.
    Unconfirmed,
    /// Nothing else was known to be holding it up, and it used the whole limit.
    TimedOut,
    Fault(i32),
}

/// Nothing if our queries could disturb a capture.
#[inline]
fn may_query<'a>(state: &State, driver: &'a Driver) -> Option<Option<Restore<'a>>> {
    let relaxed = driver.relax().ok();
    (relaxed.is_some() || !state.captures.any_open()).then_some(relaxed)
}

/// Waits for a lane's work up to and including `number`.
#[inline]
pub fn settle(
    state: &State,
    driver: &Driver,
    lane: &Lane,
    number: u64,
    status: Status,
    patience: Patience,
) -> Outcome {
    let Some(relaxed) = may_query(state, driver) else {
        return Outcome::Unconfirmed;
    };
    let event = match record_probe(state, driver, lane, status) {
        Some(Ok(event)) => event,
        Some(Err(code)) => return failed(code),
        None => return Outcome::Unconfirmed,
    };

    let is_stalled = || lane.context.stalled_lanes.load(Relaxed) != 0;
    let grace = is_stalled().then(|| lane.books().grace);
    let limit = match patience {
        Patience::None => Duration::ZERO,
        Patience::Full => grace.unwrap_or(Duration::MAX).min(state.config.wait_limit),
    };
    let query = || match relaxed {
        None if state.captures.any_open() => Some(Err(error::NOT_READY)),
        _ => Some(driver.query_event(event)).filter(|answer| *answer != Err(error::NOT_READY)),
    };
    let answer = clock::poll(limit, query).unwrap_or(Err(error::NOT_READY));

    // Work that keeps missing its grace gets less and less, so that a blocked stream costs one
    // wait and not one for each launch.
    if let (Some(grace), Patience::Full) = (grace, patience) {
        lane.books().grace = if answer.is_ok() {
            (grace * 2 + Duration::from_micros(50)).min(LONGEST_GRACE)
        } else {
            grace / 4
        };
    }
    match answer {
        Ok(()) => {
            lane.books().spare_events.push(event);
            lane.confirm(number);
            Outcome::Done
        }
        Err(error::NOT_READY) => {
            let is_to_blame = patience == Patience::Full && grace.is_none() && !is_stalled();
            leave_probe(lane, number, event);
            if is_to_blame {
                Outcome::TimedOut
            } else {
                Outcome::Unconfirmed
            }
        }
        Err(code) => {
            lane.books().spare_events.push(event);
            flush_device_output(driver, event, code);
            failed(code)
        }
    }
}

#[inline]
fn record_probe(
    state: &State,
    driver: &Driver,
    lane: &Lane,
    status: Status,
) -> Option<driver::Result<Handle>> {
    let spare = {
        let books = &mut *lane.books();
        let newest = if books.probes.len() >= MOST_PROBES {
            books.probes.pop_back()
        } else {
            None
        };
        newest
            .map(|(_, event)| event)
            .or_else(|| books.spare_events.pop())
    };
    let event = match spare.map_or_else(|| guard::uncancellable(|| lane.context.event(driver)), Ok)
    {
        Ok(event) => event,
        refused => return Some(refused),
    };
    let recorded = state.captures.if_clear(driver, lane.stream, status, || {
        driver.record_event(event, lane.stream)
    });
    if recorded != Some(Ok(())) {
        lane.books().spare_events.push(event);
    }
    Some(recorded?.map(|()| event))
}

fn leave_probe(lane: &Lane, number: u64, event: Handle) {
    let mut books = lane.books();
    if books.probes.is_empty() {
        lane.context.stalled_lanes.fetch_add(1, Relaxed);
    }
    books.probes.push_back((number, event));
}

/// The text of a device assert is printed by a synchronise, and not by a query.
fn flush_device_output(driver: &Driver, event: Handle, code: i32) {
    if error::is_fatal(code) {
        let _ = guard::uncancellable(|| driver.synchronise_event(event));
    }
}

#[cold]
fn failed(code: i32) -> Outcome {
    if error::is_fatal(code) {
        return Outcome::Fault(code);
    }
    if code != error::DEINITIALIZED {
        coverage::note(
            format!(
                "some work could not be waited for: the driver answered {}",
                error::name(code, "")
            ),
            false,
        );
    }
    Outcome::Unconfirmed
}

/// Confirms whatever has finished of the work that we did not wait for. The error is a fault.
pub fn poll_probes(state: &State, driver: &Driver, context: &Context) -> Result<(), (i32, Handle)> {
    let Some(_relaxed) = may_query(state, driver) else {
        return Ok(());
    };
    for lane in state.lanes.in_context(context) {
        loop {
            // Queried under the lock, since the owner records its events again once they are done.
            let probe = lane
                .books()
                .probes
                .front()
                .map(|&(number, event)| (number, event, driver.query_event(event)));
            match probe {
                Some((number, _, Ok(()))) => lane.confirm(number),
                Some((_, event, Err(code))) if error::is_fatal(code) => return Err((code, event)),
                _ => break,
            }
        }
    }
    Ok(())
}

/// As [`poll_probes`], on a thread of the program's, which is about to report the fault.
pub fn catch_up(state: &State, driver: &Driver, context: &Context) -> Option<i32> {
    let (code, event) = poll_probes(state, driver, context).err()?;
    let _relaxed = may_query(state, driver);
    flush_device_output(driver, event, code);
    Some(code)
}
