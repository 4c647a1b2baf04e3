//! Draws the panes that are lists. Only the rows in sight are formatted.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Explorer;
use super::position::Pane;
use super::rows::{PaneRow, TreeRow};
use super::theme::{CURSOR, FAINT, PLAIN, STRONG};
use super::view_data::RowWeights;
use crate::render::abbreviations::elided;
use crate::render::annotate::{self, printable};
use crate::render::text::{escape_controls, percent, quantity};
use crate::reports::annotate::{AnnotationRow, AnnotationRowKind};

/// The width of `1023.99 KiB`, less the rare fourth digit.
const AMOUNT_WIDTH: usize = 10;
/// Labels are cut to a multiple of this, so that few widths need their own abbreviations.
const WIDTH_STEP: usize = 8;
/// How many rows stay in sight beyond the cursor.
const MARGIN: usize = 2;

/// The column widths, and what else all the rows in sight share.
struct ListLayout {
    width: usize,
    /// The width of a column of weights.
    amount: usize,
    /// The width of the column of line numbers and addresses.
    place: usize,
    /// The weight that is 100%.
    whole: u64,
    /// How many levels of a tree are scrolled out of sight.
    hidden_levels: usize,
    /// Whether each function matches the search, indexed by `EntryId`.
    matches: Vec<bool>,
}

impl Explorer {
    pub(super) fn draw_list(&mut self, area: Rect, buffer: &mut Buffer) {
        let height = usize::from(area.height - 1);
        self.scroll(height);
        let columns = self.columns(usize::from(area.width));
        buffer.set_stringn(area.x, area.y, self.header(&columns), columns.width, FAINT);
        for (y, index) in (area.y + 1..area.bottom()).zip(self.position.top..self.pane_rows.len()) {
            let mut line = self.line(&self.pane_rows[index], &columns);
            if self.position.cursor == Some(index) {
                line.spans.iter_mut().for_each(|span| span.style = CURSOR);
                buffer.set_style(
                    Rect {
                        y,
                        height: 1,
                        ..area
                    },
                    CURSOR,
                );
            }
            buffer.set_line(area.x, y, &line, area.width);
        }
    }

    /// Scrolls so that the cursor is in sight. After a jump, it is put in the middle.
    fn scroll(&mut self, height: usize) {
        let cursor = self.position.cursor.unwrap_or(0);
        let top = self.position.top;
        let margin = MARGIN.min(height.saturating_sub(1) / 2);
        let top = match cursor + 1 < top || cursor > top + height {
            true => cursor.saturating_sub(height / 2),
            false => top
                .min(cursor.saturating_sub(margin))
                .max((cursor + margin + 1).saturating_sub(height)),
        };
        self.position.top = top.min(self.pane_rows.len().saturating_sub(height));
    }

    fn columns(&self, width: usize) -> ListLayout {
        let listing = self.listing();
        let indent = if let Some(PaneRow::Node(row)) = self.item() {
            row.indent
        } else {
            0
        };
        let places = listing
            .into_iter()
            .flat_map(|listing| &listing.rows)
            .map(|row| row.position.len());
        ListLayout {
            width,
            amount: amount_width(&quantity(self.data.total, self.data.profile.unit())),
            place: places.max().unwrap_or(0).max("line".len()),
            whole: listing.map_or(self.data.total, |listing| {
                listing.annotation.function.weights.total
            }),
            hidden_levels: indent.saturating_sub(width / 10).next_multiple_of(4),
            matches: self.data.matches(&self.position.search),
        }
    }

    fn header(&self, columns: &ListLayout) -> String {
        let ListLayout { amount, place, .. } = *columns;
        match self.position.pane {
            Pane::Source => {
                let label = self
                    .position
                    .function
                    .map_or("", |function| self.data.label(function));
                let left = format!(
                    "{:>amount$} {:>amount$} {:>6} {:>place$}  ",
                    "self", "total", "share", "line"
                );
                let room = columns.width.saturating_sub(left.len());
                left + &elided(&escape_controls(label), room)
            }
            Pane::Tree if self.position.is_reversed => {
                format!("{:>amount$} {:>7}  callees first", "total", "total%")
            }
            Pane::Tree => format!(
                "{:>amount$} {:>7} {:>amount$}  callers first",
                "total", "total%", "self"
            ),
            _ => format!(
                "{:>amount$} {:>7} {:>amount$} {:>7}  name",
                "self", "self%", "total", "total%"
            ),
        }
    }

