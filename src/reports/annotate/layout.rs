//! Lays out an annotation as rows, which the command prints and the explorer scrolls through.

use super::lines::{LineWeight, SelfAndTotal};
use super::{AnnotatedInstruction, Annotation, Excerpt, SourceLine};
use crate::diagnostics::counted;
use crate::model::{Map, base_name};
use crate::profile::EntryId;

/// A listing of up to this many lines is shown whole.
const MAX_SHORT_LINES: usize = 40;
/// In a long listing, a line is hot if it has at least 1/200 of the function's total weight.
const HOT_SHARE_DIVISOR: u64 = 200;
const MAX_CALLEES: usize = 4;

/// What a row of an annotated listing shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AnnotationRowKind {
    /// The name of a file, or of the function that an inlined copy is in.
    Heading,
    Source,
    /// A function that the line above calls, or that was inlined there.
    Callee(EntryId),
    /// The function and line that the instructions below were inlined from.
    Inlined,
    Instruction,
    /// A placeholder for lines or instructions that were left out.
    Gap,
}

/// One row of an annotated listing, with its self weight (`own`) and total weight.
#[derive(Debug, Clone)]
pub struct AnnotationRow {
    pub kind: AnnotationRowKind,
    pub own: u64,
    pub total: u64,
    /// A line number or a hexadecimal address. It is empty in other rows.
    pub position: String,
    /// The raw text from the input or the source file. It must be escaped before it is printed.
    pub text: String,
}

impl AnnotationRow {
    /// A row with only text.
    fn text_only(kind: AnnotationRowKind, text: String) -> Self {
        Self {
            kind,
            own: 0,
            total: 0,
            position: String::new(),
            text,
        }
    }
}

/// How much of a long function to show.
#[derive(Debug, Clone, Copy)]
pub enum Brevity {
    Whole,
    /// Only the hot lines or instructions, with this many others on either side.
    Hot {
        context: usize,
    },
}

impl Annotation {
    /// The rows of the listing: the disassembly if the annotation has one, and otherwise the
    /// source.
    pub fn rows(&self, brevity: Brevity) -> Vec<AnnotationRow> {
        if self.instructions.is_empty() {
            self.source_rows(brevity)
        } else {
            self.instruction_rows(brevity)
        }
    }

    fn source_rows(&self, brevity: Brevity) -> Vec<AnnotationRow> {
        let is_long = self
            .files
            .iter()
            .map(|excerpt| excerpt.lines.len())
            .sum::<usize>()
            > MAX_SHORT_LINES;
        let hottest = self.hottest_line();
        let mut rows = Vec::new();
        for excerpt in &self.files {
            // The hottest line is shown even if the function's callees dwarf it.
            let rank = |line: &SourceLine| match hottest {
                Some(hottest) if std::ptr::eq(hottest, &line.weight) => line
                    .weight
                    .weights
                    .total
                    .max(self.function.weights.total / HOT_SHARE_DIVISOR),
                _ => line.weight.weights.total,
            };
            let totals: Vec<u64> = excerpt.lines.iter().map(rank).collect();
            let is_shown = self.shown(&totals, if is_long { brevity } else { Brevity::Whole });
            rows.extend(excerpt.heading());
            for run in runs(&excerpt.lines, &is_shown) {
                if !run.is_shown {
                    rows.push(gap(
                        run.items.iter().map(|line| line.weight.weights),
                        "line",
                    ));
                    continue;
                }
                for (index, adjacent) in run.items.chunk_by(is_followed_by).enumerate() {
                    if index > 0 {
                        rows.push(AnnotationRow::text_only(
                            AnnotationRowKind::Gap,
                            "...".to_owned(),
                        ));
                    }
                    for line in adjacent {
                        self.add_line(line, &mut rows);
                    }
                }
            }
        }
        rows
    }

    fn is_hot(&self, weight: u64) -> bool {
        weight > 0 && weight >= self.function.weights.total / HOT_SHARE_DIVISOR
    }

