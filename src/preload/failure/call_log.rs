//! `--log-all`: every call, as JSON Lines.
//!
//! The file is opened for each batch and closed again. A descriptor kept open could be closed by
//! the program and given to one of its own files.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;
use std::ptr;
use std::sync::Mutex;

use super::{Reports, describe_process};
use crate::preload::model::history::PastCall;
use crate::preload::model::kernels::Launchable;
use crate::preload::sys::sync::lock;
use crate::preload::sys::{guard, stderr, thread};
use crate::trace::redact::Redactor;
use crate::trace::{CallRecord, environment, write};

const BATCH: usize = 4096;

#[derive(Default)]
pub struct CallLog(Mutex<Log>);

#[derive(Default)]
struct Log {
    waiting: Vec<PastCall>,
    path: Option<PathBuf>,
    written_bytes: u64,
    is_closed: bool,
    /// Threads that have reported a failure from inside a call, which is logged when it returns.
    failing_threads: Vec<u32>,
    /// Redacted, by the kernel's address.
    names: HashMap<usize, String>,
}

impl CallLog {
    pub fn add(&self, reports: &Reports, call: PastCall) {
        let mut log = lock(&self.0);
        if !log.is_closed {
            log.waiting.push(call);
        }
        let has_failed = log.failing_threads.contains(&call.thread);
        // Nothing flushes after the exit handler, but other handlers may still make calls.
        if log.waiting.len() >= BATCH || has_failed || reports.watchdog.is_stopped() {
            log.failing_threads.retain(|thread| *thread != call.thread);
            guard::heavy(|| log.flush(reports));
        }
    }

    /// Also has this thread's call in progress written before it returns. Needs [`guard::heavy`].
    pub fn flush(&self, reports: &Reports) {
        let mut log = lock(&self.0);
        log.failing_threads.push(thread::id());
        log.flush(reports);
    }

    pub fn flush_waiting(&self, reports: &Reports) {
        let mut log = lock(&self.0);
        if !log.waiting.is_empty() {
            guard::heavy(|| log.flush(reports));
        }
    }
}

impl Log {
    fn flush(&mut self, reports: &Reports) {
        if self.waiting.is_empty() {
            return;
        }
        if let Err(why) = self.write(reports) {
            self.is_closed = true;
            stderr::write(&format!("cudatrace: the call log stops here: {why}\n"));
        }
    }

    fn write(&mut self, reports: &Reports) -> io::Result<()> {
        let mut lines = Vec::new();
        let room = reports
            .state
            .config
            .log_limit_bytes
            .saturating_sub(self.written_bytes);
        let mut fitting = 0;
        for call in std::mem::take(&mut self.waiting) {
            let record = call.record(&reports.state.calendar, |kernel| self.name(reports, kernel));
            serde_json::to_writer(&mut lines, &record)?;
            lines.push(b'\n');
            if lines.len() as u64 <= room {
                fitting = lines.len();
            }
        }
        let path = match &self.path {
            Some(path) => path,
            None => {
                let process =
                    describe_process(&reports.state, &environment::allowed(std::env::vars_os()));
                self.path
                    .insert(write::create_log(&reports.state.output_folder(), &process)?)
            }
        };
        write::open_apart(OpenOptions::new().append(true), path)?.write_all(&lines[..fitting])?;
        self.written_bytes += fitting as u64;
        if fitting < lines.len() {
            let megabytes = reports.state.config.log_limit_bytes >> 20;
            return Err(io::Error::other(format!(
                "it has reached its limit of {megabytes} MiB (CUDATRACE_LOG_LIMIT)"
            )));
        }
        Ok(())
    }

    /// The kernel's name is the only text in a record that comes from the program.
    fn name(&mut self, reports: &Reports, kernel: &Launchable) -> String {
        let redacted = || {
            let mut record = CallRecord {
                kernel: Some(kernel.name()),
                ..CallRecord::default()
            };
            Redactor::for_this_process(reports.state.config.redaction).call(&mut record);
            record.kernel.unwrap_or_default()
        };
        self.names
            .entry(ptr::from_ref(kernel).addr())
            .or_insert_with(redacted)
            .clone()
    }
}
