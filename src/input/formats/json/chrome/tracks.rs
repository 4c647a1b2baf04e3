//! The tracks of a trace: one for each distinct pair of `pid` and `tid`. Those may be strings, and
//! their names may come at the end, so tracks only become threads once all is read.

use super::export::ExportedSeries;
use super::raw_event::ChromeEvent;
use crate::model::{Catalog, Map, SliceInterner, Thread, ThreadId};

/// Ids that are strings get numbers from here on, above any that a system gives out.
const FIRST_SYNTHETIC_ID: u32 = 1 << 31;

/// The `pid` and `tid` that some events share, as text, and what the metadata says of them.
#[derive(Default)]
pub struct ChromeTrack {
    process: String,
    thread: String,
    pub name: Option<String>,
    /// The series that the track holds, if `trace convert` wrote it.
    pub series: Option<ExportedSeries>,
}

/// Numbers tracks in the order in which they first appear.
#[derive(Default)]
pub struct ChromeTracks {
    /// The key of each track: its `pid`, a zero byte, and its `tid`.
    keys: SliceInterner<u8>,
    /// The key of the latest event's track, whose index is `latest`. This saves most lookups, since
    /// writers list long runs of one thread's events.
    key: Vec<u8>,
    latest: usize,
    pub all: Vec<ChromeTrack>,
    process_names: Map<String, String>,
}

impl ChromeTracks {
    /// The index in `all` of an event's track, which is added if it is new.
    #[inline]
    pub fn index_of(&mut self, event: &ChromeEvent<'_>) -> usize {
        let (pid, tid) = (
            event.pid.unquoted().as_bytes(),
            event.tid.unquoted().as_bytes(),
        );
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
            self.all.push(ChromeTrack {
                process: event.pid.text().into(),
                thread: event.tid.text().into(),
                ..ChromeTrack::default()
            });
        }
        track
    }

    pub fn name_process(&mut self, event: &ChromeEvent<'_>, name: String) {
        self.process_names.insert(event.pid.text().into(), name);
    }

    /// For each track, a number that identifies its process.
    pub fn processes(&self) -> Vec<u32> {
        let mut known = SliceInterner::default();
        self.all
            .iter()
            .map(|track| known.intern(track.process.as_bytes()))
            .collect()
    }

    /// Declares a thread for each track, and returns them in the order of the tracks.
    pub fn threads(&self, catalog: &mut Catalog) -> Vec<ThreadId> {
        let mut synthetic_ids = SliceInterner::default();
        let mut synthetic_id =
            |id: &str| FIRST_SYNTHETIC_ID.saturating_add(synthetic_ids.intern(id.as_bytes()));
        let mut threads = Vec::new();
        for track in &self.all {
            let pid = (!track.process.is_empty()).then(|| {
                track
                    .process
                    .parse()
                    .unwrap_or_else(|_| synthetic_id(&track.process))
            });
            let id = track
                .thread
                .parse()
                .unwrap_or_else(|_| synthetic_id(&track.thread).into());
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

/// An id that is not a number also serves as a name.
fn as_name(id: &str) -> Option<&str> {
    Some(id).filter(|id| !id.is_empty() && id.parse::<i128>().is_err())
}
