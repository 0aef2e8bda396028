//! The `cudatrace` command.

mod doctor;
mod inspect;
mod library;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Finds the CUDA kernel that failed, the line that launched it, and why.
#[derive(Parser)]
#[command(name = "cudatrace", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the path of libcudatrace.so, for LD_PRELOAD
    Lib,
    /// Show which GPUs a library, wheel, fatbin, cubin, PTX file or folder has code for
    Inspect(inspect::Arguments),
    /// Check the driver, devices, mask and installed packages before a run
    Doctor(doctor::Arguments),
    #[command(name = doctor::probe::SUBCOMMAND, hide = true)]
    ProbeDriver,
}

pub fn main() -> ExitCode {
    match Arguments::parse().command {
        Command::Lib => library::print_path(),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::ProbeDriver => doctor::probe::answer(),
    }
}
