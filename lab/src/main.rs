//! The `lagvisor` command.

fn main() -> std::process::ExitCode {
    lagvisor::main()
}
