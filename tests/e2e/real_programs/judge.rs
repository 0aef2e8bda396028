//! The judge of a report is the traceback that the same job prints untraced, under
//! `CUDA_LAUNCH_BLOCKING=1`. Nothing here uses the product's own idea of a frame's kind.

use crate::support::*;
use std::path::Path;

/// Packages that launch kernels for others, and so are not where a mistake is looked for.
const LAUNCHERS: [&str; 3] = ["torch/", "triton/", "cupy/"];

/// A traceback's innermost frames, each as `file:line`.
#[derive(Debug, Default)]
pub struct Traceback {
    /// In the working folder.
    pub user: Option<String>,
    /// In an installed package that is not a launcher.
    pub library: Option<String>,
    pub launcher: Option<String>,
    /// Whichever of `user` and `library` is further in.
    pub nearest: Option<String>,
}

impl Traceback {
    #[track_caller]
    pub fn of(job: &Job) -> Self {
        let run = job.clone().env("CUDA_LAUNCH_BLOCKING", "1").untraced();
        assert_eq!(run.code(), 1, "{run}");
        let lines = run.stderr.lines();
        let mut lines = lines.skip_while(|line| !line.starts_with("Traceback"));
        let mut traceback = Self::default();
        let exception = lines.by_ref().skip(1).find(|line| {
            if let Some((file, number)) = frame_in(line) {
                traceback.add(file, number, &run.dir());
            }
            !line.starts_with(' ')
        });
        assert!(exception.is_some_and(|line| line.contains("CUDA")), "{run}");
        assert!(traceback.nearest.is_some(), "{run}");
        traceback
    }

    /// Cython's frames, generated code, the standard library and script stubs match neither branch.
    fn add(&mut self, file: &str, line: &str, working_folder: &Path) {
        if let Some((_, installed)) = file.rsplit_once("/site-packages/") {
            let place = Some(format!("{installed}:{line}"));
            if LAUNCHERS.iter().any(|name| installed.starts_with(name)) {
                self.launcher = place;
            } else {
                (self.library, self.nearest) = (place.clone(), place);
            }
        } else if let Ok(own) = working_folder.join(file).strip_prefix(working_folder) {
            let place = Some(format!("{}:{line}", own.display()));
            if working_folder.join(own).exists() {
                (self.user, self.nearest) = (place.clone(), place);
            }
        }
    }

    /// One report has every frame, and the closing lines have the nearest.
    #[track_caller]
    pub fn assert_told_by(&self, run: &Outcome) {
        assert_eq!(run.code(), 1, "{run}");
        let reports = reports_in(run);
        let frames = [&self.user, &self.library, &self.launcher];
        let has_all = |report: &String| frames.into_iter().flatten().all(|at| names(report, at));
        assert!(
            reports.iter().any(has_all),
            "no report has {self:#?}\n{run}"
        );
        let nearest = self.nearest.as_ref().unwrap();
        assert!(
            names(&closing_lines(run), nearest),
            "the closing lines lack {nearest}\n{run}"
        );
    }
}

fn frame_in(line: &str) -> Option<(&str, &str)> {
    let (file, rest) = line.strip_prefix("  File \"")?.split_once("\", line ")?;
    Some((file, rest.split(',').next()?))
}

/// Whether `file:line` stands in the text as a word, so that line 8 is not found in line 84.
pub fn names(text: &str, place: &str) -> bool {
    text.split([' ', '\n', ',']).any(|word| word == place)
}

/// Each headline of cudatrace's on stderr, with the rows beneath it.
pub fn reports_in(run: &Outcome) -> Vec<String> {
    let mut lines = run.stderr.lines().peekable();
    let mut reports = Vec::new();
    while let Some(headline) = lines.find(|line| line.starts_with("cudatrace: ")) {
        let mut report = format!("{headline}\n");
        while let Some(row) = lines.next_if(|line| line.starts_with("  ")) {
            report += &format!("{row}\n");
        }
        reports.push(report);
    }
    reports
}

/// What cudatrace says last, which nothing may follow.
#[track_caller]
pub fn closing_lines(run: &Outcome) -> String {
    let last = reports_in(run).pop().unwrap_or_default();
    assert!(!last.is_empty() && run.stderr.ends_with(&last), "{run}");
    last
}

/// The job ran to its end and left no trace, and cudatrace said so in one line.
#[track_caller]
pub fn assert_healthy(run: &Outcome, last_words: &str) {
    run.assert_success().assert_stdout_has(last_words);
    assert!(run.trace_paths().is_empty(), "{run}");
    let line = closing_lines(run);
    assert_eq!(reports_in(run).concat(), line, "{run}");
    assert!(line.ends_with(", no failure\n"), "{run}");
    assert_eq!(line.lines().count(), 1, "{run}");
    assert!(!line.starts_with("cudatrace: 0 "), "{run}");
}
