//! The terminal explorer. Keys and the mouse change a [`Navigation`], which says what is selected
//! and where the cursor is. Before each frame is drawn, the [`Evaluator`] turns the selection into
//! [`ViewData`], and the current pane lists its rows from that.

mod chrome;
mod commands;
mod evaluator;
mod flame;
mod follow;
mod keys;
mod list;
mod mouse;
mod popups;
mod position;
mod rows;
mod search;
mod terminal;
mod theme;
mod timeline;
mod view_data;

use std::rc::Rc;
use std::sync::Arc;

use evaluator::Evaluator;
use follow::Following;
use popups::Popup;
use position::{Navigation, Pane, Selection};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rows::PaneRow;
use terminal::FullScreen;
use theme::Theme;
use timeline::TimelineStrip;
use view_data::ViewData;

use super::flags::{CommandLine, Invocation};
use crate::diagnostics::{Result, Warning};
use crate::profile::{EntryId, Profile, View};
use crate::recording::{Inputs, Recording};
use crate::reports::annotate::{Annotator, SourceOptions};
use crate::reports::{choices, own_code};

/// What an explorer starts from.
#[derive(Clone)]
pub(crate) struct ExplorerInput {
    pub inputs: Inputs,
    pub view: View,
    /// The view to open on instead, if the user's own code explains most of the weight.
    pub own_view: Option<View>,
    pub sources: SourceOptions,
    /// What is needed beside a view to write the command that prints it.
    pub invocation: Invocation,
    /// The flags that gave `sources`, for the `annotate` command.
    pub source_flags: CommandLine,
    pub has_colour: bool,
}

/// What is left to say once the terminal is restored.
#[derive(Default)]
pub(crate) struct ExplorerExit {
    /// The commands that were on the screen.
    pub commands: Vec<String>,
    /// The warnings of the first view, or of the last if the inputs were followed.
    pub warnings: Vec<Warning>,
}

/// The state of the explorer. Its methods are spread over this folder by topic: keys, mouse, rows
/// and drawing.
pub(crate) struct Explorer {
    evaluator: Evaluator,
    annotator: OwnedAnnotator,
    /// `None` unless the inputs are loaded again as they change.
    following: Option<Following>,
    invocation: Invocation,
    source_flags: CommandLine,
    theme: Theme,
    position: Navigation,
    /// The earlier positions, which going back restores from the end.
    history: Vec<Navigation>,
    /// The data of the selection, as of the last [`refresh`](Self::refresh).
    data: Rc<ViewData>,
    /// The rows of the current pane, as of the last [`refresh`](Self::refresh).
    pane_rows: Vec<PaneRow>,
    /// Whether the position has changed since the last [`refresh`](Self::refresh).
    is_stale: bool,
    popup: Option<Popup>,
    /// Whether keys are being typed into the search.
    is_typing: bool,
    /// A line that is shown in place of the hints, until the next key.
    message: Option<String>,
    /// Where things were last drawn, for the mouse and for paging.
    areas: chrome::ScreenAreas,
    drag: Option<mouse::Drag>,
    is_done: bool,
}

self_cell::self_cell!(
    /// An annotator with the recording that it borrows, so that both can be replaced by a reload.
    struct OwnedAnnotator {
        owner: (Arc<Recording>, Inputs),
        #[not_covariant]
        dependent: Annotator,
    }
);

impl OwnedAnnotator {
    fn of(recording: Arc<Recording>, inputs: Inputs, sources: SourceOptions) -> Result<Self> {
        Self::try_new((recording, inputs), |(recording, inputs)| {
            Annotator::new(recording, inputs, sources)
        })
    }
}

impl Explorer {
    /// Works out the first view, which may take a while. Nothing is drawn yet.
    pub fn new(recording: Recording, input: ExplorerInput) -> Result<Self> {
        let recording = Arc::new(recording);
        let (selection, profile) = first_selection(&recording, &input)?;
        let evaluator = Evaluator::new(Arc::clone(&recording), &selection, profile)?;
        Self::open(recording, input, evaluator, selection)
    }

