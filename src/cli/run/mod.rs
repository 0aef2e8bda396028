//! `cudatrace run`: runs a command with the library preloaded, and closes with a verdict.

#[allow(unsafe_code)]
mod child;
mod preload;
mod settings;
mod verdict;

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitCode};

use super::snapshot::Snapshot;
use super::{console, library};
use crate::config::variable;
use crate::trace::write::temporary_folders;

const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: settings::Flags,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let (config, variables) = match arguments.settings.resolve(|name| env::var_os(name)) {
        Ok(settings) => settings,
        Err(complaint) => return console::refuse(complaint),
    };
    let library = match library::path() {
        Ok(path) => path,
        Err(error) => {
            console::warn(error);
            return CANNOT_START.into();
        }
    };
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]).envs(variables);
    command.env(
        "LD_PRELOAD",
        preload::list(&library, &env::var_os("LD_PRELOAD").unwrap_or_default()),
    );
    command.env(
        "ASAN_OPTIONS",
        preload::asan_options(&env::var_os("ASAN_OPTIONS").unwrap_or_default()),
    );

    let receipts = private_folder();
    match &receipts {
        Some(folder) => command.env(variable::RECEIPTS, folder.path()),
        None => command.env_remove(variable::RECEIPTS),
    };
    let out = config.out.unwrap_or(".".into());
    let before = Snapshot::of(&out);

    let status = match child::run(command) {
        Ok(status) => status,
        Err(error) => {
            console::warn(format!(
                "cannot run {}: {error}",
                arguments.command[0].display()
            ));
            return if error.kind() == ErrorKind::NotFound {
                NOT_FOUND
            } else {
                CANNOT_START
            }
            .into();
        }
    };
    if !config.quiet {
        let after = Snapshot::of(&out);
        let folder = receipts.as_ref().map(tempfile::TempDir::path);
        console::tell(&verdict::of_run(
            folder,
            after.changed_since(&before),
            !status.success(),
            console::stderr_takes_colour(),
        ));
    }
    // Dying by a signal runs no destructors.
    drop(receipts);
    child::end_like(status)
}

fn private_folder() -> Option<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;

    let mut builder = tempfile::Builder::new();
    builder
        .prefix("cudatrace-run-")
        .permissions(PermissionsExt::from_mode(0o700));
    temporary_folders()
        .iter()
        .find_map(|folder| builder.tempdir_in(folder).ok())
}
