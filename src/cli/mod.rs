//! The `cudatrace` command.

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
}

pub fn main() -> ExitCode {
    match Arguments::parse().command {
        Command::Lib => library::print_path(),
    }
}
