//! The flame graph, with its root at the top.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::Explorer;
use super::position::Direction;
use super::theme::FAINT;
use crate::profile::{EntryId, LazyNodeId, LazyTree};
use crate::render::text::escape_controls;
use crate::symbols::shorten;

/// A frame that was drawn, with the path that a click on it selects.
pub struct FlameFrame {
    pub path: Vec<EntryId>,
    pub area: Rect,
}

/// A node, and the columns that it spans before rounding.
#[derive(Clone, Copy)]
struct PlacedNode {
    id: LazyNodeId,
    left: f64,
    width: f64,
}

impl PlacedNode {
    fn columns(self) -> std::ops::Range<u16> {
        self.left.round() as u16..(self.left + self.width).round() as u16
    }
}

impl Explorer {
    /// Shortens the cursor's path and the zoom to what the current tree has, and zooms in if the
    /// cursor's frame is too thin to see.
    pub(super) fn clamp_flame_cursor(&mut self) {
        let profile = &self.data.profile;
        let position = &mut self.position;
        let mut tree = self.data.tree(position.is_reversed);
        let picked = tree.find(profile, &position.path);
        position.path = tree.path(picked);
        let shared = position
            .zoom
            .iter()
            .zip(&position.path)
            .take_while(|(zoomed, picked)| zoomed == picked)
            .count();
        if shared < position.path.len() {
            position.zoom.truncate(shared);
        }
        let columns = u128::from(self.areas.body.width.max(1));
        loop {
            let zoomed = tree.find(profile, &position.zoom);
            position.zoom = tree.path(zoomed);
            let is_visible = u128::from(tree.node(picked).total) * columns
                >= u128::from(tree.node(zoomed).total);
            match position.path.get(position.zoom.len()) {
                Some(&next) if !is_visible => position.zoom.push(next),
                _ => return,
            }
        }
    }

    /// The first `count` levels of the graph. Each has the nodes that are at least half a column
    /// wide, from left to right.
    fn levels(&self, width: u16, count: usize) -> Vec<Vec<PlacedNode>> {
        let profile = &self.data.profile;
        let mut tree = self.data.tree(self.position.is_reversed);
        let mut levels = vec![vec![PlacedNode {
            id: LazyTree::ROOT,
            left: 0.0,
            width: f64::from(width),
        }]];
        while levels.len() < count {
            let zoomed = self.position.zoom.get(levels.len() - 1);
            let mut level = Vec::new();
            for parent in &levels[levels.len() - 1] {
                let scale = parent.width / tree.node(parent.id).total.max(1) as f64;
                let mut left = parent.left;
                for id in tree.children(profile, parent.id) {
                    let node = tree.node(id);
                    let placed = PlacedNode {
                        id,
                        left,
                        width: node.total as f64 * scale,
                    };
                    left += placed.width;
                    match zoomed {
                        Some(&zoomed) if node.function == zoomed => {
                            level.push(PlacedNode { id, ..*parent })
                        }
                        None if !placed.columns().is_empty() && placed.width >= 0.5 => {
                            level.push(placed)
                        }
                        _ => {}
                    }
                }
            }
            if level.is_empty() {
                break;
            }
            levels.push(level);
        }
        levels
    }

    pub(super) fn draw_flame(&mut self, area: Rect, buffer: &mut Buffer) {
        let height = usize::from(area.height);
        let depth = self.position.path.len();
        let below = (height / 3).min(height - 1);
        let top = self
            .position
            .top
            .min(depth)
            .max((depth + below + 1).saturating_sub(height));
        let levels = self.levels(area.width, top + height);
        self.position.top = top.min(levels.len().saturating_sub(height));
        let matches = self.data.matches(&self.position.search);
        let mut tree = self.data.tree(self.position.is_reversed);
        let picked = tree.find(&self.data.profile, &self.position.path);
        self.areas.frames.clear();
        for (y, level) in (area.y..area.bottom()).zip(&levels[self.position.top..]) {
            for placed in level {
                let node = tree.node(placed.id);
                let is_root = placed.id == LazyTree::ROOT;
                let label = if is_root {
                    "all"
                } else {
                    self.data.label(node.function)
                };
                let style = match placed.id {
                    id if id == picked => self.theme.flame_cursor(),
                    _ if node.depth < self.position.zoom.len() => FAINT,
                    _ => self
                        .theme
                        .flame(label, !is_root && matches[node.function.index()]),
                };
                let columns = placed.columns();
                let frame = Rect {
                    x: area.x + columns.start,
                    y,
                    width: columns.len() as u16,
                    height: 1,
                };
                buffer.set_style(frame, style);
                buffer.set_stringn(
                    frame.x,
                    y,
                    format!("▏{}", fitted(label, columns.len() - 1)),
                    columns.len(),
                    style,
                );
                self.areas.frames.push(FlameFrame {
                    path: tree.path(placed.id),
                    area: frame,
                });
            }
        }
    }

    pub(super) fn move_in_flame(&mut self, direction: Direction, count: usize) {
        self.is_stale = true;
        for _ in 0..count {
            match self.neighbour_in_flame(direction) {
                Some(path) => self.position.path = path,
                None => return,
            }
        }
    }

    fn neighbour_in_flame(&self, direction: Direction) -> Option<Vec<EntryId>> {
        let depth = self.position.path.len();
        let level = match direction {
            Direction::Left | Direction::Right => self
                .levels(self.areas.body.width, depth + 1)
                .get(depth)?
                .clone(),
            Direction::Up | Direction::Down => Vec::new(),
        };
        let mut tree = self.data.tree(self.position.is_reversed);
        let picked = tree.find(&self.data.profile, &self.position.path);
        let at = level.iter().position(|placed| placed.id == picked);
        let beside = |step: isize| Some(level.get(at?.checked_add_signed(step)?)?.id);
        let next = match direction {
            Direction::Up => tree.node(picked).parent,
            Direction::Down if depth < self.position.zoom.len() => {
                Some(tree.find(&self.data.profile, &self.position.zoom[..=depth]))
            }
            Direction::Down => tree.children(&self.data.profile, picked).first().copied(),
            Direction::Left => beside(-1),
            Direction::Right => beside(1),
        };
        next.map(|id| tree.path(id))
    }
}

/// As much of a label as fits: first without its arguments, then without its scopes, and then cut.
fn fitted(label: &str, room: usize) -> String {
    let mut text = escape_controls(label).into_owned();
    if text.chars().count() > room && room > 1 {
        text = shorten(&text);
    }
    while let Some((_, rest)) = text
        .split_once("::")
        .filter(|_| text.chars().count() > room)
    {
        text = rest.to_owned();
    }
    match text.chars().count() {
        length if length <= room => text,
        _ if room < 3 => String::new(),
        _ => text.chars().take(room - 1).chain(['…']).collect(),
    }
}
