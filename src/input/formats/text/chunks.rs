//! Parses text on several threads, in chunks that end between records, and hands the results over
//! in order.

use std::collections::BTreeMap;
use std::sync::mpsc::sync_channel;
use std::sync::{Mutex, PoisonError};

use crate::diagnostics::Result;
use crate::input::io::source::{ByteWindow, too_long};
use crate::model::limits;

/// The usual size of a chunk: small enough to stay in the cache of the core that reads and then
/// parses it.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_WORKERS: usize = 8;

/// Parses chunks on one worker thread. It may keep state between chunks, such as the names that it
/// has already sent.
pub trait ChunkParser: Send {
    type Output: Send;

    /// Where the last record that starts in `text` starts. `text` may end inside a line.
    fn last_record(&self, text: &[u8]) -> Option<usize>;

    fn parse(&mut self, chunk: &[u8]) -> Self::Output;
}

/// Cuts the input into chunks that end between records. The workers take turns with it.
struct ChunkSplitter<'a> {
    source: &'a mut ByteWindow,
    /// The bytes that were read after the end of the last chunk, with which the next one starts.
    carried: Vec<u8>,
    /// How many chunks have been handed out.
    chunks: u64,
    has_ended: bool,
}

impl ChunkSplitter<'_> {
    /// Reads the next chunk into `buffer`, and returns its number, counted from 1, and its length.
    fn next(
        &mut self,
        buffer: &mut Vec<u8>,
        worker: &impl ChunkParser,
    ) -> Option<(u64, Result<usize>)> {
        if self.has_ended {
            return None;
        }
        self.chunks += 1;
        let mut length = self.carried.len();
        buffer.resize(buffer.len().max(length), 0);
        buffer[..length].copy_from_slice(&self.carried);
        let end = loop {
            let wanted = (length + CHUNK_BYTES.max(length)).min(limits::MAX_LINE_BYTES + 1);
            buffer.resize(buffer.len().max(wanted), 0);
            length += self.source.fill(&mut buffer[length..wanted]);
            self.has_ended = length < wanted;
            match worker.last_record(&buffer[..length]) {
                _ if self.has_ended => break length,
                Some(start @ 1..) => break start,
                _ if length > limits::MAX_LINE_BYTES => {
                    self.has_ended = true;
                    return Some((
                        self.chunks,
                        Err(too_long(self.source.offset() - length as u64)),
                    ));
                }
                _ => {}
            }
        };
        self.carried.clear();
        self.carried.extend(&buffer[end..length]);
        Some((self.chunks, Ok(end)))
    }
}

/// Parses all of `source`. `take` gets the result of each chunk in the order of the input, with the
/// index of the worker that parsed it.
pub fn parse<W: ChunkParser>(
    source: &mut ByteWindow,
    new_worker: impl Fn() -> W,
    mut take: impl FnMut(usize, W::Output) -> Result<()>,
) -> Result<()> {
    let is_small = source.peek(CHUNK_BYTES).len() < CHUNK_BYTES;
    let workers = if is_small {
        1
    } else {
        rayon::current_num_threads().min(MAX_WORKERS)
    };
    let splitter = &Mutex::new(ChunkSplitter {
        source,
        carried: Vec::new(),
        chunks: 0,
        has_ended: false,
    });
    std::thread::scope(|scope| {
        let (send, results) = sync_channel(workers * 4);
        for index in 0..workers {
            let send = send.clone();
            let mut worker = new_worker();
            let mut buffer = Vec::new();
            scope.spawn(move || {
                loop {
                    let next = splitter
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .next(&mut buffer, &worker);
                    let Some((number, length)) = next else { return };
                    if send
                        .send((
                            number,
                            (index, length.map(|length| worker.parse(&buffer[..length]))),
                        ))
                        .is_err()
                    {
                        return;
                    }
                }
            });
        }
        drop(send);
        let mut early = BTreeMap::new();
        let mut due = 1;
        for (number, result) in results {
            early.insert(number, result);
            while let Some((index, parsed)) = early.remove(&due) {
                take(index, parsed?)?;
                due += 1;
            }
        }
        Ok(())
    })
}
