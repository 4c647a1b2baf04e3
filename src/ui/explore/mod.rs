//! The terminal explorer: a position in a recording, the keys that change it, and the panes that show it.

mod calls;
mod chrome;
mod commands;
mod figures;
mod flame;
mod items;
mod keys;
mod library;
mod list;
mod mouse;
mod names;
mod popups;
mod position;
mod terminal;
mod theme;
mod timeline;

use std::rc::Rc;
use std::sync::Arc;

use figures::Figures;
use items::Item;
use library::Library;
use popups::Popup;
use position::{Pane, Position, Selection};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use terminal::Screen;
use theme::Theme;
use timeline::Timeline;

use super::flags::{CommandLine, Invocation};
use crate::diagnostics::{Result, Warning};
use crate::profile::{EntryId, View};
use crate::recording::{Inputs, Recording};
use crate::reports::annotate::{Annotator, SourceOptions};
use crate::reports::choices::WeightChoice;

/// What an explorer starts from.
pub(crate) struct Start<'a> {
    pub recording: &'a Arc<Recording>,
    pub inputs: &'a Inputs,
    pub view: View,
    pub sources: SourceOptions,
    /// What is needed beside a view to write the command that prints it.
    pub invocation: Invocation,
    /// The flags that gave `sources`, for the `annotate` command.
    pub source_flags: CommandLine,
    pub has_colour: bool,
}

/// What is left to say once the terminal is restored.
pub(crate) struct Farewell {
    /// The commands that were on the screen.
    pub commands: Vec<String>,
    /// Those of the first view.
    pub warnings: Vec<Warning>,
}

pub(crate) struct Explorer<'a> {
    library: Library,
    annotator: Annotator<'a>,
    invocation: Invocation,
    source_flags: CommandLine,
    theme: Theme,
    position: Position,
    history: Vec<Position>,
    /// Those of the position, as of the last [`refresh`](Self::refresh). So are the items.
    figures: Rc<Figures>,
    items: Vec<Item>,
    is_stale: bool,
    popup: Option<Popup>,
    /// Keys go to the search.
    is_typing: bool,
    /// Shown in place of the hints, until the next key.
    message: Option<String>,
    /// Where things were last drawn, for the mouse and for paging.
    areas: chrome::Areas,
    drag: Option<mouse::Drag>,
    is_done: bool,
}

impl<'a> Explorer<'a> {
    /// Works out the first view, which may take a while. Nothing is drawn yet.
    pub fn new(
        Start {
            recording,
            inputs,
            view,
            sources,
            invocation,
            source_flags,
            has_colour,
        }: Start<'a>,
    ) -> Result<Self> {
        let selection = Selection {
            choice: recording.choice_of_ticks(&view),
            view,
        };
        let mut library = Library::new(Arc::clone(recording), &selection)?;
        let figures = library.figures(&selection)?;
        Ok(Self {
            annotator: Annotator::new(recording, inputs, sources)?,
            position: Position::new(selection, Pane::first_for(figures.profile.weight())),
            theme: Theme { has_colour },
            library,
            invocation: invocation.with_times_in_seconds(),
            source_flags,
            figures,
            history: Vec::new(),
            items: Vec::new(),
            is_stale: true,
            popup: None,
            is_typing: false,
            message: None,
            areas: chrome::Areas::default(),
            drag: None,
            is_done: false,
        })
    }

    /// Takes over the terminal until the user quits.
    pub fn run(mut self) -> Result<Farewell> {
        let warnings = self.figures.profile.warnings().to_vec();
        let mut screen = Screen::open()?;
        let mut events = Vec::new();
        while !self.is_done {
            screen.show(|area| {
                events.drain(..).for_each(|event| self.handle(event));
                self.draw(area)
            })?;
            // Text can be selected only while the terminal has the mouse.
            screen.set_mouse(!matches!(self.popup, Some(Popup::Command)))?;
            if !self.is_done {
                let timeline = self
                    .figures
                    .timeline
                    .as_deref()
                    .filter(|_| self.areas.lacks_heights);
                events = screen.next_events(|| timeline.is_some_and(Timeline::has_heights))?;
            }
        }
        let commands = if matches!(self.popup, Some(Popup::Command)) {
            self.commands()
        } else {
            Vec::new()
        };
        Ok(Farewell { commands, warnings })
    }

    /// Brings the figures and the items up to date. A selection that cannot be shown is taken back.
    fn refresh(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        match self.library.figures(&self.position.selection) {
            Ok(figures) => self.figures = figures,
            Err(error) => {
                self.tell(error.to_string());
                self.position.selection = self.figures.selection.clone();
            }
        }
        if self.position.pane == Pane::Causes && !self.counts_waits() {
            self.position.pane = Pane::Table;
        }
        self.list_items();
    }

    fn tell(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    fn counts_waits(&self) -> bool {
        WeightChoice::counts_waits(self.figures.profile.weight())
    }

    /// Those that have something to show of this weight.
    fn panes(&self) -> &'static [Pane] {
        &Pane::ALL[..Pane::ALL.len() - usize::from(!self.counts_waits())]
    }

    /// Changes the position, as a step that going back undoes.
    fn go(&mut self, change: impl FnOnce(&mut Position)) {
        self.history.push(self.position.clone());
        self.adjust(change);
    }

    fn adjust(&mut self, change: impl FnOnce(&mut Position)) {
        change(&mut self.position);
        self.is_stale = true;
    }

    /// The function under the cursor, or else the one that the pane is about.
    fn function(&self) -> Option<EntryId> {
        match self.position.pane {
            Pane::Flame => self.position.path.last().copied(),
            Pane::Source => self.position.function,
            _ => self
                .item()
                .and_then(Item::function)
                .or(self.position.function),
        }
    }

    fn item(&self) -> Option<&Item> {
        self.items.get(self.position.cursor?)
    }

    fn draw(&mut self, area: Rect) -> Buffer {
        let mut buffer = Buffer::empty(area);
        if !self.is_done {
            self.refresh();
            self.draw_all(&mut buffer);
        }
        buffer
    }
}
