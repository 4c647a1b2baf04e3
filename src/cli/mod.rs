//! The `trace` command: it turns flags into a query, sends the report to its destination, and picks
//! the exit status. Only this layer prints.

mod commands;
mod console;
mod group_by;
mod guard;
mod help;
mod options;
mod output;
#[cfg(feature = "parquet")]
mod parquet_folder;
mod privacy;
mod replacement;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Subcommand};
use commands::Command;
use console::Console;

#[derive(clap::Parser)]
#[command(
    name = "trace",
    version,
    args_override_self = true,
    max_term_width = 120
)]
#[command(
    about = "Where the time went, why it waited, and who holds the memory, from any recording"
)]
#[command(override_usage = "trace FILE...\n       trace COMMAND [OPTIONS] [FILE]...")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: console::GlobalFlags,
}

/// The clap definition of the whole command, from which help, completions and man pages come.
fn definition() -> clap::Command {
    help::by_question(Cli::command())
}

/// The flags that one subcommand takes. A subcommand's flags are built only when they are needed,
/// since building those of all takes as long as a small report.
fn flags_of(command: &str) -> Vec<clap::Arg> {
    let Some(mut command) = definition().find_subcommand(command).cloned() else {
        return Vec::new();
    };
    command = command.disable_help_flag(true);
    command.build();
    command.get_arguments().cloned().collect()
}

/// Makes `trace FILE` into `trace overview FILE`. A word that is neither a command nor like a file
/// is left to be reported as a mistyped command.
fn with_default_command(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let words = arguments.get(1..).unwrap_or_default();
    let is_command =
        |word: &OsString| word == "help" || word.to_str().is_some_and(Command::has_subcommand);
    let is_file = |word: &OsString| {
        word == "-" || Path::new(word).exists() || word.to_string_lossy().contains(['.', '/'])
    };
    let is_flag = |word: &&OsString| word.len() > 1 && word.to_string_lossy().starts_with('-');
    let names_file = match words.first() {
        Some(first) if !is_flag(&first) => !is_command(first) && is_file(first),
        _ => {
            !words.iter().any(is_command) && words.iter().filter(|word| !is_flag(word)).any(is_file)
        }
    };
    if names_file {
        arguments.insert(1, "overview".into());
    }
    arguments
}

/// Runs the `trace` command with `arguments`, the first of which is the program's name, and returns
/// its exit status.
///
/// It prints to standard output and standard error, and may install signal handlers.
pub fn run_command_line(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let arguments = with_default_command(arguments.into_iter().map(Into::into).collect());
    let parsed = definition()
        .try_get_matches_from(&arguments)
        .and_then(|matches| Cli::from_arg_matches(&matches));
    match parsed {
        Ok(Cli { command, console }) => {
            let mut console = Console::new(console, arguments);
            let outcome = command.run(&mut console);
            console.finish(outcome)
        }
        Err(error) => {
            // There is nowhere left to report a failure to print.
            error.print().ok();
            ExitCode::from(error.exit_code() as u8)
        }
    }
}
