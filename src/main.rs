//! The `trace` command.

fn main() -> std::process::ExitCode {
    trace::run_command_line(std::env::args_os())
}
