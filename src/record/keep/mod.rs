//! Keeps a recording within a fixed size, for `--keep`, and readable under its own name throughout.
//!
//! ```text
//! header | summed past | its scans and accounts | live threads and mappings | recent records
//! ```
//!
//! The writer hands its records to a [`Keeper`], in *segments* that can each be read without those
//! before. The keeper's thread (`log`) appends them to the file. When that is nearly full, a
//! `rewrite` folds the oldest segments into the past, and writes a new file beside the old one,
//! which then takes the name. Appending goes on meanwhile.
//!
//! A rewrite reads the old records as any report would, so the sums mean what the events did:
//!
//! | Module | Job |
//! |---|---|
//! | `fold` | The sink that sums samples, waits and blocks by step |
//! | `past` | Thins the sums out until they fit, and encodes them |
//! | `processes` | Carries the threads and the mappings that are still there over the cut |
//! | `symbols` | Keeps the names of generated code within their share |

mod fold;
mod log;
mod past;
mod piece;
mod processes;
mod rewrite;
mod symbols;

use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use log::{Log, Message};
use piece::{Load, Piece};

use super::records::EventSpec;
use super::writer::{FileHead, Trailer};
use crate::diagnostics::{Error, Result};
use crate::model::Attachment;

/// How long records may wait to be handed to the keeper's thread.
const SEND_INTERVAL: Duration = Duration::from_millis(100);

/// Where a recording of fixed size goes.
#[derive(Debug, Clone)]
pub struct SizeLimit {
    pub path: PathBuf,
    pub bytes: u64,
}

impl SizeLimit {
    /// The [work](Load::work) of the records that may stay whole.
    fn work(&self) -> u64 {
        (self.bytes / 8).max(8 << 20)
    }
}

/// The writer's end of a recording of fixed size.
pub struct Keeper {
    /// The load at which a segment is full.
    full_segment: Load,
    /// The log, until its thread is started.
    unstarted: Option<Log>,
    thread: Option<(SyncSender<Message>, JoinHandle<Result<()>>)>,
    sent_at: Instant,
    /// The load of the open segment's records that have been sent.
    segment: Load,
    /// The work of the heap's packets that have not been sent.
    unsent_work: u64,
}

impl Keeper {
    /// Prepares the file, but leaves its name to any other until there are records.
    pub fn new(limit: SizeLimit, head: FileHead, heap: Option<(usize, EventSpec)>) -> Result<Self> {
        const MAX_SEGMENT_BYTES: u64 = 8 << 20;
        Ok(Self {
            full_segment: Load {
                bytes: (limit.bytes / 16).min(MAX_SEGMENT_BYTES),
                work: limit.work() / 8,
            },
            unstarted: Some(Log::new(limit, head, heap)?),
            thread: None,
            sent_at: Instant::now(),
            segment: Load::default(),
            unsent_work: 0,
        })
    }

    /// Gives the file its name. An earlier file of that name is moved aside.
    fn start(&mut self) -> Result<()> {
        if let Some(mut log) = self.unstarted.take() {
            let (sender, receiver) = sync_channel(256);
            log.publish_first()?;
            let thread = std::thread::Builder::new().spawn(move || log.run(&receiver));
            let thread = thread.map_err(|error| Error::system("start a thread", error))?;
            self.thread = Some((sender, thread));
        }
        Ok(())
    }

    pub fn note_work(&mut self, work: u64) {
        self.unsent_work += work;
    }

    /// Whether the open segment should end, given the bytes that have not been sent.
    #[inline]
    pub fn is_segment_full(&self, unsent: usize) -> bool {
        !(self.segment + self.unsent(unsent)).is_within(self.full_segment)
    }

    #[inline]
    fn unsent(&self, bytes: usize) -> Load {
        Load {
            bytes: bytes as u64,
            work: self.unsent_work,
        }
    }

    pub fn is_due(&self) -> bool {
        self.sent_at.elapsed() >= SEND_INTERVAL
    }

    /// Hands whole records over, and takes the `attachments` that are in none. With
    /// `ends_segment`, later records do not depend on these.
    pub fn send(
        &mut self,
        records: &[u8],
        attachments: &mut Vec<Attachment>,
        ends_segment: bool,
    ) -> Result<()> {
        attachments
            .drain(..)
            .try_for_each(|one| self.post(Message::Attachment(one)))?;
        let load = self.unsent(records.len());
        self.segment = if ends_segment {
            Load::default()
        } else {
            self.segment + load
        };
        (self.unsent_work, self.sent_at) = (0, Instant::now());
        self.post(Message::Records(Piece::new(
            records,
            load.work,
            ends_segment,
        )))
    }

    fn post(&mut self, message: Message) -> Result<()> {
        self.start()?;
        match self.thread.as_ref().map(|(sender, _)| sender.send(message)) {
            Some(Ok(())) => Ok(()),
            _ => self.join(),
        }
    }

    /// Completes the file.
    pub fn finish(mut self, trailer: Trailer) -> Result<()> {
        self.post(Message::End(trailer))?;
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        let Some((sender, thread)) = self.thread.take() else {
            return Err(Error::output(std::io::Error::other(
                "an earlier write failed",
            )));
        };
        drop(sender);
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Keeper {
    /// A recording that fails keeps all that it has so far.
    fn drop(&mut self) {
        self.join().ok();
    }
}
