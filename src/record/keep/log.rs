//! The keeper's thread: it appends records to the file, and has that rewritten as it fills.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::SizeLimit;
use super::piece::{Load, Piece};
use super::rewrite::{Carried, Draft, Rewrite, Rewritten};
use crate::diagnostics::{Error, Result};
use crate::model::Attachment;
use crate::record::records::EventSpec;
use crate::record::writer::{DataFile, FileHead, Trailer};

/// How often the file is flushed to the disk, which is what the failure of the machine can lose.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// A program that fills the file faster than this has its records wait in memory instead.
const REWRITE_INTERVAL: Duration = Duration::from_millis(250);
/// With this many bytes waiting in memory, the recorder waits for the rewrite.
const MAX_WAITING_BYTES: u64 = 32 << 20;
/// Likewise with this many times the work that may stay whole.
const MAX_WORK_FACTOR: u64 = 4;

pub enum Message {
    Records(Piece),
    Attachment(Attachment),
    End(Trailer),
}

/// A rewrite that is under way, and how many pieces from the front it has.
struct RunningRewrite {
    thread: JoinHandle<Result<Rewritten>>,
    pieces: usize,
}

/// All the records that are not in the past: those in the file, and then those that wait for room.
pub struct Log {
    limit: SizeLimit,
    head: Arc<FileHead>,
    /// The index and the description of the event that carries the heap's packets.
    heap: Option<(usize, EventSpec)>,
    file: DataFile<Arc<File>>,
    /// The first file, until it has its name.
    first_draft: Option<Draft>,
    published: VecDeque<Piece>,
    waiting: VecDeque<Piece>,
    waiting_bytes: u64,
    /// The work of all pieces.
    work: u64,
    /// The attachments that only a rewrite can store.
    attachments: Vec<Attachment>,
    /// It is `None` while a rewrite has it.
    carried: Option<Carried>,
    running: Option<RunningRewrite>,
    rewritten_at: Instant,
    synced_at: Instant,
    /// The room to leave for the sections that finish the file.
    reserved: u64,
}

impl Log {
    pub fn new(limit: SizeLimit, head: FileHead, heap: Option<(usize, EventSpec)>) -> Result<Self> {
        let (draft, file) = Draft::create(&limit.path, None, &head)?;
        let carried = Carried::default();
        Ok(Self {
            reserved: file.len() + limit.bytes / 64,
            limit,
            head: Arc::new(head),
            heap,
            file,
            first_draft: Some(draft),
            published: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            work: 0,
            attachments: Vec::new(),
            carried: Some(carried),
            running: None,
            rewritten_at: Instant::now(),
            synced_at: Instant::now(),
        })
    }

    /// A service that is restarted after a crash must not wipe out the recording of that crash.
    pub fn publish_first(&mut self) -> Result<()> {
        let (path, old) = (
            &self.limit.path,
            self.limit.path.with_added_extension("old"),
        );
        if path.exists() {
            std::fs::rename(path, &old).map_err(|error| Error::unwritable(&old, error))?;
        }
        let draft = self.first_draft.take();
        Ok(draft.map_or(Ok(()), |draft| draft.publish(self.file.file()))?)
    }

    /// The room for the past and the pieces.
    fn room(&self) -> u64 {
        self.limit
            .bytes
            .saturating_sub(self.head.len() + self.reserved)
    }

    /// The bytes of the past and of the pieces in the file.
    fn used(&self) -> u64 {
        self.file.len() - self.head.len()
    }

    fn is_fuller_than(&self, bytes: u64) -> bool {
        self.used() > bytes || self.work > self.limit.work() || !self.waiting.is_empty()
    }

    /// Takes messages until the recording ends. If it cannot go on, the file says why.
    pub fn run(mut self, messages: &Receiver<Message>) -> Result<()> {
        let outcome = self
            .take_messages(messages)
            .and_then(|trailer| self.finish(trailer));
        if let Err(error) = &outcome {
            self.running.take().map(|rewrite| rewrite.thread.join());
            let cause = std::error::Error::source(error)
                .map_or(error.to_string(), |cause| cause.to_string());
            self.file.note_failure(cause);
        }
        outcome
    }

