//! A command, and the surroundings that it runs in.

use super::build::{cache, cudatrace_binary, cudatrace_library, output_of, simulator};
use super::{Outcome, Sim, arm, sim};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Once;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug)]
pub enum Tracing<'a> {
    Untraced,
    Preloaded,
    /// Under `cudatrace run` with these flags.
    Run(&'a [&'a str]),
}

#[derive(Clone, Debug)]
enum Driver {
    Simulated,
    Absent,
    Real(PathBuf),
}

/// Can be run any number of times, so that traced and untraced runs can be compared.
#[derive(Clone, Debug)]
pub struct Job {
    command: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    files: Vec<(PathBuf, Vec<u8>)>,
    library_path: Vec<PathBuf>,
    preloads: Vec<PathBuf>,
    stdin: Vec<u8>,
    driver: Driver,
    /// What the software needs, whatever else the test sets.
    base_sim: Sim,
    sim: Sim,
    limit: Duration,
}

impl Job {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            command: vec![program.as_ref().into()],
            variables: Vec::new(),
            files: Vec::new(),
            library_path: Vec::new(),
            preloads: Vec::new(),
            stdin: Vec::new(),
            driver: Driver::Simulated,
            base_sim: Sim::new(),
            sim: Sim::new(),
            limit: Duration::from_secs(60),
        }
    }

    /// The CLI itself, as in `Job::cudatrace(["doctor", "--json"]).untraced()`.
    pub fn cudatrace(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::new(cudatrace_binary()).args(arguments)
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().into()),
        );
        self
    }

    /// Puts a launcher in front of the command.
    pub fn started_by(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let words = words.into_iter().map(|word| word.as_ref().into());
        self.command.splice(..0, words);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Puts a file in the working folder before the run.
    pub fn file(mut self, name: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), contents.into()));
        self
    }

    pub fn stdin(mut self, contents: impl Into<Vec<u8>>) -> Self {
        self.stdin = contents.into();
        self
    }

    pub fn sim(mut self, sim: Sim) -> Self {
        self.sim = sim;
        self
    }

    /// A run that takes longer is killed and fails the test.
    pub fn time_limit(mut self, seconds: u64) -> Self {
        self.limit = Duration::from_secs(seconds);
        self
    }

    /// Adds a folder to `LD_LIBRARY_PATH`, ahead of those added earlier.
    pub fn library_path(mut self, folder: impl Into<PathBuf>) -> Self {
        self.library_path.insert(0, folder.into());
        self
    }

    /// Adds a library to `LD_PRELOAD`, after cudatrace's.
    pub fn also_preload(mut self, library: impl Into<PathBuf>) -> Self {
        self.preloads.push(library.into());
        self
    }

    pub fn stand_in_runtime(self) -> Self {
        self.library_path(simulator().join("runtime"))
    }

    pub fn nvml(self) -> Self {
        self.library_path(simulator().join("nvml"))
    }

    /// Leaves the simulated `libcuda.so.1` off the library path.
    pub fn no_driver(mut self) -> Self {
        self.driver = Driver::Absent;
        self
    }

    pub(super) fn base_sim(mut self, sim: Sim) -> Self {
        self.base_sim = sim;
        self
    }

    pub(super) fn real_driver(mut self, folder: PathBuf) -> Self {
        self.driver = Driver::Real(folder);
        self
    }

    pub fn untraced(&self) -> Outcome {
        self.spawn(Tracing::Untraced).wait()
    }

    /// With bare `LD_PRELOAD`.
    pub fn preloaded(&self) -> Outcome {
        self.spawn(Tracing::Preloaded).wait()
    }

    /// Under `cudatrace run FLAGS --`.
    pub fn under_run(&self, flags: &[&str]) -> Outcome {
        self.spawn(Tracing::Run(flags)).wait()
    }

    /// Starts the job, for tests that watch or signal it while it runs.
    pub fn spawn(&self, tracing: Tracing) -> Running {
        static ONCE: Once = Once::new();
        ONCE.call_once(keep_our_settings_from_jobs);
        let scratch = tempfile::Builder::new().prefix("e2e-").tempdir().unwrap();
        let child = self.command_in(scratch.path(), tracing).spawn();
        let child =
            child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", self.command));
        let given = self.files.iter().map(|(name, _)| name.clone()).collect();
        Running {
            group: Group(child),
            scratch,
            given,
            deadline: Instant::now() + self.limit,
        }
    }

    fn command_in(&self, root: &Path, tracing: Tracing) -> Command {
        // As root, NVIDIA's driver creates a device node.
        let drop_root =
            matches!(self.driver, Driver::Real(_)) && fs::metadata(root).unwrap().uid() == 0;
        self.furnish(root, drop_root);
        let reachable = |path: PathBuf| if drop_root { stage(root, path) } else { path };

        let (mut words, mut preloads) = (self.command.clone(), self.preloads.clone());
        match tracing {
            Tracing::Untraced => {}
            Tracing::Preloaded => preloads.insert(0, cudatrace_library().into()),
            Tracing::Run(flags) => {
                let run = ["run"]
                    .iter()
                    .chain(flags)
                    .chain(&["--"])
                    .map(OsString::from);
                words = [cudatrace_binary().into()]
                    .into_iter()
                    .chain(run)
                    .chain(words)
                    .collect();
            }
        }
        let mut folders = self.library_path.clone();
        match &self.driver {
            Driver::Simulated => folders.push(simulator().join("driver")),
            Driver::Real(folder) => folders.push(folder.clone()),
            Driver::Absent => {}
        }
        let mut settings = format!("{};{}", self.base_sim, self.sim);
        if self.sim.log {
            File::create(root.join("calls")).unwrap();
            settings += &sim::with(";log".into(), "path", root.join("calls").display());
        }

        let mut words = words.into_iter().map(|word| reachable(word.into()));
        let mut command = arm::command(&words.next().unwrap());
        command
            .args(words)
            .current_dir(root.join("work"))
            .process_group(0)
            .env_clear();
        command
            .env(
                "PATH",
                format!(
                    "/usr/local/bin:/usr/bin:/bin:{}",
                    super::build::python_binary().parent().unwrap().display()
                ),
            )
            .env("LANG", "C.UTF-8")
            .env("CUDASIM", settings);
        command
            .env("HOME", root.join("home"))
            .env("TMPDIR", root.join("tmp"));
        command.env("CUDA_MPS_PIPE_DIRECTORY", root.join("tmp"));
        for (name, paths) in [("LD_LIBRARY_PATH", folders), ("LD_PRELOAD", preloads)] {
            if !paths.is_empty() {
                command.env(
                    name,
                    std::env::join_paths(paths.into_iter().map(reachable)).unwrap(),
                );
            }
        }
        if drop_root {
            command.uid(NOBODY).gid(NOBODY);
        } else {
            command.env("XDG_CACHE_HOME", cache("xdg"));
        }
        command.envs(self.variables.iter().cloned());
        arm::pass_environment(&mut command);
        // Files, not pipes: a child that outlives the job must not hold the test up.
        command.stdin(File::open(root.join("stdin")).unwrap());
        let output = |name| {
            File::options()
                .create(true)
                .append(true)
                .open(root.join(name))
                .unwrap()
        };
        command.stdout(output("stdout")).stderr(output("stderr"));
        command
    }

    fn furnish(&self, root: &Path, for_nobody: bool) {
        fs::set_permissions(root, Permissions::from_mode(0o755)).unwrap();
        for folder in ["work", "home", "tmp"].map(|name| root.join(name)) {
            fs::create_dir(&folder).unwrap();
            if for_nobody {
                std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        fs::write(root.join("stdin"), &self.stdin).unwrap();
        for (name, contents) in &self.files {
            let path = root.join("work").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
    }
}

/// Brings a file, or a folder's CUDA libraries, to where an unprivileged user can read them.
fn stage(root: &Path, path: PathBuf) -> PathBuf {
    let is_public = |path: &Path| {
        path.ancestors()
            .all(|part| fs::metadata(part).is_ok_and(|data| data.mode() & 0o005 != 0))
    };
    if !path.is_absolute() || !path.exists() || is_public(&path) {
        return path;
    }
    let in_stage = |path: &Path| root.join("staged").join(path.strip_prefix("/").unwrap());
    let bring = |file: &Path| {
        let (original, copy) = (file.canonicalize().unwrap(), in_stage(file));
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        if !copy.exists() && fs::hard_link(&original, &copy).is_err() {
            // A child that another test forks would inherit our open file, and make it too busy to run.
            output_of(
                Command::new("cp")
                    .arg("--preserve=mode")
                    .args([&original, &copy]),
            );
        }
    };
    match fs::read_dir(&path) {
        Ok(entries) => {
            let wanted =
                |name: &str| name.starts_with("libcuda.so") || name.starts_with("libcudart");
            entries
                .flatten()
                .filter(|entry| wanted(&entry.file_name().to_string_lossy()))
                .for_each(|entry| bring(&entry.path()));
        }
        Err(_) => bring(&path),
    }
    in_stage(&path)
}

/// A core file would count among a job's files, and a shell cannot trap a signal that it inherits
/// as ignored, as it would under `nohup`.
#[allow(unsafe_code)]
fn keep_our_settings_from_jobs() {
    extern "C" fn do_nothing(_: i32) {}
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live value, and the handler touches nothing.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &none);
        // We go on surviving a hang-up, but a handler does not last through `exec`.
        if libc::signal(libc::SIGHUP, do_nothing as *const () as usize) == libc::SIG_DFL {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
        }
    }
}

