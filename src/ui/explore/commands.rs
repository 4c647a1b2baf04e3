//! Writes the commands that print what the current pane shows.

use std::path::Path;

use super::Explorer;
use super::position::{Pane, Selection};
use crate::reports::choices::WeightChoice;
use crate::ui::flags::{CommandLine, quoted};

impl Explorer {
    /// The commands for the current pane. There are two for the pane of callers and callees.
    pub(super) fn commands(&self) -> Vec<String> {
        let position = &self.position;
        let mut selection = position.selection.clone();
        // The causes are always those of the weight on the screen, even if none was chosen.
        if position.pane == Pane::Causes {
            selection.choice.get_or_insert_with(|| WeightChoice {
                weight: self.data.profile.weight().clone(),
                event: None,
            });
        }
        let mut line = self.command_line(selection);
        let label = position.function.map_or("", |row| self.data.label(row));
        match position.pane {
            Pane::Causes => {
                line.add("by", "cause");
                vec![shell_command("top", &line)]
            }
            Pane::Tree => {
                line.switch("caller-oriented", !position.is_reversed);
                vec![shell_command("prof", &line)]
            }
            Pane::Flame => {
                line.switch("reverse", position.is_reversed);
                vec![shell_command("flame -o flame.svg", &line)]
            }
            Pane::Callers if !label.is_empty() => {
                let mut of_callees = line.clone();
                line.add("callers", label);
                of_callees.add("under", label);
                vec![
                    shell_command("top", &line),
                    shell_command("top", &of_callees),
                ]
            }
            Pane::Source if !label.is_empty() => {
                line.flags.splice(..0, self.source_flags.flags.clone());
                line.switch("asm", position.shows_instructions);
                vec![shell_command(
                    &format!("annotate {}", function_argument(label)),
                    &line,
                )]
            }
            _ => {
                if position.sorts_by_total {
                    line.add("sort", "total");
                }
                vec![shell_command("top", &line)]
            }
        }
    }

    /// The files and flags that give `selection`. The flags that keys change come last, where they
    /// are easy to find.
    fn command_line(&self, mut selection: Selection) -> CommandLine {
        let filters = selection.take_filters();
        let mut line = match &selection.choice {
            Some(choice) => self
                .invocation
                .command_line_with_choice(&selection.view, choice),
            None => self.invocation.command_line(&selection.view),
        };
        line.append(&self.invocation.view_flags(&filters));
        line
    }
}

fn shell_command(command: &str, line: &CommandLine) -> String {
    format!("trace {command} {}", line.words().join(" "))
}

/// The argument that names a function to `annotate`. It is a bare word, unless that could be taken
/// for a file or a flag.
fn function_argument(label: &str) -> String {
    let is_plain_word = label
        .chars()
        .all(|letter| letter.is_alphanumeric() || "_:".contains(letter));
    if is_plain_word && !Path::new(label).exists() {
        quoted(label)
    } else {
        format!("--function={}", quoted(label))
    }
}
