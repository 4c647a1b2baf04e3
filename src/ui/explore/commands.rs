//! The commands that print the figures of the pane on the screen.

use std::path::Path;

use super::Explorer;
use super::position::Pane;
use crate::reports::choices::WeightChoice;
use crate::ui::command_line::{CommandLine, quoted};

impl Explorer<'_> {
    pub(super) fn commands(&self) -> Vec<String> {
        let position = &self.position;
        let mut line = self.typed.clone();
        position.selection.spell(&mut line);
        if position.pane != Pane::Source {
            line.remove(&["source", "source-map"]);
        }
        let label = position.function.map_or("", |row| self.figures.label(row));
        match position.pane {
            Pane::Causes => {
                line.set_choice(&WeightChoice {
                    weight: self.figures.profile.weight().clone(),
                    event: None,
                });
                line.add("by", "cause");
                vec![spelt("top", &line)]
            }
            Pane::Tree => {
                line.switch("caller-oriented", !position.is_reversed);
                vec![spelt("prof", &line)]
            }
            Pane::Flame => {
                line.switch("reverse", position.is_reversed);
                vec![spelt("flame -o flame.svg", &line)]
            }
            Pane::Callers if !label.is_empty() => {
                let mut of_callees = line.clone();
                line.add("callers", label);
                of_callees.add("under", label);
                vec![spelt("top", &line), spelt("top", &of_callees)]
            }
            Pane::Source if !label.is_empty() => {
                line.switch("asm", position.shows_instructions);
                vec![spelt(
                    &format!("annotate {}", function_argument(label)),
                    &line,
                )]
            }
            _ => {
                if position.sorts_by_total {
                    line.add("sort", "total");
                }
                vec![spelt("top", &line)]
            }
        }
    }
}

fn spelt(command: &str, line: &CommandLine) -> String {
    format!("trace {command} {}", line.words().join(" "))
}

/// A bare word, unless `annotate` could take that for a file or a flag.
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
