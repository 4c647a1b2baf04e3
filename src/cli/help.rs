//! The first page of help, which groups the commands by the question that they answer.

use clap::Subcommand;

use super::commands::OsvCommand;

/// The headings of the page, each with the commands that are listed under it.
const QUESTIONS: [(&str, &[&str]); 5] = [
    ("Start here", &["record", "overview", "explore"]),
    (
        "Where does the time go?",
        &["top", "annotate", "flame", "prof", "report"],
    ),
    (
        "Why does it wait?",
        &["locks", "critical-path", "processes"],
    ),
    ("Who holds the memory?", &["memory", "snapshot"]),
    ("What changed?", &["diff", "compare"]),
];

const EXAMPLES: &str = "  trace record -- ./my-program            Sample a program into perf.data
  trace perf.data                         See what matters in it, on one screen
  trace annotate                          See its hottest lines
  trace flame -o cpu.svg                  Draw a flame graph
  trace record --off-cpu -- ./my-server   Record waits too, for locks and critical-path
  trace memory --leaks heaptrack.zst      Find who leaks";

/// Replaces the help of `command` with the page that groups its subcommands by question.
pub fn by_question(command: clap::Command) -> clap::Command {
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let section = |title: &str, commands: Vec<&clap::Command>| {
        let line = |one: &clap::Command| {
            format!(
                "  {literal}{:<16}{literal:#} {}\n",
                one.get_name(),
                one.get_about().unwrap_or_default()
            )
        };
        format!(
            "{heading}{title}{heading:#}\n{}\n",
            commands.into_iter().map(line).collect::<String>()
        )
    };
    let mut page = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{heading}Examples{heading:#}\n{EXAMPLES}\n\n"
    );
    for (question, names) in QUESTIONS {
        page += &section(
            question,
            names
                .iter()
                .filter_map(|name| command.find_subcommand(name))
                .collect(),
        );
    }
    let is_listed = |one: &&clap::Command| {
        QUESTIONS
            .iter()
            .any(|(_, names)| names.contains(&one.get_name()))
    };
    let rest = command.get_subcommands().filter(|one| !is_listed(one));
    let (from_osv, others) = rest.partition(|one| OsvCommand::has_subcommand(one.get_name()));
    page += &section("Checking, sharing and setting up", others);
    page += &section(
        "Commands from OSv's trace.py, most of which take any input",
        from_osv,
    );
    page += &format!(
        "{heading}Options{heading:#}\n{{options}}\n\n`trace COMMAND --help` gives each command's \
         flags."
    );
    command.help_template(page)
}
