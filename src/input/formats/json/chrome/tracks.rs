//! The threads of a trace. Ids may be strings, and names may come at the end.

use super::export::Series;
use super::raw::Event;
use crate::model::{Catalog, Map, Slices, Thread, ThreadId};

/// Ids that are strings get numbers from here on, above any that a system gives out.
const FIRST_MADE_UP_ID: u32 = 1 << 31;

#[derive(Default)]
pub struct Track {
    process: String,
    thread: String,
    pub name: Option<String>,
    /// What it holds, if `trace convert` wrote it.
    pub series: Option<Series>,
}

#[derive(Default)]
pub struct Tracks {
    keys: Slices<u8>,
    /// The key and the number of the latest event's track. Writers list long runs of one thread's events.
    key: Vec<u8>,
    latest: usize,
    pub all: Vec<Track>,
    process_names: Map<String, String>,
}

impl Tracks {
    /// The number of an event's track.
    #[inline]
    pub fn of(&mut self, event: &Event<'_>) -> usize {
        let (pid, tid) = (event.pid.bare().as_bytes(), event.tid.bare().as_bytes());
        if matches!(self.key.strip_prefix(pid), Some([0, rest @ ..]) if rest == tid) {
            return self.latest;
        }
        self.key.clear();
        self.key.extend_from_slice(pid);
        self.key.push(0);
        self.key.extend_from_slice(tid);
        let track = self.keys.intern(&self.key) as usize;
        self.latest = track;
        if track == self.all.len() {
            self.all.push(Track {
                process: event.pid.text().into(),
                thread: event.tid.text().into(),
                ..Track::default()
            });
        }
        track
    }

    pub fn name_process(&mut self, event: &Event<'_>, name: String) {
        self.process_names.insert(event.pid.text().into(), name);
    }

    /// By track, a number that only the tracks of its process have.
    pub fn processes(&self) -> Vec<u32> {
        let mut known = Slices::default();
        self.all
            .iter()
            .map(|track| known.intern(track.process.as_bytes()))
            .collect()
    }

    /// By track.
    pub fn threads(&self, catalog: &mut Catalog) -> Vec<ThreadId> {
        let mut made_up = Slices::default();
        let mut make_up = |id: &str| FIRST_MADE_UP_ID.saturating_add(made_up.intern(id.as_bytes()));
        let mut threads = Vec::new();
        for track in &self.all {
            let pid = (!track.process.is_empty()).then(|| {
                track
                    .process
                    .parse()
                    .unwrap_or_else(|_| make_up(&track.process))
            });
            let id = track
                .thread
                .parse()
                .unwrap_or_else(|_| make_up(&track.thread).into());
            let (pid, id) = track
                .series
                .and_then(|series| series.ids)
                .unwrap_or((pid, id));
            let process_name = self
                .process_names
                .get(&track.process)
                .map(String::as_str)
                .or(as_name(&track.process));
            if let Some((pid, name)) = pid.zip(process_name) {
                catalog
                    .process_names
                    .insert(pid, catalog.strings.intern(name));
            }
            let name = catalog.strings.intern(
                track
                    .name
                    .as_deref()
                    .or(as_name(&track.thread))
                    .unwrap_or_default(),
            );
            threads.push(catalog.thread(Thread { id, pid, name }));
        }
        threads
    }
}

/// An id that is no number is a name.
fn as_name(id: &str) -> Option<&str> {
    Some(id).filter(|id| !id.is_empty() && id.parse::<i128>().is_err())
}
