//! What opens over a pane: the keys, the command, the warnings, and lists to choose from.

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Clear, Widget};

use super::Explorer;
use super::position::{Pane, Selection};
use super::theme::{CURSOR, FAINT, PLAIN, STRONG};
use crate::render::text::{escape_controls, percent, quantity};
use crate::reports::choices::WeightChoice;

const KEYS: &str = "\
1 to 6, tab    table, tree, flame graph, callers, source, causes of waits
arrows, hjkl   move; in the tree, close and open      g G  first, last
enter          source, open, zoom or follow a call    ^u ^d, page up and down
esc, u         back                                   s    source of this
/  n N         search; next and previous match, or hot line of the source
r              callers or callees first               o    order the table
a              assembly                               i    this name in full

w              weight                                 t    threads
[ ]  { }       move the start, the end of the range   < >  slide the range
f              focus: only stacks through this        =    all of the time
x              hide this function                     X    drop its stacks
m              only my own code (--mine), or all      R    collapse recursion
W              who ended each wait                    C    critical path only
0              clear every filter

c              the command that prints this view      !    warnings
q              quit
Mouse: click to pick, again to act; drag on the timeline; right click is back.";

const PAUSE_KEY: &str = "p              pause or resume following\n";

/// What is open over the bottom of the pane.
pub enum Popup {
    Command,
    Text {
        title: &'static str,
        text: String,
        top: usize,
    },
    Menu(Menu),
}

/// A list of weights or threads to choose from. `top` is the first option in sight.
pub struct Menu {
    title: &'static str,
    options: Vec<MenuOption>,
    cursor: usize,
    top: usize,
}

struct MenuOption {
    text: String,
    /// The selection that choosing this option leads to.
    effect: Selection,
    /// The id of the option's thread, if it stands for one. Several threads can be marked and
    /// chosen together.
    thread: Option<String>,
    is_marked: bool,
}

/// `text` in lines of at most `width`, broken at spaces where it has them.
fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let mut rest: &[char] = &paragraph.chars().collect::<Vec<_>>();
        while rest.len() > width {
            let end = rest[..width]
                .iter()
                .rposition(|&letter| letter == ' ')
                .map_or(width, |space| space + 1);
            lines.push(rest[..end].iter().collect());
            rest = &rest[end..];
        }
        lines.push(rest.iter().collect());
    }
    lines
}

/// Breaks a command into lines that a shell reads as one, each ending in a backslash. A line that
/// ends inside quotes closes them first, and the next one opens them again.
fn continued(command: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_quoted = false;
    let mut is_escaped = false;
    let mut pieces = wrapped(command, width - 3).into_iter().peekable();
    while let Some(mut piece) = pieces.next() {
        let opening = if is_quoted { "'" } else { "" };
        for letter in piece.chars() {
            is_quoted ^= letter == '\'' && !is_escaped;
            is_escaped = letter == '\\' && !is_quoted && !is_escaped;
        }
        if is_escaped && let Some(next) = pieces.peek_mut() {
            next.insert(0, piece.pop().unwrap_or_default());
            is_escaped = false;
        }
        let closing = pieces
            .peek()
            .map_or("", |_| if is_quoted { "'\\" } else { "\\" });
        lines.push(format!("{opening}{piece}{closing}"));
    }
    lines
}

impl Explorer {
    pub(super) fn show_text(&mut self, title: &'static str, text: String) {
        self.popup = Some(Popup::Text {
            title,
            text,
            top: 0,
        });
    }

    pub(super) fn show_keys(&mut self) {
        let pause = self.following.as_ref().map_or("", |_| PAUSE_KEY);
        self.show_text("Keys", format!("{pause}{KEYS}"));
    }

    pub(super) fn show_warnings(&mut self) {
        let line = |warning: &&crate::diagnostics::Warning| {
            format!(
                "{}: {}",
                if warning.is_note() { "note" } else { "warning" },
                escape_controls(warning.message())
            )
        };
        let mut lines = Vec::from_iter(self.reload_failure());
        lines.extend(self.warnings().iter().map(line));
        self.show_text(
            "Warnings",
            if lines.is_empty() {
                "There are none.".to_owned()
            } else {
                lines.join("\n\n")
            },
        );
    }

