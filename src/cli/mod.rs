//! The command line: flags to a query, a report to its destination, and an exit status. Only this layer prints.

mod commands;
mod console;
mod guard;
mod names;
mod options;
mod output;
mod recall;
mod replacement;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use commands::Command;
use console::Console;

#[derive(clap::Parser)]
#[command(name = "trace", version, args_override_self = true, max_term_width = 120)]
#[command(about = "Where the time went, why it waited, and who holds the memory, from any recording")]
#[command(after_help = "Examples:
  trace record -- ./my-program         Sample a program into perf.data
  trace flame perf.data -o cpu.svg     Draw a flame graph
  trace prof --caller-oriented         Show the call tree of ./tracefile or ./perf.data
  trace memory --leaks heaptrack.zst   Find who leaks
  trace report perf.data -o page.html  Explore in a browser

`trace COMMAND --help` gives each command's flags.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: console::Settings,
}

/// The command's definition, with the commands from OSv's `trace.py` listed under a heading of their own.
fn definition() -> clap::Command {
    let command = Cli::command();
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let line = |sub: &clap::Command| {
        format!("  {literal}{:<16}{literal:#} {}\n", sub.get_name(), sub.get_about().unwrap_or_default())
    };
    let list = |from_osv: bool| -> String {
        let is_from_osv =
            |sub: &&clap::Command| <commands::FromOsv as clap::Subcommand>::has_subcommand(sub.get_name());
        command.get_subcommands().filter(|sub| is_from_osv(sub) == from_osv).map(line).collect()
    };
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{heading}Commands:{heading:#}\n{}{{after-help}}\n\n\
         {heading}Commands from OSv's trace.py, most of which take any input:{heading:#}\n{}\n{heading}Options:{heading:#}\n{{options}}",
        list(false).trim_end(),
        list(true)
    );
    command.help_template(template)
}

/// Runs the `trace` command with `arguments`, the first of which is the program's name, and returns its exit status.
///
/// It prints to standard output and standard error, and may install signal handlers.
pub fn run_command_line(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let parsed = definition().try_get_matches_from(&arguments).and_then(|matches| Cli::from_arg_matches(&matches));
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
