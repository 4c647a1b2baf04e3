//! `--follow`, which keeps the explorer up to date with files that are still being written.
//!
//! A [`Loader`] reads them from the start each time that they change. Ids differ from one load to
//! the next, so `carry_over` finds the user's place again by the identity of each function.

mod carry_over;
mod files;
mod loader;

use crossterm::event::{Event, KeyCode, KeyModifiers};
use files::WatchedFile;
use loader::{Loader, Shown, Update};
use ratatui::buffer::Buffer;
use ratatui::text::Span;
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::terminal::FullScreen;
use super::{Explorer, ExplorerExit, ExplorerInput};
use crate::diagnostics::{Error, Result};
use crate::render::text::{duration, escape_controls};
use crate::reports::annotate::SourceOptions;
use crate::symbols::Locator;

/// Why a load gave nothing to show.
enum Setback {
    /// A file is missing or has no events, as is usual before its recorder has got going.
    NotYet(String),
    Failed(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Setback {
    fn message(&self) -> String {
        match self {
            Self::NotYet(message) => message.clone(),
            Self::Failed(error) => error.message_with_hint(),
        }
    }
}

/// The state of an explorer that follows its inputs.
pub struct Following {
    loader: Loader,
    sources: SourceOptions,
    /// Why the view is not of the files as they are now, if the latest load gave nothing.
    setback: Option<Setback>,
}

impl Explorer {
    /// Takes over the terminal, waits for the inputs to have events, and shows them as they change
    /// until the user quits.
    pub fn follow(input: ExplorerInput) -> Result<ExplorerExit> {
        let files = input
            .inputs
            .origins
            .iter()
            .map(|origin| match origin.path() {
                Some(path) => WatchedFile::new(path.to_owned()),
                None => Err(Self::cannot_follow(&origin.name())),
            });
        let files = files.collect::<Result<_>>()?;
        // Waiting would not mend a mistake in these flags.
        input.view.events.filter.slice.check()?;
        Locator::new(input.inputs.symbol_options.clone())?;
        let loader = Loader::start(input.clone(), files)?;
        let mut screen = FullScreen::open()?;
        let Some(update) = wait_for_first(&loader, &mut screen)? else {
            return Ok(ExplorerExit::default());
        };
        let sources = input.sources.clone();
        let mut input = ExplorerInput {
            inputs: update.inputs,
            ..input
        };
        input.invocation.set_files(&input.inputs.origins);
        let evaluator = update.evaluator.attach();
        let mut explorer = Self::open(update.recording, input, evaluator, update.selection)?;
        explorer.following = Some(Following {
            loader,
            sources,
            setback: None,
        });
        explorer.run_on(screen)
    }

    /// The error for `--follow` with an input that is not a file.
    pub fn cannot_follow(name: &str) -> Error {
        Error::usage(format!(
            "--follow needs a regular file, which it can read again, and {name} is not one"
        ))
    }

    pub(super) fn has_reload(&self) -> bool {
        self.following
            .as_ref()
            .is_some_and(|following| following.loader.has_news())
    }

    /// Moves on to the latest load, if there is a new one, and tells the loader what to prepare in
    /// the next.
    pub(super) fn keep_up(&mut self) -> Result<()> {
        let Some(mut following) = self.following.take() else {
            return Ok(());
        };
        self.refresh();
        if let Some(news) = following.loader.take_news()? {
            let outcome = news.and_then(|update| Ok(self.adopt(update, &following.sources)?));
            following.setback = outcome.err();
        }
        let position = &self.position;
        following.loader.set_shown(Shown {
            selection: position.selection.clone(),
            pane: position.pane,
            is_reversed: position.is_reversed,
            shows_instructions: position.shows_instructions,
            function: position.function.and_then(|row| self.data.fingerprint(row)),
        });
        self.following = Some(following);
        Ok(())
    }

    pub(super) fn toggle_pause(&self) {
        if let Some(following) = &self.following {
            following.loader.toggle_pause();
        }
    }

    /// The key that pauses or resumes, and what it would do now.
    pub(super) fn pause_hint(&self) -> Option<(&'static str, &'static str)> {
        let is_paused = self.following.as_ref()?.loader.is_paused();
        Some(("p", if is_paused { "resume" } else { "pause" }))
    }

    /// The end of the title, which says whether the view is kept up to date and how far it goes.
    pub(super) fn follow_status(&self) -> Option<Span<'static>> {
        let following = self.following.as_ref()?;
        let (state, style) = match following.setback {
            _ if following.loader.is_paused() => ("paused", self.theme.warning()),
            Some(_) => ("out of date", self.theme.warning()),
            None => ("following", self.theme.accent()),
        };
        let text = match self.evaluator.extent() {
            Some(extent) => format!(" {state}, up to {}", duration(extent.length())),
            None => format!(" {state}"),
        };
        Some(Span::styled(text, style))
    }

    /// Why the latest load gave nothing to show, if it did not.
    pub(super) fn reload_failure(&self) -> Option<String> {
        let setback = self.following.as_ref()?.setback.as_ref()?;
        let message = format!("Not reloaded: {}", setback.message());
        Some(escape_controls(&message).into_owned())
    }
}

/// Says what is being waited for until there is something to show. If the user quits first, it
/// returns `None`, or the failure that was on the screen.
fn wait_for_first(loader: &Loader, screen: &mut FullScreen) -> Result<Option<Update>> {
    let mut setback = None;
    loop {
        match loader.take_news()? {
            Some(Ok(update)) => return Ok(Some(update)),
            Some(Err(latest)) => setback = Some(latest),
            None => {}
        }
        let text = match &setback {
            Some(setback) => format!(
                "Waiting for a recording: {}\n\nq quits.",
                escape_controls(&setback.message())
            ),
            None => "Reading the recording; q quits.".to_owned(),
        };
        screen.show(|area| {
            let mut buffer = Buffer::empty(area);
            let paragraph = Paragraph::new(text).wrap(Wrap { trim: true });
            paragraph.render(area, &mut buffer);
            buffer
        })?;
        if screen.next_events(|| loader.has_news())?.iter().any(quits) {
            return match setback {
                Some(Setback::Failed(error)) => Err(error),
                Some(Setback::NotYet(_)) | None => Ok(None),
            };
        }
    }
}

fn quits(event: &Event) -> bool {
    let Event::Key(key) = event else {
        return false;
    };
    let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
    key.code == KeyCode::Char(if is_control { 'c' } else { 'q' })
}