    pub(super) fn show_weights(&mut self) {
        let selection = &self.position.selection;
        let option = |choice: &WeightChoice| {
            let mut effect = selection.clone();
            effect.choice = Some(choice.clone());
            effect.set_wakers(selection.shows_wakers() && choice.weight.counts_waits());
            MenuOption {
                text: choice.label(self.data.profile.tells_leaks()),
                effect,
                thread: None,
                is_marked: false,
            }
        };
        let options: Vec<_> = self.evaluator.choices.iter().map(option).collect();
        let is_current = |option: &MenuOption| match &selection.choice {
            Some(_) => option.effect == *selection,
            None => option
                .effect
                .choice
                .as_ref()
                .is_some_and(|choice| choice.weight == *self.data.profile.weight()),
        };
        match options.len() {
            0 => self.show_message("This recording has nothing to count"),
            _ => {
                let cursor = options.iter().position(is_current).unwrap_or(0);
                self.popup = Some(Popup::Menu(Menu {
                    title: "Weight",
                    options,
                    cursor,
                    top: 0,
                }));
            }
        }
    }

    pub(super) fn show_threads(&mut self) {
        let selection = &self.position.selection;
        let threads = match self.evaluator.threads(selection) {
            Ok(threads) if threads.is_empty() && selection.threads().is_empty() => {
                return self.show_message("These weights belong to no threads");
            }
            Ok(threads) => threads,
            Err(error) => return self.show_message(error.message_with_hint()),
        };
        let all: u64 = threads.iter().map(|thread| thread.weight).sum();
        let option = |weight: u64, name: &str, thread: Option<String>| MenuOption {
            text: format!(
                "{:>11} {:>6.2}%  {name}",
                quantity(weight, self.data.profile.unit()),
                percent(weight, all)
            ),
            effect: selection
                .clone()
                .with_threads(Vec::from_iter(thread.clone())),
            thread,
            is_marked: false,
        };
        let each = threads.iter().map(|one| {
            option(
                one.weight,
                &format!("{} ({})", one.name, one.id),
                Some(one.id.clone()),
            )
        });
        let options: Vec<_> = std::iter::once(option(all, "all threads", None))
            .chain(each)
            .collect();
        let cursor = options
            .iter()
            .position(|option| option.effect == *selection)
            .unwrap_or(0);
        self.popup = Some(Popup::Menu(Menu {
            title: "Threads (space marks several)",
            options,
            cursor,
            top: 0,
        }));
    }

    /// Handles a key while a popup is open. A key that the popup has no use for closes it.
    pub(super) fn press_in_popup(&mut self, key: KeyCode) {
        let page = usize::from(self.areas.options.height.max(1)) as isize;
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => Some(-1),
            KeyCode::Down | KeyCode::Char('j') => Some(1),
            KeyCode::PageUp => Some(-page),
            KeyCode::PageDown => Some(page),
            KeyCode::Home | KeyCode::Char('g') => Some(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => Some(isize::MAX),
            _ => None,
        };
        match (&mut self.popup, step, key) {
            (Some(Popup::Text { top, .. }), Some(step), _) => {
                *top = top.saturating_add_signed(step)
            }
            (Some(Popup::Menu(menu)), Some(step), _) => {
                menu.cursor = menu
                    .cursor
                    .saturating_add_signed(step)
                    .min(menu.options.len() - 1);
            }
            (Some(Popup::Menu(menu)), _, KeyCode::Char(' ')) => {
                let option = &mut menu.options[menu.cursor];
                option.is_marked ^= option.thread.is_some();
            }
            (Some(Popup::Menu(_)), _, KeyCode::Enter) => self.choose(None),
            _ => self.popup = None,
        }
    }