    /// Whether to show each line or instruction, given the total weight of each.
    fn shown(&self, totals: &[u64], brevity: Brevity) -> Vec<bool> {
        let Brevity::Hot { context } = brevity else {
            return vec![true; totals.len()];
        };
        let heaviest = totals.iter().copied().max().unwrap_or(0);
        let mut is_shown = vec![false; totals.len()];
        for (index, &total) in totals.iter().enumerate() {
            if self.is_hot(total) || (total > 0 && total == heaviest) {
                let end = index.saturating_add(context).min(totals.len() - 1);
                is_shown[index.saturating_sub(context)..=end].fill(true);
            }
        }
        // Hiding a single row saves nothing, since the gap takes a row itself.
        for index in 1..totals.len().saturating_sub(1) {
            is_shown[index] |= is_shown[index - 1] && is_shown[index + 1];
        }
        is_shown
    }

    fn add_line(&self, line: &SourceLine, rows: &mut Vec<AnnotationRow>) {
        let LineWeight {
            number,
            weights,
            callees,
            ..
        } = &line.weight;
        let (position, text) = match number {
            0 => (String::new(), "(no line is known)".to_owned()),
            _ => (number.to_string(), line.text.clone().unwrap_or_default()),
        };
        let indent = text[..text.len() - text.trim_start().len()].to_owned();
        rows.push(AnnotationRow {
            kind: AnnotationRowKind::Source,
            own: weights.own,
            total: weights.total,
            position,
            text,
        });
        for callee in callees
            .iter()
            .filter(|callee| self.is_hot(callee.total))
            .take(MAX_CALLEES)
        {
            let verb = if callee.is_inlined {
                "inlines"
            } else {
                "calls"
            };
            let text = format!("{indent}└ {verb} {}", callee.label);
            rows.push(AnnotationRow {
                total: callee.total,
                ..AnnotationRow::text_only(AnnotationRowKind::Callee(callee.row), text)
            });
        }
    }

    /// The instructions in the order of their addresses, under the lines that they come from.
    fn instruction_rows(&self, brevity: Brevity) -> Vec<AnnotationRow> {
        let is_long = self.instructions.len() > MAX_SHORT_LINES;
        let totals: Vec<u64> = self
            .instructions
            .iter()
            .map(|instruction| instruction.total)
            .collect();
        let is_shown = self.shown(&totals, if is_long { brevity } else { Brevity::Whole });
        let lines = self
            .files
            .iter()
            .flat_map(|excerpt| &excerpt.lines)
            .map(|line| &line.weight);
        let mut interleaver = Interleaver {
            unshown: lines
                .map(|line| ((line.file.as_str(), line.number), line.weights))
                .collect(),
            main_file: self.files.first().map_or("", |excerpt| &excerpt.file),
            rows: Vec::from_iter(self.files.first().and_then(Excerpt::heading)),
            host: "",
        };
        for run in runs(&self.instructions, &is_shown) {
            if !run.is_shown {
                let weights = |one: &AnnotatedInstruction| SelfAndTotal {
                    own: one.own,
                    inlined: 0,
                    total: one.total,
                };
                interleaver
                    .rows
                    .push(gap(run.items.iter().map(weights), "instruction"));
                continue;
            }
            let mut previous = None;
            for instruction in run.items {
                interleaver.add(instruction, previous);
                previous = Some(instruction);
            }
        }
        interleaver.rows
    }
}

impl Excerpt {
    fn heading(&self) -> Option<AnnotationRow> {
        let text = self.found_at.as_ref().unwrap_or(&self.file);
        let has_lines = self.lines.iter().any(|line| line.weight.number > 0);
        has_lines.then(|| AnnotationRow::text_only(AnnotationRowKind::Heading, text.clone()))
    }
}

/// Consecutive lines or instructions that are all shown or all hidden.
struct VisibilityRun<'a, T> {
    items: &'a [T],
    is_shown: bool,
}

