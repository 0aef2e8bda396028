//! Turns an incident into a diagnosis, a trace on disk and a report.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{MutexGuard, TryLockError};
use std::time::Duration;

use super::libraries::{self, Catalogue};
use crate::cuda::{error, mask};
use crate::preload::clock::{self, Moment};
use crate::preload::coverage::{self, CudaUser};
use crate::preload::hooks::Hook;
use crate::preload::recorder::history::{PastCall, Site};
use crate::preload::recorder::kernels::Launchable;
use crate::preload::recorder::lanes::Tally;
use crate::preload::recorder::ledger::Job;
use crate::preload::stack::{native, python};
use crate::preload::state::State;
use crate::preload::{guard, receipt, startup, stderr};
use crate::report::terminal;
use crate::trace::redact::Redactor;
use crate::trace::write::TraceFile;
use crate::trace::{
    self, CallRecord, Counts, ErrorCode, Failure, KernelTotal, PhysicalGpu, Process, Trace,
    Trigger, environment,
};
use crate::{diagnose, host};

/// A library with no code for the GPU fails for each of its kernels, so later reports are brief.
const FULL_REPORTS: usize = 3;
const MOST_FAILURES: usize = 64;
const RECENT_CALLS: usize = 200;
const KERNEL_TOTALS: usize = 100;

/// A failure whose stack has not been symbolised, and which has no diagnosis yet.
pub struct Incident {
    pub failure: Failure,
    pub site: Site,
}

impl Incident {
    pub fn new(
        state: &State,
        trigger: Trigger,
        hook: Option<&Hook>,
        code: i32,
        site: Site,
    ) -> Self {
        let api = hook.map_or("", Hook::api);
        let error = ErrorCode {
            code,
            name: error::name(code, api).into(),
        };
        let time_us = state.calendar.unix_us(Moment::now());
        Self {
            failure: Failure {
                error,
                api: api.into(),
                trigger,
                time_us,
                test: (std::env::var(environment::PYTEST_VARIABLE).ok())
                    .and_then(|value| environment::pytest_test(&value)),
                ..Failure::default()
            },
            site,
        }
    }
}

/// The process's trace, and what has already been said.
#[derive(Default)]
pub struct Reporter {
    pub has_seen_fault: bool,
    pub bad_ordinals: HashSet<i32>,
    /// The codes of refused launches that are not one kernel's doing.
    pub refusals: HashSet<i32>,
    pub resurfaced: HashSet<(&'static str, i32)>,
    pub(super) catalogue: Catalogue,
    /// Not redacted.
    pub trace: Trace,
    pub path: Option<PathBuf>,
    file: Option<TraceFile>,
    complaint: Option<String>,
    gpus: Option<Option<Vec<PhysicalGpu>>>,
}

/// Waits for another thread's report, but not for ever: that thread may need a lock, such as the
/// loader's, which this one holds.
pub fn reporter(state: &State) -> Option<MutexGuard<'_, Reporter>> {
    clock::poll(Duration::from_secs(30), || {
        match state.reporter.try_lock() {
            Ok(reporter) => Some(Some(reporter)),
            Err(TryLockError::Poisoned(_)) => Some(None),
            Err(TryLockError::WouldBlock) => None,
        }
    })?
}

pub fn describe_process(state: &State, variables: &BTreeMap<String, String>) -> Process {
    let ranks = environment::ranks(variables);
    Process {
        pid: state.pid,
        host: std::fs::read_to_string("/proc/sys/kernel/hostname")
            .unwrap_or_default()
            .trim()
            .into(),
        program: std::env::current_exe()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        rank: ranks.rank,
        local_rank: ranks.local_rank,
        world_size: ranks.world_size,
        python_version: python::version(),
        ..Process::default()
    }
}

impl Reporter {
    /// The file is brought up to date less and less often, and once more at exit.
    pub fn count_echo(&mut self, state: &State) {
        self.trace.counts.echoes += 1;
        let echoes = self.trace.counts.echoes;
        if echoes.is_power_of_two() && echoes.trailing_zeros().is_multiple_of(3) {
            guard::heavy(|| self.save(state));
        }
    }

