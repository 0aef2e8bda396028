//! Starts a task in a child process, and collects its answer and its traces.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use clap::ValueEnum;
use tempfile::TempDir;

use super::driver::Stop;
use super::task::{self, Answer, Task};
use crate::cli::{doctor::child, library};
use crate::config::{Mode, variable};
use crate::trace::Trace;

/// Without persistence mode, a machine with many GPUs can take half a minute to start CUDA.
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Tracing {
    Untraced,
    LaunchBlocking,
    In(Mode),
}

pub struct Outcome {
    pub result: Result<Answer, Stop>,
    pub traces: Vec<Trace>,
}

pub struct Runner {
    library: PathBuf,
    traces: TempDir,
}

impl Runner {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            library: library::path()?,
            traces: TempDir::with_prefix("cudatrace-selftest-")?,
        })
    }

    /// Leaves the traces on disk, and says where.
    pub fn keep_traces(self) -> PathBuf {
        self.traces.keep()
    }

    /// An error is a child that crashed or hung, or a trace that cannot be read.
    pub fn run(&self, task: Task, tracing: Tracing) -> Result<Outcome, String> {
        let name = task.to_possible_value().expect("no task is skipped");
        let mut command = Command::new(env::current_exe().map_err(|why| why.to_string())?);
        command.args([task::SUBCOMMAND, name.get_name()]);
        // The user's own settings would change what is being checked.
        for (name, _) in env::vars_os() {
            if name == "CUDA_LAUNCH_BLOCKING" || name.as_encoded_bytes().starts_with(b"CUDATRACE_")
            {
                command.env_remove(name);
            }
        }
        let (mut preloads, mut folder) = (other_preloads(), None);
        match tracing {
            Tracing::Untraced => {}
            Tracing::LaunchBlocking => drop(command.env("CUDA_LAUNCH_BLOCKING", "1")),
            Tracing::In(mode) => {
                let out = self
                    .traces
                    .path()
                    .join(format!("{}-{mode}", name.get_name()));
                fs::create_dir_all(&out).map_err(|why| format!("no folder for traces: {why}"))?;
                preloads.insert(0, self.library.clone().into());
                command.env(variable::MODE, mode.to_string());
                command.env(variable::OUT, &out);
                folder = Some(out);
            }
        }
        command.env("LD_PRELOAD", preloads.join(":".as_ref()));

        let finished = child::run(&mut command, TIME_LIMIT)
            .map_err(|why| format!("the process did not start: {why}"))?;
        let status = (finished.status)
            .ok_or_else(|| format!("the process hung for {} s", TIME_LIMIT.as_secs()))?;
        // The driver may print too.
        let mut lines = finished.stdout.rsplit(|&byte| byte == b'\n');
        let result =
            lines.find_map(|line| serde_json::from_slice::<Result<Answer, Stop>>(line).ok());
        let result = result
            .filter(|result| status.code() == Some(result.is_err().into()))
            .ok_or_else(|| format!("the process ended with {status}"))?;
        let traces = folder.map_or(Ok(Vec::new()), |folder| read_traces(&folder));
        let traces = traces.map_err(|why| format!("a trace cannot be read: {why}"))?;
        Ok(Outcome { result, traces })
    }
}

/// A GPU-sharing shim has to stay, but a preloaded cudatrace would trace the untraced runs.
fn other_preloads() -> Vec<OsString> {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    (list.to_string_lossy().split([':', ' ']))
        .filter(|entry| !entry.is_empty() && !entry.ends_with("libcudatrace.so"))
        .map(OsString::from)
        .collect()
}

fn read_traces(folder: &Path) -> io::Result<Vec<Trace>> {
    let mut traces = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "json") {
            traces.push(serde_json::from_slice(&fs::read(path)?)?);
        }
    }
    Ok(traces)
}
