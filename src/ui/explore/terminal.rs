//! The terminal: taking it over, drawing on it, and giving it back however the explorer ends.

use std::io::{BufWriter, IsTerminal, Stdout, stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crossterm::event::{
    self, DisableMouseCapture, EnableMouseCapture, Event, KeyEventKind, MouseEventKind,
};
use crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::diagnostics::{Error, Result};

/// If a frame takes longer than this to prepare, the screen says "working..." meanwhile.
const BUSY_NOTICE_DELAY: Duration = Duration::from_millis(60);
/// The shortest wait for events. With a timeout of zero, crossterm does not look for any.
const MIN_POLL: Duration = Duration::from_micros(500);
/// How often an idle explorer checks for a finished timeline and for a closed terminal.
const IDLE_POLL: Duration = Duration::from_millis(100);
const WORKING: &str = " working... ";

static IS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);

/// The terminal in raw mode, on its alternate screen. It is restored on drop, on a panic and on a
/// fatal signal.
pub struct FullScreen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    shown: Buffer,
    has_mouse: bool,
}

fn terminal_error(error: std::io::Error) -> Error {
    Error::system("use the terminal", error)
}

fn take_over_terminal() -> std::io::Result<()> {
    IS_TAKEN_OVER.store(true, Ordering::SeqCst);
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, cursor::Hide)
}

/// Undoes [`take_over_terminal`]. Failures are ignored: the terminal may be gone, and then there is
/// nobody to tell.
fn restore_terminal() {
    if IS_TAKEN_OVER.swap(false, Ordering::SeqCst) {
        execute!(stdout(), DisableMouseCapture).ok();
        execute!(stdout(), LeaveAlternateScreen, cursor::Show).ok();
        disable_raw_mode().ok();
    }
}

impl FullScreen {
    pub fn open() -> Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, stdout()));
        let screen = Self {
            terminal: Terminal::new(backend).map_err(terminal_error)?,
            shown: Buffer::default(),
            has_mouse: false,
        };
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            report_panic(panic);
        }));
        crate::platform::signals::before_dying(Some(restore_terminal));
        take_over_terminal().map_err(terminal_error)?;
        // crossterm notices resizes only after its first poll.
        event::poll(MIN_POLL).map_err(terminal_error)?;
        Ok(screen)
    }

    /// Shows what `draw` makes of the screen's area.
    pub fn show(&mut self, draw: impl FnOnce(Rect) -> Buffer) -> Result<()> {
        let area = Rect::from(self.terminal.size().map_err(terminal_error)?);
        let (drawing, drawn) = channel::<()>();
        let buffer = std::thread::scope(|scope| {
            let screen = &mut *self;
            scope.spawn(move || {
                if drawn.recv_timeout(BUSY_NOTICE_DELAY) == Err(RecvTimeoutError::Timeout) {
                    screen.say_working(area);
                }
            });
            let buffer = draw(area);
            drop(drawing);
            buffer
        });
        self.shown = buffer;
        self.flush().map_err(terminal_error)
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
            (false, true) => execute!(stdout(), EnableMouseCapture).map_err(terminal_error),
            (true, false) => execute!(stdout(), DisableMouseCapture).map_err(terminal_error),
            _ => Ok(()),
        }
    }

    /// Waits for an event, and takes all that have queued up, so that a held key never runs ahead
    /// of the screen. It gives up once `has_news` says that there is more to draw.
    pub fn next_events(&mut self, has_news: impl Fn() -> bool) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            if !event::poll(if events.is_empty() {
                IDLE_POLL
            } else {
                MIN_POLL
            })
            .map_err(terminal_error)?
            {
                if !events.is_empty() || has_news() {
                    break;
                }
                // Under `nohup` no signal says that the terminal is gone.
                if !stdout().is_terminal() {
                    return Err(terminal_error(std::io::ErrorKind::NotConnected.into()));
                }
                continue;
            }
            match event::read().map_err(terminal_error)? {
                Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved => {}
                Event::Key(key) if key.kind == KeyEventKind::Release => {}
                #[cfg(unix)]
                Event::Key(key)
                    if key.code.is_char('z') && key.modifiers == event::KeyModifiers::CONTROL =>
                {
                    self.suspend().map_err(terminal_error)?;
                    break;
                }
                other => events.push(other),
            }
        }
        Ok(events)
    }

    /// Stops the process until the shell resumes it. In raw mode Ctrl-Z is an ordinary key, so this
    /// has to be done by hand.
    #[cfg(unix)]
    fn suspend(&mut self) -> std::io::Result<()> {
        restore_terminal();
        self.has_mouse = false;
        signal_hook::low_level::raise(signal_hook::consts::SIGTSTP)?;
        take_over_terminal()?;
        self.terminal.resize(self.terminal.size()?.into())
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        restore_terminal();
        crate::platform::signals::before_dying(None);
    }
}