    /// Starting NVML takes time, so it is asked only where its answer can change the verdict.
    pub fn ask_nvml(&mut self, failure: &Failure) {
        let hides_all_on_purpose =
            startup::mask().is_some_and(|it| mask::hides_all_on_purpose(&it));
        let could_matter = match failure.error.code {
            error::NO_DEVICE => !hides_all_on_purpose,
            code => {
                error::is_fatal(code)
                    || matches!(
                        code,
                        error::INVALID_DEVICE
                            | error::DRIVER_MISMATCH
                            | error::COMPAT_NOT_SUPPORTED
                    )
            }
        };
        // A fault may have changed a GPU's health since the last answer.
        if could_matter && (self.gpus.is_none() || error::is_fatal(failure.error.code)) {
            self.gpus = Some(host::nvml::gpus());
        }
    }

    /// Needs [`guard::heavy`].
    pub fn publish(&mut self, state: &State, Incident { mut failure, site }: Incident) {
        let is_routine = !matches!(
            failure.trigger,
            Trigger::DeviceFault | Trigger::ProcessFailed
        );
        if self.trace.failures.len() >= MOST_FAILURES && is_routine {
            return coverage::note(
                format!("failures after the first {MOST_FAILURES} are not recorded"),
                false,
            );
        }
        if failure.trigger != Trigger::ProcessFailed {
            self.ask_nvml(&failure);
        }
        let users = coverage::cuda_users();
        self.refresh(state, &users);
        if failure.facts.hang.is_none() {
            failure.call = site.call();
        }
        name_unhooked_runtime_call(&mut failure, &users);
        let kernels = failure
            .suspects
            .iter_mut()
            .map(|launch| &mut launch.kernel)
            .chain(&mut failure.facts.code);
        for kernel in kernels {
            kernel.package = kernel
                .library
                .as_ref()
                .and_then(|library| self.catalogue.package(library));
        }
        failure.diagnosis = diagnose::diagnose(&self.trace, &failure);
        self.trace.failures.push(failure.clone());
        self.trace.packages = self.catalogue.packages_in_stacks(&self.trace);
        self.save(state);
        if let Some(log) = &state.call_log {
            log.flush(state);
        }

        let is_brief =
            self.trace.failures.len() > FULL_REPORTS && failure.trigger == Trigger::FailedLaunch;
        state.say(&match is_brief {
            true => terminal::one_line(&self.trace, &failure),
            false => terminal::failure(
                &self.trace,
                &failure,
                self.path.as_deref(),
                stderr::wants_colour(),
            ),
        });
    }

    fn refresh(&mut self, state: &State, users: &[CudaUser]) {
        let tally = state.lanes.tally();
        let trace = &mut self.trace;
        if trace.failures.is_empty() {
            trace.format = trace::FORMAT;
            trace.cudatrace = env!("CARGO_PKG_VERSION").into();
            trace.machine = host::machine();
            trace.recent_calls = recent_calls(state);
        }
        trace.mode = state.mode();
        trace.redaction = state.config.redaction;
        trace.environment = environment::allowed(std::env::vars_os());
        trace.process = Process {
            exit_status: trace.process.exit_status,
            aborted: trace.process.aborted,
            ..describe_process(state, &trace.environment)
        };
        trace.machine.gpus = self.gpus.clone().flatten();
        trace.devices = state.startup.devices();
        trace.driver = libraries::driver(users, state);
        trace.init = startup::first_init().map(|(mut init, addresses)| {
            init.call.native_stack = native::symbolise(&addresses);
            init
        });
        trace.libraries = self.catalogue.libraries(users, &tally);
        let holds_runtime = |path: &str| {
            users.iter().any(|user| {
                user.path.as_os_str() == path
                    && (user.is_shared_runtime || user.static_runtime.is_some())
            })
        };
        trace.runtime_versions = trace
            .libraries
            .iter()
            .filter(|library| holds_runtime(&library.path))
            .filter_map(|library| library.runtime_version)
            .collect();
        trace.runtime_versions.sort();
        trace.runtime_versions.dedup();
        trace.unwatched = coverage::gaps(users);
        trace.kernel_totals = kernel_totals(&tally);
    }