    /// Takes the marked options of the open menu, or else the one on this row of it, or the one
    /// under its cursor.
    pub(super) fn choose(&mut self, row: Option<usize>) {
        let Some(Popup::Menu(menu)) = self.popup.take() else {
            return;
        };
        let Some(option) = menu
            .options
            .get(row.map_or(menu.cursor, |row| menu.top + row))
        else {
            return;
        };
        let marked = menu.options.iter().filter(|option| option.is_marked);
        let marked: Vec<_> = marked.filter_map(|option| option.thread.clone()).collect();
        let mut selection = option.effect.clone();
        if !marked.is_empty() {
            selection = selection.with_threads(marked);
        }
        self.navigate(|position| {
            let new_choice = selection
                .choice
                .as_ref()
                .filter(|_| selection.choice != position.selection.choice);
            if let (Some(choice), Pane::Table | Pane::Causes) = (new_choice, position.pane) {
                position.pane = Pane::first_for(&choice.weight);
            }
            position.selection = selection;
        });
    }

    pub(super) fn draw_popup(&mut self, buffer: &mut Buffer) {
        let screen = buffer.area;
        let width = usize::from(screen.width);
        let most = usize::from(screen.height - 2);
        let commands = if matches!(self.popup, Some(Popup::Command)) {
            self.commands()
        } else {
            Vec::new()
        };
        let (title, lines): (_, Vec<Line<'_>>) = match &mut self.popup {
            None => return,
            Some(Popup::Command) => {
                let lines = commands
                    .iter()
                    .flat_map(|command| continued(&escape_controls(command), width));
                (
                    "Command (q quits and prints it)",
                    lines
                        .map(|line| Line::styled(line, STRONG))
                        .take(most)
                        .collect(),
                )
            }
            Some(Popup::Text { title, text, top }) => {
                let lines = wrapped(text, width);
                *top = (*top).min(lines.len().saturating_sub(most));
                (
                    *title,
                    lines
                        .into_iter()
                        .skip(*top)
                        .take(most)
                        .map(Line::raw)
                        .collect(),
                )
            }
            Some(Popup::Menu(menu)) => {
                menu.top = menu
                    .top
                    .min(menu.cursor)
                    .max((menu.cursor + 1).saturating_sub(most));
                let line = |(index, option): (usize, &MenuOption)| {
                    let text = format!(
                        "{} {}",
                        if option.is_marked { '*' } else { ' ' },
                        escape_controls(&option.text)
                    );
                    Line::styled(
                        format!("{text:width$}"),
                        if index == menu.cursor { CURSOR } else { PLAIN },
                    )
                };
                (
                    menu.title,
                    menu.options
                        .iter()
                        .enumerate()
                        .skip(menu.top)
                        .take(most)
                        .map(line)
                        .collect(),
                )
            }
        };
        // The popup has no side borders, so that text can be copied from it cleanly.
        let height = lines.len() as u16 + 2;
        let area = Rect {
            y: screen.bottom() - height,
            height,
            ..screen
        };
        let block = Block::new()
            .borders(Borders::TOP | Borders::BOTTOM)
            .border_style(FAINT);
        let block = block.title(Line::styled(
            format!(" {title} "),
            self.theme.accent().bold().not_dim(),
        ));
        self.areas.options = block.inner(area);
        Clear.render(area, buffer);
        block.title_bottom(" esc closes ").render(area, buffer);
        for (y, line) in (area.y + 1..).zip(&lines) {
            buffer.set_line(area.x, y, line, area.width);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::continued;

    /// The words that a POSIX shell makes of `text`, as far as quotes and backslashes go.
    fn shell_words(text: &str) -> Vec<String> {
        let mut words = vec![String::new()];
        let mut is_quoted = false;
        let mut letters = text.chars();
        while let Some(letter) = letters.next() {
            let word = words.last_mut().unwrap();
            match letter {
                '\'' => is_quoted = !is_quoted,
                '\\' if !is_quoted => word.extend(letters.next().filter(|&next| next != '\n')),
                ' ' | '\n' if !is_quoted => words.push(String::new()),
                _ => word.push(letter),
            }
        }
        words
    }

    #[test]
    fn a_command_means_the_same_however_it_is_broken_into_lines() {
        let words = [
            "trace",
            "--hide",
            r"/^operator\(\) <'a, 'b>$/",
            "it's_one_long_word_with'",
        ];
        let command = words.map(crate::ui::flags::quoted).join(" ");
        for width in 8..60 {
            let lines = continued(&command, width);
            assert_eq!(shell_words(&lines.join("\n")), words, "{lines:#?}");
        }
    }
}