    fn line(&self, item: &PaneRow, columns: &ListLayout) -> Line<'static> {
        match item {
            PaneRow::Function(weights, stand_in) => {
                self.table_line(*weights, stand_in, PLAIN, columns)
            }
            PaneRow::Subject(weights) => {
                self.table_line(*weights, "", self.theme.accent().bold(), columns)
            }
            PaneRow::Cause(cause) => {
                let mut line = self.table_line(
                    RowWeights {
                        function: None,
                        ..cause.weights
                    },
                    "",
                    PLAIN,
                    columns,
                );
                line.push_span(elided(
                    &escape_controls(&cause.label),
                    columns.width.saturating_sub(line.width()),
                ));
                line
            }
            PaneRow::Node(row) => self.tree_line(row, columns),
            PaneRow::Remark(text) => Line::styled(escape_controls(text).into_owned(), STRONG),
            PaneRow::Code(listing, index) => self.code_line(&listing.rows[*index], columns),
        }
    }

    fn amount_and_share(&self, weight: u64, columns: &ListLayout) -> Span<'static> {
        let share = percent(weight, columns.whole);
        let amount = quantity(weight, self.data.profile.unit());
        Span::styled(
            format!("{amount:>0$} {share:>6.2}% ", columns.amount),
            self.theme.heat(share),
        )
    }

    /// Appends the function's label to `line`, abbreviated to the room that is left.
    fn labelled(
        &self,
        mut line: Line<'static>,
        weights: RowWeights,
        style: Style,
        columns: &ListLayout,
    ) -> Line<'static> {
        let Some(function) = weights.function else {
            return line;
        };
        let room = columns.width.saturating_sub(line.width());
        let is_indented = self.position.pane == Pane::Tree && room > WIDTH_STEP;
        let room = if is_indented {
            room / WIDTH_STEP * WIDTH_STEP
        } else {
            room
        };
        let label = self.data.label(function);
        let text = match label.len() <= room && escape_controls(label) == label {
            true => label.to_owned(),
            false => self.data.abbreviations(room).get(function, label),
        };
        let is_found = columns.matches[function.index()] && self.position.pane != Pane::Table;
        line.push_span(Span::styled(
            text,
            if is_found { self.theme.found() } else { style },
        ));
        line
    }

    fn table_line(
        &self,
        weights: RowWeights,
        stand_in: &str,
        style: Style,
        columns: &ListLayout,
    ) -> Line<'static> {
        let stand_in = if weights.function.is_none() {
            stand_in
        } else {
            ""
        };
        let [own, total] =
            [weights.own, weights.total].map(|weight| self.amount_and_share(weight, columns));
        self.labelled(
            Line::from(vec![
                own,
                total,
                Span::styled(format!(" {stand_in}"), FAINT),
            ]),
            weights,
            style,
            columns,
        )
    }

    fn tree_line(&self, row: &TreeRow, columns: &ListLayout) -> Line<'static> {
        let mut line = Line::from(self.amount_and_share(row.weights.total, columns));
        if !self.position.is_reversed {
            let own = row.weights.own;
            let amount = if own == 0 {
                String::new()
            } else {
                quantity(own, self.data.profile.unit())
            };
            let style = self.theme.heat(percent(own, columns.whole));
            line.push_span(Span::styled(
                format!("{amount:>0$} ", columns.amount),
                style,
            ));
        }
        // A row that is indented further left or right than the screen allows shows its level as a
        // number.
        let guides = match row.indent.checked_sub(columns.hidden_levels) {
            Some(levels) if levels <= columns.width / 6 => "│ ".repeat(levels),
            Some(_) => format!("{}{}› ", "│ ".repeat(columns.width / 6), row.indent),
            None => format!("‹{} ", row.indent),
        };
        let mark = row
            .is_open
            .map_or("· ", |is_open| if is_open { "▾ " } else { "▸ " });
        line.push_span(Span::styled(format!(" {guides}{mark}"), FAINT));
        self.labelled(line, row.weights, PLAIN, columns)
    }

    fn code_line(&self, row: &AnnotationRow, columns: &ListLayout) -> Line<'static> {
        let ListLayout {
            amount,
            place,
            whole,
            ..
        } = *columns;
        let [own, total, share] = annotate::row_figures(row, whole, self.data.profile.unit());
        let heat = self.theme.heat(percent(row.total, whole));
        let (figure_style, text_style) = match row.kind {
            _ if self.is_found(row) => (heat, self.theme.found()),
            AnnotationRowKind::Source if percent(row.total, whole) >= 20.0 => (heat, STRONG),
            AnnotationRowKind::Source => (heat, PLAIN),
            AnnotationRowKind::Instruction => (heat, self.theme.accent()),
            _ => (FAINT, FAINT),
        };
        Line::from(vec![
            Span::styled(
                format!("{own:>amount$} {total:>amount$} {share:>6} "),
                figure_style,
            ),
            Span::styled(format!("{:>place$}  ", row.position), FAINT),
            Span::styled(
                printable(&row.text)
                    .chars()
                    .skip(self.position.scroll_x)
                    .collect::<String>(),
                text_style,
            ),
        ])
    }

    /// Whether a row of the source contains the search text.
    pub(super) fn is_found(&self, row: &AnnotationRow) -> bool {
        let search = &self.position.search;
        !search.is_empty() && row.text.to_lowercase().contains(&search.to_lowercase())
    }
}

/// The width of a column of amounts, given the text of their total.
fn amount_width(total: &str) -> usize {
    // A part of a total of minutes or hours may have a longer text than the total.
    let longest_part = if total.contains("min") {
        "59 min 59 s".len()
    } else {
        0
    };
    total.len().max(longest_part).max(AMOUNT_WIDTH)
}