    pub fn counts(&self, state: &State) -> Counts {
        let Tally { totals, confirmed } = state.lanes.tally();
        Counts {
            launches: totals.launches,
            confirmed,
            ..self.trace.counts
        }
    }

    /// Needs [`guard::heavy`].
    pub fn save(&mut self, state: &State) {
        if self.trace.failures.is_empty() {
            return;
        }
        self.trace.counts = self.counts(state);
        let redacted = Redactor::for_this_process(state.config.redaction).trace(&self.trace);
        let saved = self
            .file
            .get_or_insert_with(|| TraceFile::new(state.output_folder(), &self.trace.process))
            .save(&redacted);
        // Said even when quiet: otherwise the trace would be lost without a word.
        if let Some(complaint) = saved
            .complaint
            .filter(|complaint| self.complaint.as_ref() != Some(complaint))
        {
            stderr::write(&format!(
                "cudatrace: {}\n",
                complaint.trim_start_matches("cudatrace: ").trim_end()
            ));
            self.complaint = Some(complaint);
        }
        self.path = saved.path.or(self.path.take());
        receipt::leave(state, self, false);
    }
}

/// Most of the runtime's functions are not hooked, but when one of them is behind a driver call it
/// is there on the stack.
fn name_unhooked_runtime_call(failure: &mut Failure, users: &[CudaUser]) {
    let stack = &failure.call.native_stack;
    let library = stack.last().and_then(|frame| frame.library.as_deref());
    let is_runtime = |user: &CudaUser| {
        library.is_some_and(|library| user.path.as_os_str() == library)
            && (user.is_shared_runtime || user.static_runtime.is_some())
    };
    if error::is_runtime_api(&failure.api) || !users.iter().any(is_runtime) {
        return;
    }
    let is_api = |name: &&str| {
        name.strip_prefix("cuda").is_some_and(|rest| {
            rest.starts_with(char::is_uppercase) && !rest.contains(['(', ':', '<'])
        })
    };
    let in_runtime = stack
        .iter()
        .rev()
        .take_while(|frame| frame.library.as_deref() == library);
    if let Some(name) = in_runtime
        .filter_map(|frame| frame.function.as_deref())
        .find(is_api)
    {
        let api = name.split('_').next().unwrap_or(name).to_owned();
        failure.error.name = error::name(failure.error.code, &api).into();
        failure.facts.driver_api = Some(std::mem::replace(&mut failure.api, api));
    }
}

fn recent_calls(state: &State) -> Vec<CallRecord> {
    let mut calls: Vec<_> = state
        .threads
        .all()
        .iter()
        .flat_map(|log| log.recent())
        .map(|call| (call, None))
        .collect();
    for lane in state.lanes.all() {
        let books = lane.books();
        calls.extend(books.ledger.latest().map(|operation| {
            let kernel = if let Job::Kernel(kernel) = operation.job {
                Some((kernel, operation.shape))
            } else {
                None
            };
            let (stream, device) = (Some(lane.stream), lane.context.device);
            let call = PastCall {
                hook: operation.hook,
                time: operation.begun,
                thread: lane.thread,
                result: 0,
                kernel,
                stream,
                device,
            };
            (call, Some(operation.number <= books.ledger.done()))
        }));
    }
    calls.sort_by_key(|(call, _)| call.time);
    let mut names = HashMap::new();
    let mut name = |kernel: &'static Launchable| {
        names
            .entry(std::ptr::from_ref(kernel))
            .or_insert_with(|| kernel.name())
            .clone()
    };
    let newest = &calls[calls.len().saturating_sub(RECENT_CALLS)..];
    newest
        .iter()
        .map(|(call, finished)| CallRecord {
            finished: *finished,
            ..call.record(&state.calendar, &mut name)
        })
        .collect()
}

fn kernel_totals(tally: &Tally) -> Vec<KernelTotal> {
    let mut totals: Vec<_> = tally.totals.kernels().collect();
    totals.sort_by_key(|(_, launches)| std::cmp::Reverse(*launches));
    let describe = |(kernel, launches): &(&Launchable, u64)| KernelTotal {
        name: kernel.name(),
        library: kernel.code.library.clone(),
        launches: *launches,
    };
    totals
        .into_iter()
        .take(KERNEL_TOTALS)
        .map(describe)
        .collect()
}
