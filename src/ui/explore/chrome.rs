//! Lays out the screen, and draws what is around every pane: the title, the timeline, the tabs, the
//! details and the hints.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::Explorer;
use super::flame::FlameFrame;
use super::position::Pane;
use super::theme::{CURSOR, FAINT, PLAIN, STRONG};
use crate::diagnostics::{Warning, counted};
use crate::model::{TimeSlice, base_name};
use crate::render::abbreviations::elided;
use crate::render::annotate::describe_weights;
use crate::render::text::{escape_controls, percent, quantity_with_unit};
use crate::render::weight_words::described_quantity;

const MIN_WIDTH: u16 = 30;
const MIN_HEIGHT: u16 = 8;

/// Where things were last drawn, which the mouse and the paging keys go by.
#[derive(Default)]
pub struct ScreenAreas {
    pub timeline: Rect,
    /// Whether the timeline was drawn before its heights were known, and so must be drawn again.
    pub lacks_heights: bool,
    /// The area of each tab, in the order of [`Pane::ALL`].
    pub tabs: Vec<Rect>,
    pub body: Rect,
    pub frames: Vec<FlameFrame>,
    /// The rows of the open popup.
    pub options: Rect,
}

impl Explorer {
    pub(super) fn draw_all(&mut self, buffer: &mut Buffer) {
        let area = buffer.area;
        if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
            self.areas = ScreenAreas::default();
            return Paragraph::new("The window is too small; q quits")
                .wrap(Wrap { trim: true })
                .render(area, buffer);
        }
        let strip = match area.height {
            _ if self.data.timeline.is_none() => 0,
            ..16 => 0,
            16..24 => 2,
            _ => 3,
        };
        let [one, rest] = [Constraint::Length(1), Constraint::Fill(1)];
        let [title, timeline, tabs, body, details, hints] =
            Layout::vertical([one, Constraint::Length(strip), one, rest, one, one]).areas(area);
        self.areas.timeline = timeline;
        self.areas.body = body;
        self.areas.lacks_heights = self
            .data
            .timeline
            .as_ref()
            .is_some_and(|strip| !strip.has_heights());
        self.draw_title(title, buffer);
        if let Some(strip) = self.data.timeline.as_ref().filter(|_| !timeline.is_empty()) {
            let range = self
                .drag
                .map_or(strip.range(self.position.selection.slice()), |drag| {
                    drag.range(strip, timeline)
                });
            strip.draw(range, timeline, self.theme, buffer);
        }
        self.draw_tabs(tabs, buffer);
        match self.why_empty_pane() {
            Some(reason) => Paragraph::new(reason)
                .wrap(Wrap { trim: true })
                .render(body, buffer),
            None if self.position.pane == Pane::Flame => self.draw_flame(body, buffer),
            None => self.draw_list(body, buffer),
        }
        buffer.set_line(
            details.x,
            details.y,
            &self.details(usize::from(area.width)),
            area.width,
        );
        buffer.set_line(hints.x, hints.y, &self.hints(), area.width);
        self.draw_popup(buffer);
    }

    /// The text to show in place of a pane that has no rows.
    fn why_empty_pane(&self) -> Option<String> {
        if self.data.functions.is_empty() {
            let reasons = self
                .data
                .profile
                .why_empty()
                .unwrap_or("Nothing has any weight.")
                .lines()
                .map(escape_controls);
            return Some(format!(
                "\n{}\n\nEsc goes back, and w picks another weight.",
                reasons.collect::<Vec<_>>().join("\n")
            ));
        }
        let finds_nothing = self.pane_rows.is_empty() && self.position.pane == Pane::Table;
        finds_nothing.then(|| {
            format!(
                "\nNo function has '{}' in its name. Esc clears the search.",
                escape_controls(&self.position.search)
            )
        })
    }

    pub(super) fn warnings(&self) -> Vec<&Warning> {
        let of_source = self
            .listing()
            .into_iter()
            .flat_map(|listing| &listing.annotation.warnings);
        of_source.chain(self.data.profile.warnings()).collect()
    }

    fn draw_title(&self, mut area: Rect, buffer: &mut Buffer) {
        if let Some(status) = self.follow_status() {
            let width = area.width.min(status.width() as u16);
            area.width -= width;
            buffer.set_span(area.right(), area.y, &status, width);
        }
        let profile = &self.data.profile;
        let selection = &self.position.selection;
        let files = match &self.invocation.files[..] {
            [only] => elided(&escape_controls(base_name(only)), 24),
            several => counted(several.len() as u64, "file"),
        };
        let mut total = described_quantity(self.data.total, profile);
        let event = selection
            .choice
            .as_ref()
            .and_then(|choice| choice.event.as_ref());
        if let Some(event) = event.filter(|event| !total.ends_with(*event)) {
            total += &format!(" ({})", escape_controls(event));
        }
        // The timeline shows the slice, so the title leaves it out.
        let filters = selection
            .clone()
            .with_slice(TimeSlice::default())
            .take_filters();
        let filters = self.invocation.view_flags(&filters);
        let mut title = Line::from(vec![
            Span::styled(files, STRONG),
            Span::raw(format!("  {total}  ")),
        ]);
        let room = usize::from(area.width).saturating_sub(title.width());
        title.push_span(Span::styled(
            elided(&escape_controls(&filters.words().join(" ")), room),
            self.theme.accent(),
        ));
        const OWN_CODE: &str = "  (libraries are charged to callers)";
        if selection.view.rules.mine && title.width() + OWN_CODE.len() <= usize::from(area.width) {
            title.push_span(Span::styled(OWN_CODE, FAINT));
        }
        buffer.set_line(area.x, area.y, &title, area.width);
    }

    fn draw_tabs(&mut self, area: Rect, buffer: &mut Buffer) {
        self.areas.tabs.clear();
        let mut x = area.x;
        for (number, &pane) in (1..).zip(self.panes()) {
            let style = if pane == self.position.pane {
                self.theme.accent().patch(CURSOR).bold()
            } else {
                PLAIN
            };
            let room = usize::from(area.right() - x);
            let (end, _) = buffer.set_stringn(
                x,
                area.y,
                format!(" {number} {} ", pane.title()),
                room,
                style,
            );
            self.areas.tabs.push(Rect {
                x,
                width: end - x,
                ..area
            });
            x = end;
        }
        let warnings = self.warnings();
        let serious = warnings.iter().filter(|warning| !warning.is_note()).count();
        let flag = match serious {
            0 if warnings.is_empty() => return,
            0 => Span::styled(
                format!("! {}", counted(warnings.len() as u64, "note")),
                FAINT,
            ),
            _ => Span::styled(
                format!("! {}", counted(serious as u64, "warning")),
                self.theme.warning(),
            ),
        };
        let start = area.right().saturating_sub(flag.width() as u16).max(x);
        buffer.set_span(start, area.y, &flag, area.right() - start);
    }

    /// The line below the pane, which says more about what is under the cursor.
    fn details(&self, width: usize) -> Line<'static> {
        if let Some(failure) = self.reload_failure() {
            return Line::styled(elided(&failure, width), self.theme.warning());
        }
        let profile = &self.data.profile;
        if let Some(listing) = self.listing() {
            return match listing.annotation.warnings.first() {
                Some(warning) => Line::styled(
                    elided(&escape_controls(warning.message()), width),
                    self.theme.warning(),
                ),
                None => Line::styled(
                    describe_weights(
                        &listing.annotation.function,
                        profile,
                        self.data.selection.view.rules.mine,
                    ),
                    FAINT,
                ),
            };
        }
        let mut line = Line::default();
        if self.position.pane == Pane::Flame && !self.data.functions.is_empty() {
            let mut tree = self.data.tree(self.position.is_reversed);
            let picked = tree.find(profile, &self.position.path);
            let weight = tree.node(picked).total;
            let share = percent(weight, self.data.total);
            line.push_span(Span::styled(
                format!(
                    "{} {share:.2}%  ",
                    quantity_with_unit(weight, profile.unit())
                ),
                STRONG,
            ));
        }
        if let Some(function) = self.function() {
            let room = width.saturating_sub(line.width());
            line.push_span(elided(&escape_controls(self.data.label(function)), room) + "  ");
            let room = width.saturating_sub(line.width());
            line.push_span(Span::styled(
                elided(&escape_controls(self.data.declaration(function)), room),
                FAINT,
            ));
        }
        line
    }

    /// The last line: the search being typed, a message, or the most useful keys of the pane.
    fn hints(&self) -> Line<'static> {
        if self.is_typing {
            return Line::from(vec![
                Span::raw(format!("/{}", escape_controls(&self.position.search))),
                Span::styled(" ", CURSOR),
            ]);
        }
        if let Some(message) = &self.message {
            return Line::styled(escape_controls(message).into_owned(), STRONG);
        }
        let own: &[(&str, &str)] = match self.position.pane {
            Pane::Table => &[
                ("enter", "source"),
                ("o", "order"),
                ("/", "search"),
                ("f", "focus"),
                ("w", "weight"),
            ],
            Pane::Tree => &[
                ("enter", "open"),
                ("r", "reverse"),
                ("s", "source"),
                ("/", "search"),
                ("f", "focus"),
            ],
            Pane::Flame => &[
                ("enter", "zoom"),
                ("r", "reverse"),
                ("s", "source"),
                ("/", "search"),
                ("f", "focus"),
            ],
            Pane::Causes => &[
                ("enter", "source"),
                ("W", "wakers"),
                ("C", "critical path"),
                ("w", "weight"),
            ],
            Pane::Callers => &[
                ("enter", "go to it"),
                ("s", "source"),
                ("f", "focus"),
                ("esc", "back"),
            ],
            Pane::Source => &[
                ("a", "assembly"),
                ("n", "next hottest"),
                ("enter", "follow"),
                ("esc", "back"),
            ],
        };
        let hint = |&(key, effect): &(&'static str, &str)| {
            [
                Span::styled(key, STRONG),
                Span::styled(format!(" {effect}  "), FAINT),
            ]
        };
        let all_code = self
            .position
            .selection
            .view
            .rules
            .mine
            .then_some(("m", "all code"));
        [("?", "keys"), ("q", "quit")]
            .iter()
            .chain(&self.pause_hint())
            .chain(&all_code)
            .chain(own)
            .flat_map(hint)
            .collect()
    }
}
