//! What each key does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};

use super::Explorer;
use super::popups::Popup;
use super::position::{Direction, Pane, Selection};
use super::rows::PaneRow;
use super::search::MatchingPaths;
use super::timeline::RangeEnds;
use crate::model::TimeSlice;
use crate::profile::Pattern;
use crate::render::text::{escape_controls, percent, quantity_with_unit};
use crate::reports::annotate::AnnotationRowKind;
use crate::reports::choices::WeightChoice;

/// How many columns the source scrolls sideways for each key.
const SCROLL_COLUMNS: usize = 8;

impl Explorer {
    pub(super) fn handle(&mut self, event: Event) {
        match event {
            _ if self.is_done => {}
            Event::Key(key) => self.press(key),
            Event::Mouse(mouse) => self.click(mouse),
            Event::Resize(..) => self.is_stale = true,
            _ => {}
        }
    }

    fn press(&mut self, key: KeyEvent) {
        self.message = None;
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL)
            && !key.modifiers.contains(KeyModifiers::ALT);
        let code = match key.code {
            KeyCode::Char('c') if is_control => {
                self.is_done = true;
                return;
            }
            KeyCode::Char('u' | 'b') if is_control => KeyCode::PageUp,
            KeyCode::Char('d' | 'f') if is_control => KeyCode::PageDown,
            KeyCode::Char('h') if is_control => KeyCode::Backspace,
            KeyCode::Char('j') if is_control => KeyCode::Enter,
            KeyCode::Char(_) if is_control => return,
            code => code,
        };
        match code {
            _ if self.is_typing => self.type_search(code),
            KeyCode::Char('q') => self.is_done = true,
            _ if self.popup.is_some() => self.press_in_popup(code),
            KeyCode::Char(letter @ ('[' | ']' | '{' | '}' | '<' | '>')) => self.move_range(letter),
            _ => {
                // These keys act on what is shown, and keys may come faster than the screen is
                // redrawn.
                self.refresh();
                self.press_in_pane(code);
            }
        }
    }

    fn press_in_pane(&mut self, key: KeyCode) {
        let page = usize::from(self.areas.body.height.saturating_sub(2)).max(1);
        let panes = self.panes();
        let pane = panes
            .iter()
            .position(|&pane| pane == self.position.pane)
            .unwrap_or(0);
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.step(Direction::Up, 1),
            KeyCode::Down | KeyCode::Char('j') => self.step(Direction::Down, 1),
            KeyCode::Left | KeyCode::Char('h') => self.step(Direction::Left, 1),
            KeyCode::Right | KeyCode::Char('l') => self.step(Direction::Right, 1),
            KeyCode::PageUp => self.step(Direction::Up, page),
            KeyCode::PageDown => self.step(Direction::Down, page),
            KeyCode::Home | KeyCode::Char('g') => self.step(Direction::Up, usize::MAX),
            KeyCode::End | KeyCode::Char('G') => self.step(Direction::Down, usize::MAX),
            KeyCode::Enter | KeyCode::Char(' ') => self.activate(),
            KeyCode::Esc | KeyCode::Backspace | KeyCode::Char('u') => self.back(),
            KeyCode::Tab => self.show(panes[(pane + 1) % panes.len()]),
            KeyCode::BackTab => self.show(panes[(pane + panes.len() - 1) % panes.len()]),
            KeyCode::Char(digit @ '1'..='5') => self.show(Pane::ALL[digit as usize - '1' as usize]),
            KeyCode::Char('6') => self.show_causes(),
            KeyCode::Char('W') => self.toggle_wakers(),
            KeyCode::Char('C') => {
                self.select(|selection| selection.set_critical_path(!selection.is_critical_path()))
            }
            KeyCode::Char('s') => self.show(Pane::Source),
            KeyCode::Char('a') => self.toggle_instructions(),
            KeyCode::Char('r') => self.reverse(),
            KeyCode::Char('o') => self.reorder(),
            KeyCode::Char('/') => {
                self.navigate(|position| position.search.clear());
                self.is_typing = true;
            }
            KeyCode::Char('n') => self.find_next(1),
            KeyCode::Char('N') => self.find_next(-1),
            KeyCode::Char('w') => self.show_weights(),
            KeyCode::Char('t') => self.show_threads(),
            KeyCode::Char('?') | KeyCode::F(1) => self.show_keys(),
            KeyCode::Char('!') => self.show_warnings(),
            KeyCode::Char('c') => self.popup = Some(Popup::Command),
            KeyCode::Char('i') => self.show_name(),
            KeyCode::Char('p') if self.following.is_some() => self.toggle_pause(),
            KeyCode::Char('f') => {
                self.filter(|selection, pattern| selection.view.rules.focus = vec![pattern])
            }
            KeyCode::Char('x') => {
                self.filter(|selection, pattern| selection.view.rules.hide.push(pattern))
            }
            KeyCode::Char('X') => {
                self.filter(|selection, pattern| selection.view.rules.ignore.push(pattern))
            }
            KeyCode::Char('m') => self.select(|selection| selection.view.rules.mine ^= true),
            KeyCode::Char('R') => {
                self.select(|selection| selection.view.rules.collapse_recursion ^= true)
            }
            KeyCode::Char('=') => {
                self.select(|selection| selection.set_slice(TimeSlice::default()))
            }
            KeyCode::Char('0') => self.select(|selection| drop(selection.take_filters())),
            _ => self.show_message("That key does nothing here; ? lists those that do"),
        }
    }

    /// Changes the selection, as a step in the history unless nothing changed.
    pub(super) fn select(&mut self, change: impl FnOnce(&mut Selection)) {
        let mut selection = self.position.selection.clone();
        change(&mut selection);
        if selection != self.position.selection {
            self.navigate(|position| position.selection = selection);
        }
    }

    /// Has `change` add to the selection a pattern that matches the function under the cursor.
    fn filter(&mut self, change: impl FnOnce(&mut Selection, Pattern)) {
        match self
            .function()
            .filter(|&function| self.data.weights(function).is_some())
        {
            Some(function) => match self.data.pattern(function) {
                Ok(pattern) => self.select(|selection| change(selection, pattern)),
                Err(error) => self.show_message(error.message_with_hint()),
            },
            None => self.show_message("Put the cursor on a function first"),
        }
    }

    /// Handles one of the keys that move the ends of the time range.
    fn move_range(&mut self, key: char) {
        let Some(timeline) = &self.data.timeline else {
            return self.show_message("This recording has no times");
        };
        let ends = match key {
            '[' | ']' => RangeEnds::Start,
            '{' | '}' => RangeEnds::End,
            _ => RangeEnds::Both,
        };
        let slice = timeline.moved(self.position.selection.slice(), ends, "]}>".contains(key));
        // Going back undoes a whole run of these keys at once.
        let follows_another = self.history.last().is_some_and(|last| {
            last.selection.slice() != self.position.selection.slice()
                && last.pane == self.position.pane
        });
        if follows_another {
            self.adjust(|position| position.selection.set_slice(slice));
        } else {
            self.select(|selection| selection.set_slice(slice));
        }
    }

    pub(super) fn back(&mut self) {
        match self.history.pop() {
            Some(earlier) => self.adjust(|position| *position = earlier),
            None => self.show_message("This is the first view; q quits"),
        }
    }

    pub(super) fn step(&mut self, direction: Direction, count: usize) {
        let cursor = self.position.cursor.unwrap_or(0);
        match (self.position.pane, direction) {
            _ if self.data.functions.is_empty() => {}
            (Pane::Flame, _) => self.move_in_flame(direction, count),
            (_, Direction::Up) => self.point_at(cursor.saturating_sub(count)),
            (_, Direction::Down) => self.point_at(cursor.saturating_add(count)),
            (Pane::Source, Direction::Left) => {
                self.position.scroll_x = self.position.scroll_x.saturating_sub(SCROLL_COLUMNS)
            }
            (Pane::Source, Direction::Right) => self.position.scroll_x += SCROLL_COLUMNS,
            (Pane::Tree, _) => self.step_in_tree(direction == Direction::Right),
            (_, Direction::Left) => self.back(),
            (Pane::Table | Pane::Causes, Direction::Right) => self.show(Pane::Callers),
            (_, Direction::Right) => self.activate(),
        }
    }

    fn step_in_tree(&mut self, is_inwards: bool) {
        let Some(PaneRow::Node(row)) = self.item() else {
            return;
        };
        match row.is_open {
            Some(is_open) if is_open != is_inwards => self.set_open(row.id, is_inwards),
            Some(_) if is_inwards => self.step(Direction::Down, 1),
            _ if !is_inwards && self.position.path.len() > 1 => {
                self.adjust(|position| _ = position.path.pop())
            }
            _ => {}
        }
    }

    /// Handles Enter: it zooms, opens a node, shows the source or follows a call, depending on the
    /// row under the cursor.
    pub(super) fn activate(&mut self) {
        let follow = match (self.position.pane, self.item()) {
            (Pane::Flame, _) => {
                return self.navigate(|position| position.zoom = position.path.clone());
            }
            (_, Some(PaneRow::Node(row))) if row.is_open.is_some() => {
                return self.set_open(row.id, row.is_open == Some(false));
            }
            (Pane::Table | Pane::Tree | Pane::Causes, _) | (_, Some(PaneRow::Subject(_))) => {
                return self.show(Pane::Source);
            }
            (Pane::Callers, item) => item.and_then(PaneRow::function),
            (Pane::Source, _) => {
                let here = self
                    .pane_rows
                    .iter()
                    .skip(self.position.cursor.unwrap_or(0))
                    .take(2);
                here.filter_map(PaneRow::row).find_map(|row| {
                    if let AnnotationRowKind::Callee(row) = row.kind {
                        Some(row)
                    } else {
                        None
                    }
                })
            }
        };
        if follow.is_some() {
            self.navigate(|position| {
                position.function = follow;
                position.reset_cursor();
            });
        }
    }

    /// Goes to a pane, and takes the function under the cursor along.
    pub(super) fn show(&mut self, pane: Pane) {
        let is_tree = |pane: Pane| matches!(pane, Pane::Tree | Pane::Flame);
        if pane == self.position.pane {
            return;
        }
        // Until the user has picked something, a tree starts from its root.
        let has_picked = self.position.function.is_some() || !self.position.path.is_empty();
        let function = self.function().filter(|_| has_picked || !is_tree(pane));
        let path = match function {
            Some(function) if is_tree(pane) && self.position.path.last() != Some(&function) => {
                self.heaviest_path_to(function, self.position.is_reversed)
            }
            _ => self.position.path.clone(),
        };
        self.navigate(|position| {
            position.pane = pane;
            position.function = function;
            position.path = path;
            position.reset_cursor();
        });
    }

    /// The current weight if it counts waits, or else the first one that does. If there is none,
    /// the user is told so.
    fn choice_of_waits(&mut self) -> Option<WeightChoice> {
        let present = WeightChoice {
            weight: self.data.profile.weight().clone(),
            event: None,
        };
        let found = std::iter::once(&present)
            .chain(&self.evaluator.choices)
            .find(|one| one.weight.counts_waits());
        let found = found.cloned();
        if found.is_none() {
            self.show_message("This recording has no waits");
        }
        found
    }

    fn show_causes(&mut self) {
        if let Some(choice) = self.choice_of_waits() {
            self.show(Pane::Causes);
            self.adjust(|position| position.selection.choice = Some(choice));
        }
    }

    fn toggle_wakers(&mut self) {
        if let Some(choice) = self.choice_of_waits() {
            self.select(|selection| {
                selection.choice = Some(choice);
                selection.set_wakers(!selection.shows_wakers());
            });
        }
    }

    fn toggle_instructions(&mut self) {
        if self.position.pane == Pane::Source {
            self.navigate(|position| position.shows_instructions ^= true);
        } else {
            self.show(Pane::Source);
            self.position.shows_instructions = true;
        }
        self.position.reset_cursor();
    }

    fn reverse(&mut self) {
        let has_picked = !self.position.path.is_empty();
        let is_reversed = !self.position.is_reversed;
        let path = self
            .function()
            .filter(|_| has_picked)
            .map(|function| self.heaviest_path_to(function, is_reversed));
        self.navigate(|position| {
            position.pane = if position.pane == Pane::Flame {
                Pane::Flame
            } else {
                Pane::Tree
            };
            position.is_reversed = is_reversed;
            position.path = path.unwrap_or_default();
            position.zoom.clear();
            position.open = None;
            position.reset_cursor();
        });
    }

    fn reorder(&mut self) {
        self.navigate(|position| {
            position.pane = Pane::Table;
            position.sorts_by_total ^= true;
            position.function = None;
            position.reset_cursor();
        });
    }

    fn show_name(&mut self) {
        let Some(function) = self.function() else {
            return;
        };
        let text = format!(
            "{}\n\n{}",
            escape_controls(self.data.label(function)),
            escape_controls(self.data.declaration(function))
        );
        self.show_text("Name", text);
    }

    fn type_search(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(letter) => self.adjust(|position| position.search.push(letter)),
            KeyCode::Backspace => self.adjust(|position| _ = position.search.pop()),
            KeyCode::Esc => {
                self.is_typing = false;
                self.back();
            }
            _ => {
                self.is_typing = false;
                self.refresh();
                if !matches!(self.position.pane, Pane::Table | Pane::Causes)
                    && !self.position.search.is_empty()
                {
                    self.find_next(0);
                }
            }
        }
    }

    /// Goes to the match that is `step` after the one under the cursor, or else to the first.
    fn find_next(&mut self, step: isize) {
        let next = |at: Option<usize>, count: usize| {
            at.filter(|_| step != 0)
                .map_or(0, |at| (at + count).saturating_add_signed(step) % count)
        };
        let search = self.position.search.clone();
        if search.is_empty() && self.position.pane != Pane::Source {
            return self.show_message("Type / and a part of a name first");
        }
        let matches = self.data.matches(&search);
        let nothing = format!("Nothing here has '{search}' in it");
        if matches!(self.position.pane, Pane::Tree | Pane::Flame) {
            let found = MatchingPaths::of(&self.data.profile, self.position.is_reversed, &matches);
            if found.paths.is_empty() {
                return self.show_message(nothing);
            }
            let index = next(
                found
                    .paths
                    .iter()
                    .position(|path| *path == self.position.path),
                found.paths.len(),
            );
            let amount = quantity_with_unit(found.total, self.data.profile.unit());
            let share = percent(found.total, self.data.total);
            self.show_message(format!(
                "Match {} of {}; together {amount}, {share:.2}%",
                index + 1,
                found.count
            ));
            return self.adjust(|position| position.path = found.paths[index].clone());
        }
        let is_found = |item: &PaneRow| {
            item.function()
                .is_some_and(|function| matches[function.index()])
                || item.row().is_some_and(|row| self.is_found(row))
        };
        let found = match search.is_empty() {
            true => self.hot_rows(),
            false => (0..self.pane_rows.len())
                .filter(|&index| is_found(&self.pane_rows[index]))
                .collect(),
        };
        match found.len() {
            0 if search.is_empty() => {}
            0 => self.show_message(nothing),
            count => self.point_at(
                found[next(
                    found
                        .iter()
                        .position(|&at| Some(at) == self.position.cursor),
                    count,
                )],
            ),
        }
    }
}
