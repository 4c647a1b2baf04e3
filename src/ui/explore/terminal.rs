//! The terminal: taking it over, drawing on it, and giving it back however the explorer ends.

use std::io::{BufWriter, IsTerminal, Stdout, stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{
    self, DisableMouseCapture, EnableMouseCapture, Event, KeyEventKind, MouseEventKind,
};
use ratatui::crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, execute};
use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::diagnostics::{Error, Result};

/// A key that takes longer than this gets an answer meanwhile.
const PATIENCE: Duration = Duration::from_millis(60);
/// With no time at all, crossterm does not look for events.
const MOMENT: Duration = Duration::from_micros(500);
const WATCH: Duration = Duration::from_millis(100);
const WORKING: &str = " working... ";

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    shown: Buffer,
    has_mouse: bool,
}

fn failure(error: std::io::Error) -> Error {
    Error::system("use the terminal", error)
}

fn take() -> std::io::Result<()> {
    IS_TAKEN.store(true, Ordering::SeqCst);
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, cursor::Hide)
}

/// The terminal may be gone, and then there is nobody to tell of a failure.
fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        execute!(stdout(), DisableMouseCapture).ok();
        execute!(stdout(), LeaveAlternateScreen, cursor::Show).ok();
        disable_raw_mode().ok();
    }
}

impl Screen {
    pub fn open() -> Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, stdout()));
        let screen = Self {
            terminal: Terminal::new(backend).map_err(failure)?,
            shown: Buffer::default(),
            has_mouse: false,
        };
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report_panic(panic);
        }));
        crate::platform::signals::before_dying(Some(give_back));
        take().map_err(failure)?;
        // Resizes are noticed from the first look at the events on.
        event::poll(MOMENT).map_err(failure)?;
        Ok(screen)
    }

    /// Shows what `draw` makes of the screen's area.
    pub fn show(&mut self, draw: impl FnOnce(Rect) -> Buffer) -> Result<()> {
        let area = Rect::from(self.terminal.size().map_err(failure)?);
        let (drawing, drawn) = channel::<()>();
        let buffer = std::thread::scope(|scope| {
            let screen = &mut *self;
            scope.spawn(move || {
                if drawn.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                    screen.say_working(area);
                }
            });
            let buffer = draw(area);
            drop(drawing);
            buffer
        });
        self.shown = buffer;
        self.flush().map_err(failure)
    }

    fn say_working(&mut self, area: Rect) {
        if self.shown.area != area {
            self.shown = Buffer::empty(area);
        }
        if !area.is_empty() {
            let column = area.width.saturating_sub(WORKING.len() as u16);
            self.shown
                .set_string(column, area.height - 1, WORKING, Style::reset().reversed());
            // The drawing that follows reports any failure.
            self.flush().ok();
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        let shown = &self.shown;
        let copy = |frame: &mut ratatui::Frame<'_>| {
            for at in frame.area().intersection(shown.area).positions() {
                frame.buffer_mut()[at] = shown[at].clone();
            }
        };
        self.terminal.draw(copy).map(drop)
    }

    pub fn set_mouse(&mut self, is_wanted: bool) -> Result<()> {
        match (std::mem::replace(&mut self.has_mouse, is_wanted), is_wanted) {
            (false, true) => execute!(stdout(), EnableMouseCapture).map_err(failure),
            (true, false) => execute!(stdout(), DisableMouseCapture).map_err(failure),
            _ => Ok(()),
        }
    }

    /// Waits for an event, and takes all that have queued up, so that a held key never runs ahead of the screen.
    /// It gives up once `has_news` says that there is more to draw.
    pub fn next_events(&mut self, has_news: impl Fn() -> bool) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            if !event::poll(if events.is_empty() { WATCH } else { MOMENT }).map_err(failure)? {
                if !events.is_empty() || has_news() {
                    break;
                }
                // Under `nohup` no signal says that the terminal is gone.
                if !stdout().is_terminal() {
                    return Err(failure(std::io::ErrorKind::NotConnected.into()));
                }
                continue;
            }
            match event::read().map_err(failure)? {
                Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved => {}
                Event::Key(key) if key.kind == KeyEventKind::Release => {}
                #[cfg(unix)]
                Event::Key(key)
                    if key.code.is_char('z') && key.modifiers == event::KeyModifiers::CONTROL =>
                {
                    self.suspend().map_err(failure)?;
                    break;
                }
                other => events.push(other),
            }
        }
        Ok(events)
    }

    /// In raw mode, Ctrl-Z is a key like any other.
    #[cfg(unix)]
    fn suspend(&mut self) -> std::io::Result<()> {
        give_back();
        self.has_mouse = false;
        signal_hook::low_level::raise(signal_hook::consts::SIGTSTP)?;
        take()?;
        self.terminal.resize(self.terminal.size()?.into())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
        crate::platform::signals::before_dying(None);
    }
}
