//! What the mouse does.

use crossterm::event::{KeyCode, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};

use super::Explorer;
use super::position::{Direction, Pane};
use super::timeline::{RangeEnds, TimelineStrip};
use crate::model::{TimeRange, TimeSlice};

const WHEEL_ROWS: usize = 3;

/// The columns of the timeline between which the mouse is being dragged.
#[derive(Clone, Copy)]
pub struct Drag {
    from: u16,
    to: u16,
}

impl Drag {
    pub fn range(self, timeline: &TimelineStrip, area: Rect) -> TimeRange {
        let start = timeline.time_at(self.from.min(self.to), area.width);
        TimeRange {
            start,
            end: timeline.time_at(self.from.max(self.to).saturating_add(1), area.width),
        }
    }
}

impl Explorer {
    pub(super) fn click(&mut self, mouse: MouseEvent) {
        let at = Position {
            x: mouse.column,
            y: mouse.row,
        };
        self.refresh();
        let rows = if self.position.pane == Pane::Flame {
            1
        } else {
            WHEEL_ROWS
        };
        match (mouse.kind, self.popup.is_some()) {
            (MouseEventKind::ScrollUp, true) => self.press_in_popup(KeyCode::Up),
            (MouseEventKind::ScrollDown, true) => self.press_in_popup(KeyCode::Down),
            (MouseEventKind::Down(MouseButton::Left), true) if self.areas.options.contains(at) => {
                self.choose(Some(usize::from(at.y - self.areas.options.y)));
            }
            (MouseEventKind::Down(_), true) => self.popup = None,
            (MouseEventKind::ScrollUp, _) => self.step(Direction::Up, rows),
            (MouseEventKind::ScrollDown, _) => self.step(Direction::Down, rows),
            (MouseEventKind::Down(MouseButton::Left), _) => self.press_at(at),
            (MouseEventKind::Down(MouseButton::Right), _) => self.back(),
            (MouseEventKind::Drag(_), _) => {
                self.drag = self.drag.map(|drag| Drag { to: at.x, ..drag })
            }
            (MouseEventKind::Up(_), _) => self.end_drag(at.x),
            _ => {}
        }
    }

    fn press_at(&mut self, at: Position) {
        self.message = None;
        self.is_typing = false;
        let body = self.areas.body;
        if self.areas.timeline.contains(at) {
            self.drag = Some(Drag {
                from: at.x,
                to: at.x,
            });
        } else if let Some(tab) = self.areas.tabs.iter().position(|tab| tab.contains(at)) {
            self.show(Pane::ALL[tab]);
        } else if self.position.pane == Pane::Flame {
            let Some(frame) = self
                .areas
                .frames
                .iter()
                .find(|frame| frame.area.contains(at))
            else {
                return;
            };
            let path = frame.path.clone();
            if path == self.position.path {
                self.activate()
            } else {
                self.adjust(|position| position.path = path)
            }
        } else if body.contains(at) && at.y > body.y {
            let index = self.position.top + usize::from(at.y - body.y - 1);
            if Some(index) == self.position.cursor {
                self.activate()
            } else {
                self.point_at(index)
            }
        }
    }

    /// Selects the range that was dragged over. A click without a drag selects all of the time.
    fn end_drag(&mut self, column: u16) {
        let Some((drag, timeline)) = self.drag.take().zip(self.data.timeline.clone()) else {
            return;
        };
        let range = Drag { to: column, ..drag }.range(&timeline, self.areas.timeline);
        let slice = if drag.from == column || range.length() == 0 {
            TimeSlice::default()
        } else {
            timeline.slice(range, RangeEnds::Both)
        };
        self.select(|selection| selection.set_slice(slice));
    }
}