fn runs<'a, T>(items: &'a [T], is_shown: &[bool]) -> Vec<VisibilityRun<'a, T>> {
    let mut runs = Vec::new();
    let mut start = 0;
    for alike in is_shown.chunk_by(|a, b| a == b) {
        let end = start + alike.len();
        runs.push(VisibilityRun {
            items: &items[start..end],
            is_shown: alike[0],
        });
        start = end;
    }
    runs
}

/// Whether no text is missing between two lines.
fn is_followed_by(line: &SourceLine, next: &SourceLine) -> bool {
    line.text.is_none() || line.weight.number.checked_add(1) == Some(next.weight.number)
}

/// The row that stands for hidden lines or instructions. Only their self weights are summed, since
/// under recursion one stack counts in the totals of several.
fn gap(left_out: impl ExactSizeIterator<Item = SelfAndTotal> + Clone, noun: &str) -> AnnotationRow {
    let count = left_out.len() as u64;
    let with_weight = left_out.clone().filter(|weights| weights.total > 0).count();
    let cool = if with_weight > 0 {
        format!(", {with_weight} with little weight")
    } else {
        String::new()
    };
    let own = left_out.map(|weights| weights.own).sum();
    AnnotationRow {
        own,
        ..AnnotationRow::text_only(
            AnnotationRowKind::Gap,
            format!("... {}{cool}", counted(count, noun)),
        )
    }
}

/// Puts source lines and headings between the instructions that they belong to.
struct Interleaver<'a> {
    /// The weights of the lines not yet shown, by file and line. A line that comes up again shows
    /// its weights only the first time.
    unshown: Map<(&'a str, u32), SelfAndTotal>,
    main_file: &'a str,
    /// The function that the previous instruction was inlined into, or empty.
    host: &'a str,
    rows: Vec<AnnotationRow>,
}

impl<'a> Interleaver<'a> {
    fn add(
        &mut self,
        instruction: &'a AnnotatedInstruction,
        previous: Option<&AnnotatedInstruction>,
    ) {
        let AnnotatedInstruction {
            address,
            file,
            line,
            host,
            ..
        } = instruction;
        let is_new_copy = self.host != host;
        if is_new_copy {
            self.host = host;
            let text = if host.is_empty() {
                "not inlined".to_owned()
            } else {
                format!("inlined into {host}")
            };
            self.rows
                .push(AnnotationRow::text_only(AnnotationRowKind::Heading, text));
        }
        let on_same_line = previous
            .filter(|previous| !is_new_copy && previous.line == *line && previous.file == *file);
        if on_same_line.is_none() && *line > 0 {
            let SelfAndTotal { own, total, .. } = self
                .unshown
                .remove(&(file.as_str(), *line))
                .unwrap_or_default();
            let source = instruction.source.as_deref().unwrap_or_default().trim();
            let text = if file == self.main_file {
                source.to_owned()
            } else {
                format!("{}: {source}", base_name(file))
            };
            self.rows.push(AnnotationRow {
                kind: AnnotationRowKind::Source,
                own,
                total,
                position: line.to_string(),
                text,
            });
        }
        if on_same_line.and_then(|previous| previous.inlined.as_ref())
            != instruction.inlined.as_ref()
        {
            let text = instruction
                .inlined
                .as_ref()
                .map_or("└ its own code".to_owned(), |code| {
                    format!("└ inlines {code}")
                });
            self.rows
                .push(AnnotationRow::text_only(AnnotationRowKind::Inlined, text));
        }
        let arrival = if instruction.is_jumped_to { '>' } else { ' ' };
        let departure = instruction
            .jumps_to
            .map_or(' ', |target| if target <= *address { '↑' } else { '↓' });
        self.rows.push(AnnotationRow {
            kind: AnnotationRowKind::Instruction,
            own: instruction.own,
            total: instruction.total,
            position: format!("{address:x}"),
            text: format!(
                "  {arrival}{departure} {}",
                instruction.text.as_deref().unwrap_or_default()
            ),
        });
    }
}
