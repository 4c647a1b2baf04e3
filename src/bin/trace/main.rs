//! The `trace` command.

#[cfg(target_os = "linux")]
mod huge_pages;
#[cfg(target_os = "linux")]
mod memory_limit;

/// Large tables are read at random, which is faster on huge pages.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: huge_pages::HugePages = huge_pages::HugePages;

fn main() -> std::process::ExitCode {
    // The message for running out of memory names the command, and cannot allocate by then.
    #[cfg(target_os = "linux")]
    memory_limit::remember_command();
    trace::run_command_line(std::env::args_os())
}
