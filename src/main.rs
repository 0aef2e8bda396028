fn main() -> std::process::ExitCode {
    cudatrace::cli::main()
}
