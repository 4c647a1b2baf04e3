//! Draws the panes that are lists: only the rows in sight.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Explorer;
use super::figures::Weighed;
use super::items::{Item, TreeRow};
use super::names::elided;
use super::position::Pane;
use super::theme::{CURSOR, FAINT, PLAIN, STRONG};
use crate::render::annotate::{figures, printable};
use crate::render::text::{clean, percent, quantity};
use crate::reports::annotate::{ListingRow, RowKind};

/// The width of `1023.99 KiB`, less the rare fourth digit.
const AMOUNT_WIDTH: usize = 10;
/// Labels are cut to a multiple of this, so that few widths need their own abbreviations.
const WIDTH_STEP: usize = 8;
/// How many rows stay in sight beyond the cursor.
const MARGIN: usize = 2;

/// What all the rows in sight share.
struct Columns {
    width: usize,
    amount: usize,
    place: usize,
    /// What shares are of.
    whole: u64,
    /// How many levels of a tree are scrolled out of sight.
    hidden_levels: usize,
    /// By entry.
    matches: Vec<bool>,
}

impl Explorer<'_> {
    pub(super) fn draw_list(&mut self, area: Rect, buffer: &mut Buffer) {
        let height = usize::from(area.height - 1);
        self.scroll(height);
        let columns = self.columns(usize::from(area.width));
        buffer.set_stringn(area.x, area.y, self.header(&columns), columns.width, FAINT);
        for (y, index) in (area.y + 1..area.bottom()).zip(self.position.top..self.items.len()) {
            let mut line = self.line(&self.items[index], &columns);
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

    /// Keeps the cursor in sight. After a jump, that is in the middle.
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
        self.position.top = top.min(self.items.len().saturating_sub(height));
    }

    fn columns(&self, width: usize) -> Columns {
        let listing = self.listing();
        let indent = if let Some(Item::Node(row)) = self.item() {
            row.indent
        } else {
            0
        };
        let places = listing
            .into_iter()
            .flat_map(|listing| &listing.rows)
            .map(|row| row.place.len());
        Columns {
            width,
            amount: quantity(self.figures.total, self.figures.profile.unit())
                .len()
                .max(AMOUNT_WIDTH),
            place: places.max().unwrap_or(0).max("line".len()),
            whole: listing.map_or(self.figures.total, |listing| {
                listing.annotation.function.weights.total
            }),
            hidden_levels: indent.saturating_sub(width / 10).next_multiple_of(4),
            matches: self.figures.matches(&self.position.search),
        }
    }

    fn header(&self, columns: &Columns) -> String {
        let Columns { amount, place, .. } = *columns;
        match self.position.pane {
            Pane::Source => {
                let label = self
                    .position
                    .function
                    .map_or("", |function| self.figures.label(function));
                let left = format!(
                    "{:>amount$} {:>amount$} {:>6} {:>place$}  ",
                    "self", "total", "share", "line"
                );
                let room = columns.width.saturating_sub(left.len());
                left + &elided(&clean(label), room)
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

    fn line(&self, item: &Item, columns: &Columns) -> Line<'static> {
        match item {
            Item::Function(weighed, stand_in) => {
                self.table_line(*weighed, stand_in, PLAIN, columns)
            }
            Item::Subject(weighed) => {
                self.table_line(*weighed, "", self.theme.accent().bold(), columns)
            }
            Item::Cause(cause) => {
                let mut line = self.table_line(
                    Weighed {
                        function: None,
                        ..cause.weighed
                    },
                    "",
                    PLAIN,
                    columns,
                );
                line.push_span(elided(
                    &clean(&cause.label),
                    columns.width.saturating_sub(line.width()),
                ));
                line
            }
            Item::Node(row) => self.tree_line(row, columns),
            Item::Remark(text) => Line::styled(clean(text).into_owned(), STRONG),
            Item::Code(listing, index) => self.code_line(&listing.rows[*index], columns),
        }
    }

    fn amount_and_share(&self, weight: u64, columns: &Columns) -> Span<'static> {
        let share = percent(weight, columns.whole);
        let amount = quantity(weight, self.figures.profile.unit());
        Span::styled(
            format!("{amount:>0$} {share:>6.2}% ", columns.amount),
            self.theme.heat(share),
        )
    }

    /// Adds the label, in the room that is left.
    fn labelled(
        &self,
        mut line: Line<'static>,
        weighed: Weighed,
        style: Style,
        columns: &Columns,
    ) -> Line<'static> {
        let Some(function) = weighed.function else {
            return line;
        };
        let room = columns.width.saturating_sub(line.width());
        let is_indented = self.position.pane == Pane::Tree && room > WIDTH_STEP;
        let room = if is_indented {
            room / WIDTH_STEP * WIDTH_STEP
        } else {
            room
        };
        let label = self.figures.label(function);
        let text = match label.len() <= room && clean(label) == label {
            true => label.to_owned(),
            false => self.figures.abbreviations(room).get(function, label),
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
        weighed: Weighed,
        stand_in: &str,
        style: Style,
        columns: &Columns,
    ) -> Line<'static> {
        let stand_in = if weighed.function.is_none() {
            stand_in
        } else {
            ""
        };
        let [own, total] =
            [weighed.own, weighed.total].map(|weight| self.amount_and_share(weight, columns));
        self.labelled(
            Line::from(vec![
                own,
                total,
                Span::styled(format!(" {stand_in}"), FAINT),
            ]),
            weighed,
            style,
            columns,
        )
    }

    fn tree_line(&self, row: &TreeRow, columns: &Columns) -> Line<'static> {
        let mut line = Line::from(self.amount_and_share(row.weighed.total, columns));
        if !self.position.is_reversed {
            let own = row.weighed.own;
            let amount = if own == 0 {
                String::new()
            } else {
                quantity(own, self.figures.profile.unit())
            };
            let style = self.theme.heat(percent(own, columns.whole));
            line.push_span(Span::styled(
                format!("{amount:>0$} ", columns.amount),
                style,
            ));
        }
        // What is further left or right than the screen allows says which level it is on.
        let guides = match row.indent.checked_sub(columns.hidden_levels) {
            Some(levels) if levels <= columns.width / 6 => "│ ".repeat(levels),
            Some(_) => format!("{}{}› ", "│ ".repeat(columns.width / 6), row.indent),
            None => format!("‹{} ", row.indent),
        };
        let mark = row
            .is_open
            .map_or("· ", |is_open| if is_open { "▾ " } else { "▸ " });
        line.push_span(Span::styled(format!(" {guides}{mark}"), FAINT));
        self.labelled(line, row.weighed, PLAIN, columns)
    }

    fn code_line(&self, row: &ListingRow, columns: &Columns) -> Line<'static> {
        let Columns {
            amount,
            place,
            whole,
            ..
        } = *columns;
        let [own, total, share] = figures(row, whole, self.figures.profile.unit());
        let heat = self.theme.heat(percent(row.total, whole));
        let (figure_style, text_style) = match row.kind {
            _ if self.is_found(row) => (heat, self.theme.found()),
            RowKind::Source if percent(row.total, whole) >= 20.0 => (heat, STRONG),
            RowKind::Source => (heat, PLAIN),
            RowKind::Instruction => (heat, self.theme.accent()),
            _ => (FAINT, FAINT),
        };
        Line::from(vec![
            Span::styled(
                format!("{own:>amount$} {total:>amount$} {share:>6} "),
                figure_style,
            ),
            Span::styled(format!("{:>place$}  ", row.place), FAINT),
            Span::styled(
                printable(&row.text)
                    .chars()
                    .skip(self.position.shift)
                    .collect::<String>(),
                text_style,
            ),
        ])
    }

    pub(super) fn is_found(&self, row: &ListingRow) -> bool {
        let search = &self.position.search;
        !search.is_empty() && row.text.to_lowercase().contains(&search.to_lowercase())
    }
}
