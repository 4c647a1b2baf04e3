//! The thread that loads a followed recording again whenever it changes, and works out what the
//! explorer is showing of it, so that keys wait for neither.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Setback;
use super::files::{FileStamp, WatchedFile};
use crate::diagnostics::{Error, Result};
use crate::input::Origin;
use crate::model::Map;
use crate::profile::{EntryId, Fingerprint, Prefetch};
use crate::recording::{Inputs, Recording, Retain, load};
use crate::reports::annotate::Annotator;
use crate::ui::explore::evaluator::{DetachedEvaluator, Evaluator};
use crate::ui::explore::position::{Pane, Selection};
use crate::ui::explore::{ExplorerInput, first_selection};

/// How often the files are looked at.
const POLL: Duration = Duration::from_millis(100);
/// The least time from the start of one load to the start of the next.
const MIN_PERIOD: Duration = Duration::from_secs(1);
/// A load that failed is tried again after this long even if no file has changed, since the cause
/// may have been a missing binary, a lack of memory or a view that the user has left since.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

/// What the explorer is showing, in terms that hold for any load of the recording.
#[derive(Clone)]
pub struct Shown {
    pub selection: Selection,
    pub pane: Pane,
    pub is_reversed: bool,
    pub shows_instructions: bool,
    pub function: Option<Fingerprint>,
}

/// A recording as it was just loaded.
pub struct Update {
    pub recording: Arc<Recording>,
    /// The files that it was read from, under the names that they have now.
    pub inputs: Inputs,
    /// It has the data of `selection` ready.
    pub evaluator: DetachedEvaluator,
    pub selection: Selection,
    /// The id that each function has in this load.
    pub rows: Map<Fingerprint, EntryId>,
}

/// What the explorer and the loading thread tell each other.
#[derive(Default)]
struct Mailbox {
    /// `None` until there is a first view.
    shown: Option<Shown>,
    is_paused: bool,
    /// Nothing more is loaded until this has been taken, so at most two loads are in memory.
    news: Option<Result<Update, Setback>>,
}

fn lock(mailbox: &Mutex<Mailbox>) -> MutexGuard<'_, Mailbox> {
    mailbox.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The explorer's end of the loading thread. The thread ends some time after this is dropped, and
/// is not waited for, so that quitting never waits for a load.
pub struct Loader {
    mailbox: Arc<Mutex<Mailbox>>,
    thread: JoinHandle<()>,
}

impl Loader {
    pub fn start(input: ExplorerInput, files: Vec<WatchedFile>) -> Result<Self> {
        let mailbox = Arc::default();
        let thread = LoadingThread {
            mailbox: Arc::downgrade(&mailbox),
            input,
            files,
            prefetch: None,
        };
        let thread = std::thread::Builder::new()
            .spawn(|| thread.run())
            .map_err(|error| Error::system("start a thread", error))?;
        Ok(Self { mailbox, thread })
    }

    pub fn set_shown(&self, shown: Shown) {
        lock(&self.mailbox).shown = Some(shown);
    }

    pub fn is_paused(&self) -> bool {
        lock(&self.mailbox).is_paused
    }

    pub fn toggle_pause(&self) {
        lock(&self.mailbox).is_paused ^= true;
    }

    /// Whether [`take_news`](Self::take_news) has something to return.
    pub fn has_news(&self) -> bool {
        let mailbox = lock(&self.mailbox);
        (mailbox.news.is_some() && !mailbox.is_paused) || self.thread.is_finished()
    }

    /// The outcome of the latest load, unless it has been taken or following is paused. Fails if
    /// the thread has panicked, which has also given the terminal back.
    pub fn take_news(&self) -> Result<Option<Result<Update, Setback>>> {
        if self.thread.is_finished() {
            return Err(Error::input("the recording could not be loaded"));
        }
        let mut mailbox = lock(&self.mailbox);
        let is_paused = mailbox.is_paused;
        Ok(mailbox.news.take_if(|_| !is_paused))
    }
}

struct LoadingThread {
    mailbox: Weak<Mutex<Mailbox>>,
    input: ExplorerInput,
    files: Vec<WatchedFile>,
    /// The views of the latest load that are still to be cached. That is only worth doing while the
    /// files stay as they are.
    prefetch: Option<Prefetch>,
}