#[allow(unsafe_code)]
fn kill(process: i32, signal: i32) {
    // SAFETY: `kill` takes plain numbers.
    unsafe { libc::kill(process, signal) };
}

/// The job's process group, which is killed with the test whether that passes or not.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        kill(-(self.0.id() as i32), libc::SIGKILL);
        let _ = self.0.wait();
    }
}

pub struct Running {
    group: Group,
    scratch: TempDir,
    given: Vec<PathBuf>,
    deadline: Instant,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.group.0.id()
    }

    /// The working folder.
    pub fn dir(&self) -> PathBuf {
        self.scratch.path().join("work")
    }

    pub fn signal(&self, signal: i32) {
        kill(self.pid() as i32, signal);
    }

    /// All of stdout so far, and then all of stderr.
    pub fn output(&self) -> String {
        let read = |name| fs::read(self.scratch.path().join(name)).unwrap();
        String::from_utf8_lossy(&[read("stdout"), read("stderr")].concat()).into_owned()
    }

    pub fn wait_for_output(&self, text: &str) {
        while !self.output().contains(text) {
            self.pause(&format!("printing {text:?}"));
        }
    }

    pub fn wait(mut self) -> Outcome {
        loop {
            if let Some(status) = self.group.0.try_wait().unwrap() {
                return Outcome::new(status, self.pid(), self.scratch, self.given);
            }
            self.pause("ending");
        }
    }

    fn pause(&self, awaited: &str) {
        assert!(
            Instant::now() < self.deadline,
            "the job reached its time limit without {awaited}:\n{}",
            self.output()
        );
        std::thread::sleep(Duration::from_millis(3));
    }
}