    fn open(
        recording: Arc<Recording>,
        input: ExplorerInput,
        mut evaluator: Evaluator,
        selection: Selection,
    ) -> Result<Self> {
        let data = evaluator.data(&selection)?;
        Ok(Self {
            annotator: OwnedAnnotator::of(recording, input.inputs, input.sources)?,
            position: Navigation::new(selection, Pane::first_for(data.profile.weight())),
            theme: Theme {
                has_colour: input.has_colour,
            },
            evaluator,
            invocation: input.invocation.with_times_in_seconds(),
            source_flags: input.source_flags,
            data,
            following: None,
            history: Vec::new(),
            pane_rows: Vec::new(),
            is_stale: true,
            popup: None,
            is_typing: false,
            message: None,
            areas: chrome::ScreenAreas::default(),
            drag: None,
            is_done: false,
        })
    }

    /// Takes over the terminal until the user quits.
    pub fn run(self) -> Result<ExplorerExit> {
        self.run_on(FullScreen::open()?)
    }

    fn run_on(mut self, mut screen: FullScreen) -> Result<ExplorerExit> {
        let mut warnings = self.data.profile.warnings().to_vec();
        let mut events = Vec::new();
        while !self.is_done {
            let mut outcome = Ok(());
            screen.show(|area| {
                // Events come first, since they were meant for the load that is on the screen.
                events.drain(..).for_each(|event| self.handle(event));
                if !self.is_done {
                    outcome = self.keep_up();
                }
                self.draw(area)
            })?;
            outcome?;
            // Text can be selected only while the terminal has the mouse.
            screen.set_mouse(!matches!(self.popup, Some(Popup::Command)))?;
            if !self.is_done {
                let timeline = self
                    .data
                    .timeline
                    .as_deref()
                    .filter(|_| self.areas.lacks_heights);
                events = screen.next_events(|| {
                    timeline.is_some_and(TimelineStrip::has_heights) || self.has_reload()
                })?;
            }
        }
        if self.following.is_some() {
            warnings = self.data.profile.warnings().to_vec();
        }
        let commands = if matches!(self.popup, Some(Popup::Command)) {
            self.commands()
        } else {
            Vec::new()
        };
        Ok(ExplorerExit { commands, warnings })
    }

    /// Brings the data and the rows up to date. A selection that cannot be evaluated is undone,
    /// with a message.
    fn refresh(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        match self.evaluator.data(&self.position.selection) {
            Ok(data) => self.data = data,
            Err(error) => {
                self.show_message(error.message_with_hint());
                self.position.selection = self.data.selection.clone();
            }
        }
        if self.position.pane == Pane::Causes && !self.counts_waits() {
            self.position.pane = Pane::Table;
        }
        self.rebuild_rows();
    }

    fn show_message(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    fn counts_waits(&self) -> bool {
        self.data.profile.weight().counts_waits()
    }

    /// The panes that apply to the current weight. The last one, of causes, is only for waits.
    fn panes(&self) -> &'static [Pane] {
        &Pane::ALL[..Pane::ALL.len() - usize::from(!self.counts_waits())]
    }

    /// Changes the position, as a step that going back undoes.
    fn navigate(&mut self, change: impl FnOnce(&mut Navigation)) {
        self.history.push(self.position.clone());
        self.adjust(change);
    }

    /// Changes the position without adding a step to the history.
    fn adjust(&mut self, change: impl FnOnce(&mut Navigation)) {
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
                .and_then(PaneRow::function)
                .or(self.position.function),
        }
    }

    fn item(&self) -> Option<&PaneRow> {
        self.pane_rows.get(self.position.cursor?)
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

/// The selection to open on, with its profile: the input's `view`, or the same weight in its
/// `own_view`.
fn first_selection(recording: &Recording, input: &ExplorerInput) -> Result<(Selection, Profile)> {
    let whole = Selection {
        choice: choices::opening_choice(recording, &input.view),
        view: input.view.clone(),
    };
    if let Some(view) = input.own_view.clone() {
        let own = Selection {
            view,
            ..whole.clone()
        };
        let profile = recording.view(&own.resolved())?;
        // The pane of causes already charges each wait to a line of the user's.
        let opens_on_functions = Pane::first_for(profile.weight()) != Pane::Causes;
        if opens_on_functions && own_code::explains_most([&profile]) {
            return Ok((own, profile));
        }
    }
    let profile = recording.view(&whole.resolved())?;
    Ok((whole, profile))
}
