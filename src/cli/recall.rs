//! The command line that was typed, in one spelling, for the views that offer commands of their own.

use std::ffi::OsString;

use clap::parser::ValueSource;

use crate::input::Origin;
use crate::model::base_name;
use crate::profile::query::Query;
use crate::ui::command_line::CommandLine;
use crate::ui::html::About;

/// The inputs of `query`, and the flags among `arguments` that belong to the command itself.
pub fn recall(arguments: &[OsString], query: &Query) -> CommandLine {
    let mut line = CommandLine::default();
    let name = |origin: &Origin| match origin {
        Origin::Stdin => "-".to_owned(),
        other => other.name(),
    };
    line.files = query.inputs.origins.iter().map(name).collect();
    let Ok(matches) = super::definition().try_get_matches_from(arguments) else {
        return line;
    };
    let Some((command, matches)) = matches.subcommand() else {
        return line;
    };
    for flag in super::flags_of(command) {
        let id = flag.get_id().as_str();
        let Some(name) = flag
            .get_long()
            .filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))
        else {
            continue;
        };
        if flag.get_action().takes_values() {
            matches
                .get_raw(id)
                .into_iter()
                .flatten()
                .for_each(|value| line.add(name, value.to_string_lossy()));
        } else {
            line.switch(name, true);
        }
    }
    line
}

/// `line` without the flags that `command` does not have.
pub fn fit_for(command: &str, mut line: CommandLine) -> CommandLine {
    let flags = super::flags_of(command);
    line.flags.retain(|typed| {
        flags
            .iter()
            .any(|flag| flag.get_long() == Some(&typed.name))
    });
    line
}

/// What a page needs to offer the command for its current view, from the `arguments` that made it.
pub fn about_page(arguments: &[OsString], title: Option<String>, query: &Query) -> About {
    const MOST_NAMED: usize = 3;
    let mut typed = recall(arguments, query);
    typed.remove(&[
        "output",
        "format",
        "title",
        "tree",
        "caller-oriented",
        "sources",
    ]);
    let names: Vec<_> = typed
        .files
        .iter()
        .take(MOST_NAMED)
        .map(|file| base_name(file))
        .collect();
    let more = if typed.files.len() > MOST_NAMED {
        " and more"
    } else {
        ""
    };
    About {
        title: title.unwrap_or_else(|| names.join(", ") + more),
        for_summary: fit_for("summary", typed.clone()),
        typed,
        has_sources: false,
    }
}
