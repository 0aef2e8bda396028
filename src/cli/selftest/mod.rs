//! `cudatrace selftest`: provokes real faults on this machine's GPU and checks the verdicts.

mod cases;
#[allow(unsafe_code)]
mod driver;
mod image;
mod measure;
mod runner;
pub mod task;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use super::console;
use crate::config::Mode;
use crate::report::text::inert;
use cases::Grade;
use driver::Gpu;
use runner::{Runner, Tracing};
use task::{Answer, Task};

const MODES: [Mode; 3] = [Mode::Sync, Mode::Async, Mode::Markers];
const OLDEST_GPU: u32 = 50;

pub fn run() -> ExitCode {
    let (runner, gpu) = match prepare() {
        Ok(ready) => ready,
        Err(why) => return console::refuse(why),
    };
    say(&format!(
        "cudatrace {} self-test on {} ({}), driver for CUDA {}\n",
        env!("CARGO_PKG_VERSION"),
        cell(&gpu.name),
        gpu.capability,
        gpu.driver
    ));
    let mut problems = check_cases(&runner, &gpu);
    match measure::costs(&runner) {
        Ok(table) => say(&table),
        Err(why) => problems.push(why),
    }
    say(&format!("{}\n", measure::marker_behind_fault(&runner)));
    if problems.is_empty() {
        say("Passed.");
        return ExitCode::SUCCESS;
    }
    say("FAILED:\n");
    for problem in problems {
        say(&format!("- {}", cell(&problem)));
    }
    let folder = runner.keep_traces();
    console::warn(format!("the traces are in {}", folder.display()));
    ExitCode::FAILURE
}

fn prepare() -> Result<(Runner, Gpu), String> {
    let runner = Runner::new().map_err(|why| format!("cannot set up the self-test: {why}"))?;
    let no_gpu = |why| format!("no GPU to test: {why}. `cudatrace doctor` may say more");
    match runner
        .run(Task::Describe, Tracing::Untraced)
        .map_err(no_gpu)?
        .result
    {
        Ok(Answer::Gpu(gpu)) if gpu.capability.0 >= OLDEST_GPU => Ok((runner, gpu)),
        Ok(_) => Err(format!(
            "no GPU to test: the self-test needs sm_{OLDEST_GPU} or later"
        )),
        Err(stop) => Err(no_gpu(stop.to_string())),
    }
}

/// Prints a row for each case as it finishes, and gives what was wrong.
fn check_cases(runner: &Runner, gpu: &Gpu) -> Vec<String> {
    let mut problems = Vec::new();
    let modes = MODES.map(|mode| mode.to_string()).join(" | ");
    say(&format!(
        "| {} | {modes} |\n|---|---|---|---|",
        cell(&gpu.name)
    ));
    for case in cases::all(gpu) {
        let cells = MODES.map(|mode| {
            progress(&format!("{}, {mode}", case.title));
            let outcome = runner.run(case.task, Tracing::In(mode));
            match outcome.map_or_else(Grade::Wrong, |outcome| case.grade(mode, &outcome)) {
                Grade::Right(finding) => format!("ok: {finding}"),
                Grade::Skipped(why) => format!("skipped: {why}"),
                Grade::Wrong(why) => {
                    problems.push(format!("{}, {mode}: {why}", case.title));
                    "WRONG".into()
                }
            }
        });
        say(&format!("| {} | {} |", case.title, cells.join(" | ")));
    }
    say("");
    problems
}

/// Text from the driver or a trace, made safe for a terminal and for a Markdown table.
fn cell(text: &str) -> String {
    let mut safe = String::new();
    for letter in inert(text).chars() {
        if "\\|`*<>[]&".contains(letter) {
            safe.push('\\');
        }
        safe.push(letter);
    }
    safe
}

fn say(text: &str) {
    progress("");
    let _ = writeln!(io::stdout(), "{text}");
}

/// Replaces the terminal's current line.
fn progress(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r{text:<40}\r");
    }
}
