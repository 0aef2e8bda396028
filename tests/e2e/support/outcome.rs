//! What a run left behind.

use serde_json::Value;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::LazyLock;
use tempfile::TempDir;

/// The working folder lasts as long as this does.
pub struct Outcome {
    pub status: ExitStatus,
    pub pid: u32,
    pub stdout: String,
    pub stderr: String,
    scratch: TempDir,
    given: Vec<PathBuf>,
}

/// A line of the simulated driver's call log.
#[derive(Clone, Debug)]
pub struct Call {
    pub pid: u32,
    pub thread: u32,
    /// The file that made the call. A call that a hook forwards comes from `libcudatrace.so` too,
    /// so compare with an untraced run to see what the tracer added.
    pub caller: String,
    /// The return address, as an offset from where that file is loaded.
    pub offset: u64,
    /// The exact symbol, such as `cuMemAlloc_v2`.
    pub name: String,
    pub result: i32,
    /// The kernel's name, for a launch.
    pub kernel: String,
}

impl Call {
    /// Whether this is any version or per-thread form of a function.
    pub fn is(&self, function: &str) -> bool {
        self.name == function || self.name.split('_').next() == Some(function)
    }
}

/// Every trace that a test reads goes through here, and must fit the schema.
pub fn load_trace(path: &Path) -> Value {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let trace = serde_json::from_slice(&bytes)
        .unwrap_or_else(|error| panic!("{} is not JSON: {error}", path.display()));
    if let Err(why) = fit_schema(&trace) {
        panic!("{} does not fit the schema: {why}", path.display());
    }
    trace
}

pub fn fit_schema(trace: &Value) -> Result<(), String> {
    static SCHEMA: LazyLock<(boon::Schemas, boon::SchemaIndex)> = LazyLock::new(|| {
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        let name = "urn:cudatrace:trace";
        compiler
            .add_resource(name, cudatrace::trace::schema::generate())
            .unwrap();
        let index = compiler.compile(name, &mut schemas).unwrap();
        (schemas, index)
    });
    SCHEMA
        .0
        .validate(trace, SCHEMA.1)
        .map_err(|error| format!("{error:#}"))
}

fn text_of(path: PathBuf) -> String {
    let bytes = fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn files_under(folder: PathBuf) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(path)
            } else {
                vec![path]
            }
        })
        .collect()
}

impl Outcome {
    pub(super) fn new(status: ExitStatus, pid: u32, scratch: TempDir, given: Vec<PathBuf>) -> Self {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| text_of(scratch.path().join(name)));
        Self {
            status,
            pid,
            stdout,
            stderr: super::arm::without_the_hosts_complaints(stderr),
            scratch,
            given,
        }
    }

    /// The exit status as a shell gives it: 128 and the number, for a signal.
    pub fn code(&self) -> i32 {
        self.status
            .code()
            .unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.status.success(), "{self}");
        self
    }

    #[track_caller]
    pub fn assert_stdout_has(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}\n{self}");
        self
    }

    /// The working folder.
    pub fn dir(&self) -> PathBuf {
        self.scratch.path().join("work")
    }

    /// The job's `TMPDIR`.
    pub fn temp_dir(&self) -> PathBuf {
        self.scratch.path().join("tmp")
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        text_of(self.dir().join(name))
    }

    /// Every file that the run made under the working folder, traces included, sorted.
    pub fn files(&self) -> Vec<String> {
        let all = files_under(self.dir());
        let relative = all
            .iter()
            .map(|path| path.strip_prefix(self.dir()).unwrap());
        let made = relative.filter(|name| !self.given.iter().any(|given| given == name));
        let mut names: Vec<String> = made.map(|name| name.display().to_string()).collect();
        names.sort();
        names
    }

    /// Each `cudatrace-*.json` under the working folder, at any depth.
    pub fn trace_paths(&self) -> Vec<PathBuf> {
        let is_trace = |name: &str| name.starts_with("cudatrace-") && name.ends_with(".json");
        let paths = self.files().into_iter().map(|name| self.dir().join(name));
        paths
            .filter(|path| is_trace(&path.file_name().unwrap().to_string_lossy()))
            .collect()
    }

    pub fn traces(&self) -> Vec<Value> {
        self.trace_paths()
            .iter()
            .map(|path| load_trace(path))
            .collect()
    }

    /// The only trace.
    #[track_caller]
    pub fn trace(&self) -> Value {
        let mut traces = self.traces();
        assert_eq!(traces.len(), 1, "expected one trace\n{self}");
        traces.remove(0)
    }

    /// The root failure of the only trace.
    #[track_caller]
    pub fn failure(&self) -> Value {
        let failure = self.trace()["failures"][0].take();
        assert!(failure.is_object(), "the trace has no failure\n{self}");
        failure
    }

    /// NVIDIA's handles are pointers, so such a call would read freed memory. Needs the log.
    #[track_caller]
    pub fn assert_no_stale_handle(&self) {
        let is_stale = |call: &Call| matches!(call.result, 201 | 400 | 709);
        let stale = self.calls().into_iter().find(is_stale);
        assert_eq!(stale.map(|call| call.name), None, "{self}");
    }

    /// The driver's calls, in the order in which they returned. Needs [`super::Sim::log`].
    pub fn calls(&self) -> Vec<Call> {
        let call = |line: &str| {
            let fields: Vec<&str> = line.split('\t').collect();
            Call {
                pid: fields[0].parse().unwrap(),
                thread: fields[1].parse().unwrap(),
                caller: fields[2].into(),
                offset: fields[6].parse().unwrap(),
                name: fields[3].into(),
                result: fields[4].parse().unwrap(),
                kernel: fields[5].into(),
            }
        };
        let log = fs::read_to_string(self.scratch.path().join("calls"));
        log.expect("a call log, which `Sim::log` asks for")
            .lines()
            .map(call)
            .collect()
    }

    /// How often any form of a driver function was called.
    pub fn count(&self, function: &str) -> usize {
        self.calls().iter().filter(|call| call.is(function)).count()
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(out, "{}; files: {:?}", self.status, self.files())?;
        write!(
            out,
            "--- stdout\n{}--- stderr\n{}",
            self.stdout, self.stderr
        )
    }
}