    /// Returns what finishes the file, or `None` if the recorder has given up.
    fn take_messages(&mut self, messages: &Receiver<Message>) -> Result<Option<Trailer>> {
        loop {
            match messages.recv_timeout(Duration::from_millis(20)) {
                Ok(Message::Records(piece)) => {
                    self.waiting_bytes += piece.load.bytes;
                    self.work += piece.load.work;
                    self.waiting.push_back(piece);
                }
                Ok(Message::Attachment(attachment)) => self.attachments.push(attachment),
                Ok(Message::End(trailer)) => return Ok(Some(trailer)),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let is_pressed = self.waiting_bytes > MAX_WAITING_BYTES
                || self.work > MAX_WORK_FACTOR * self.limit.work();
            if is_pressed
                || self
                    .running
                    .as_ref()
                    .is_some_and(|one| one.thread.is_finished())
            {
                self.complete_rewrite()?;
            }
            self.append_waiting()?;
            if self.running.is_none()
                && (is_pressed || self.rewritten_at.elapsed() >= REWRITE_INTERVAL)
            {
                let is_full = self.is_fuller_than(self.room() / 4 * 3);
                let folded = if is_full { self.pieces_to_fold() } else { 0 };
                if folded > 0 || !self.attachments.is_empty() {
                    self.begin_rewrite(folded)?;
                }
            }
            if self.synced_at.elapsed() >= SYNC_INTERVAL {
                self.file.file().sync_data()?;
                self.synced_at = Instant::now();
            }
        }
    }

    /// Appends the waiting pieces for which there is room.
    fn append_waiting(&mut self) -> Result<()> {
        let room = self.room();
        let file = self.file.file().clone();
        while let free = room.saturating_sub(self.used())
            && let Some(mut piece) = self.waiting.pop_front_if(|piece| piece.load.bytes <= free)
        {
            self.waiting_bytes -= piece.load.bytes;
            piece.move_to(&file, &mut self.file)?;
            // A rewrite knows its pieces by their number.
            let last = self.published.back_mut().filter(|_| self.running.is_none());
            if !last.is_some_and(|last| last.absorb(&piece)) {
                self.published.push_back(piece);
            }
        }
        Ok(())
    }

    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.published.iter().chain(&self.waiting)
    }

    /// How many pieces from the front a rewrite should fold: the fewest whole segments that leave
    /// no more recent records than there is room for beside the past.
    fn pieces_to_fold(&self) -> usize {
        let room = self.room();
        let past = self.carried.as_ref().map_or(0, Carried::len);
        let allowed = Load {
            bytes: (room / 5 * 3)
                .saturating_sub(past)
                .clamp(room / 6, room / 2),
            work: self.limit.work() / 2,
        };
        let all: Load = self.pieces().map(|piece| piece.load).sum();
        let (mut folded, mut gone) = (0, Load::default());
        for (count, piece) in (1..).zip(self.pieces()) {
            gone = gone + piece.load;
            if piece.ends_segment {
                folded = count;
                if all.is_within(allowed + gone) {
                    break;
                }
            }
        }
        folded
    }

    fn begin_rewrite(&mut self, folded: usize) -> Result<()> {
        let mut old = Vec::from_iter(self.pieces().cloned());
        let pieces = old.len();
        let rewrite = Rewrite {
            path: self.limit.path.clone(),
            head: self.head.clone(),
            heap: self.heap.clone(),
            file: self.file.file().clone(),
            carried: self.carried.take().unwrap_or_default(),
            recent: old.split_off(folded),
            old,
            attachments: std::mem::take(&mut self.attachments),
            room: self.room(),
        };
        let thread = std::thread::Builder::new().spawn(|| rewrite.run());
        let thread = thread.map_err(|error| Error::system("start a thread", error))?;
        self.running = Some(RunningRewrite { thread, pieces });
        self.rewritten_at = Instant::now();
        Ok(())
    }

    /// Waits for any rewrite, brings its file up to date, and gives that the name.
    fn complete_rewrite(&mut self) -> Result<()> {
        let Some(RunningRewrite { thread, pieces }) = self.running.take() else {
            return Ok(());
        };
        let new = thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let later = new.left_over.iter().chain(self.pieces().skip(pieces));
        let waiting = later.map(|piece| piece.in_memory(self.file.file()));
        let waiting = waiting.collect::<Result<VecDeque<_>, _>>()?;
        self.waiting_bytes = waiting.iter().map(|piece| piece.load.bytes).sum();
        (self.published, self.waiting) = (new.copied.into(), waiting);
        self.work = self.pieces().map(|piece| piece.load.work).sum();
        self.carried = Some(new.carried);
        let old = std::mem::replace(&mut self.file, new.file);
        let outcome = self
            .append_waiting()
            .and_then(|()| Ok(new.draft.publish(self.file.file())?));
        if outcome.is_err() {
            self.file = old;
        }
        self.synced_at = Instant::now();
        outcome
    }

    /// Stores all that is left. Without a `trailer`, the file stays an unfinished one.
    fn finish(&mut self, trailer: Option<Trailer>) -> Result<()> {
        self.complete_rewrite()?;
        self.reserved = trailer.as_ref().map_or(0, Trailer::len);
        self.waiting.push_back(Piece::new(&[], 0, true));
        self.append_waiting()?;
        let is_full = self.is_fuller_than(self.room());
        if is_full || !self.attachments.is_empty() {
            self.begin_rewrite(if is_full { self.pieces_to_fold() } else { 0 })?;
            self.complete_rewrite()?;
        }
        // The past may have grown by the attachments.
        if !self.waiting.is_empty() {
            self.begin_rewrite(self.pieces_to_fold())?;
            self.complete_rewrite()?;
        }
        trailer.map_or(Ok(()), |trailer| self.file.finish(trailer))?;
        Ok(self.file.file().sync_data()?)
    }
}