impl LoadingThread {
    fn run(mut self) {
        let mut tried: Option<Vec<FileStamp>> = None;
        let mut retry_at = None;
        while let Some(mailbox) = self.mailbox.upgrade() {
            let started = Instant::now();
            // The stamps are from before the load, so a change during it leads to another.
            let stamps: Result<Vec<_>, _> = self.files.iter_mut().map(WatchedFile::stamp).collect();
            let is_awaited = {
                let mailbox = lock(&mailbox);
                mailbox.news.is_none() && !mailbox.is_paused
            };
            let is_due = stamps.as_ref().ok() != tried.as_ref()
                || stamps.is_err()
                || retry_at.is_some_and(|time| started >= time);
            if !(is_awaited && is_due) {
                let is_busy = !is_due && self.prefetch.as_mut().is_some_and(Prefetch::step);
                if !is_busy {
                    std::thread::sleep(POLL);
                }
                continue;
            }
            tried = None;
            let news = stamps.and_then(|stamps| {
                tried = Some(stamps);
                self.load(&mailbox)
            });
            retry_at =
                matches!(news, Err(Setback::Failed(_))).then(|| Instant::now() + RETRY_PERIOD);
            lock(&mailbox).news = Some(news);
            std::thread::sleep(rest_after(started.elapsed()));
        }
    }

    fn load(&mut self, mailbox: &Mutex<Mailbox>) -> Result<Update, Setback> {
        self.prefetch = None;
        let paths = self.files.iter().map(|file| file.path.clone());
        let inputs = Inputs {
            origins: paths.map(Origin::Path).collect(),
            ..self.input.inputs.clone()
        };
        let recording = Arc::new(load(&inputs, Retain::everything())?);
        let shown = lock(mailbox).shown.clone();
        let (selection, profile) = match &shown {
            Some(Shown { selection, .. }) => {
                (selection.clone(), recording.view(&selection.resolved())?)
            }
            None => first_selection(&recording, &self.input)?,
        };
        let tables = &profile.tables;
        let rows: Map<_, _> = (tables.entries.ids())
            .filter(|&id| tables.row(id) == id)
            .map(|row| (tables.fingerprint(row), row))
            .collect();
        let is_empty = profile.series.is_empty();
        let (mut evaluator, prefetch) =
            Evaluator::of_followed(Arc::clone(&recording), &selection, profile)?;
        // An input may have events that the selection leaves out, and then the pane says so.
        if is_empty && evaluator.choices.is_empty() {
            let names: Vec<_> = inputs.origins.iter().map(Origin::name).collect();
            let verb = if names.len() == 1 { "has" } else { "have" };
            let message = format!("{} {verb} no events yet", names.join(", "));
            return Err(Setback::NotYet(message));
        }
        if let Some(shown) = shown {
            let data = evaluator.data(&selection)?;
            let function = shown.function.and_then(|function| rows.get(&function));
            let function = function.copied().filter(|&row| data.weights(row).is_some());
            // Each of these leaves its result in `data`, where the pane will find it.
            match (shown.pane, function) {
                (Pane::Tree | Pane::Flame, _) => drop(data.tree(shown.is_reversed)),
                (Pane::Causes, _) => _ = evaluator.causes(&data),
                (Pane::Callers, Some(function)) => drop(data.neighbours(function)),
                (Pane::Source, Some(function)) => {
                    let sources = self.input.sources.clone();
                    let annotator = &mut Annotator::new(&recording, &inputs, sources)?;
                    drop(evaluator.listing(&data, annotator, function, shown.shows_instructions));
                }
                (Pane::Table, _) | (Pane::Callers | Pane::Source, None) => {}
            }
        }
        self.prefetch = Some(prefetch);
        Ok(Update {
            recording,
            inputs,
            evaluator: evaluator.detach(),
            selection,
            rows,
        })
    }
}

/// How long to wait after a load that took this long, so that loading takes at most half the time.
fn rest_after(load_time: Duration) -> Duration {
    MIN_PERIOD.saturating_sub(load_time).max(load_time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_are_a_second_apart_and_take_at_most_half_the_time() {
        for (load, rest) in [(0, 1000), (200, 800), (500, 500), (700, 700), (9000, 9000)] {
            let [load, rest] = [load, rest].map(Duration::from_millis);
            assert_eq!(rest_after(load), rest);
        }
    }
}
