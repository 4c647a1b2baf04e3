//! The explorer's styles. Without colour, the same meanings are carried by bold, reversed and
//! underlined text.

use std::hash::BuildHasher;

use ratatui::style::{Color, Style};

#[derive(Clone, Copy)]
pub struct Theme {
    pub has_colour: bool,
}

pub const PLAIN: Style = Style::new();
pub const FAINT: Style = Style::new().dim();
pub const STRONG: Style = Style::new().bold();
pub const CURSOR: Style = Style::new().reversed();

impl Theme {
    fn coloured(self, colour: Color) -> Style {
        if self.has_colour {
            PLAIN.fg(colour)
        } else {
            PLAIN
        }
    }

    pub fn accent(self) -> Style {
        self.coloured(Color::Cyan)
    }

    pub fn warning(self) -> Style {
        self.coloured(Color::Yellow).bold()
    }

    pub fn found(self) -> Style {
        self.coloured(Color::Magenta).bold().underlined()
    }

    /// The style for a share of the weight. The larger it is, the more it stands out.
    pub fn heat(self, percent: f64) -> Style {
        match percent {
            20.0.. => self.coloured(Color::Red).bold(),
            5.0.. => self.coloured(Color::Yellow),
            1.0.. => PLAIN,
            _ => FAINT,
        }
    }

    /// The style of a frame of the flame graph. A function has the same colour wherever it is.
    pub fn flame(self, label: &str, is_found: bool) -> Style {
        const WARM: [u8; 8] = [209, 215, 216, 221, 222, 214, 180, 210];
        const FOUND: u8 = 177;
        if !self.has_colour {
            return if is_found { self.found() } else { PLAIN };
        }
        let pick = foldhash::quality::FixedState::default().hash_one(label) as usize % WARM.len();
        PLAIN
            .fg(Color::Indexed(16))
            .bg(Color::Indexed(if is_found { FOUND } else { WARM[pick] }))
    }

    pub fn flame_cursor(self) -> Style {
        if self.has_colour {
            STRONG.fg(Color::Indexed(231)).bg(Color::Indexed(25))
        } else {
            CURSOR.bold()
        }
    }
}
