//! Decompresses on another thread, a few blocks ahead of the parser.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// Free bytes at the front of each block. The unconsumed end of the previous block is copied there,
/// which is cheaper than appending the new block to it.
pub const HEADROOM: usize = 16 << 10;
const BLOCK_BYTES: usize = 256 << 10;

/// A buffer, and the index at which its data ends. The data starts at [`HEADROOM`].
pub type ReadAheadBlock = (Vec<u8>, usize);

/// The receiving end of a thread that reads a stream in blocks.
pub struct ReadAhead {
    full: Receiver<io::Result<ReadAheadBlock>>,
    /// Returns buffers to the thread, which fills them again.
    spent: SyncSender<Vec<u8>>,
}

impl ReadAhead {
    /// Starts reading `reader` on a new thread. `explain` writes the message for a failure, given
    /// how many bytes were read before it.
    pub fn spawn(
        reader: impl Read + Send + 'static,
        explain: impl Fn(io::Error, u64) -> String + Send + 'static,
    ) -> Self {
        Self::with_lead(8 * BLOCK_BYTES, reader, explain)
    }

    /// Like [`spawn`](Self::spawn), for a thread that may get `lead` bytes ahead.
    pub fn with_lead(
        lead: usize,
        mut reader: impl Read + Send + 'static,
        explain: impl Fn(io::Error, u64) -> String + Send + 'static,
    ) -> Self {
        let (send_full, full) = sync_channel(lead / BLOCK_BYTES);
        let (spent, take_spent) = sync_channel::<Vec<u8>>(2 * lead / BLOCK_BYTES);
        std::thread::spawn(move || {
            let mut total = 0u64;
            loop {
                let mut block = take_spent.try_recv().unwrap_or_default();
                block.resize(HEADROOM + BLOCK_BYTES, 0);
                let outcome = match reader.read(&mut block[HEADROOM..]) {
                    Ok(0) => return,
                    Ok(count) => {
                        total += count as u64;
                        Ok((block, HEADROOM + count))
                    }
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Err(error) => Err(io::Error::other(explain(error, total))),
                };
                let failed = outcome.is_err();
                if send_full.send(outcome).is_err() || failed {
                    return;
                }
            }
        });
        Self { full, spent }
    }

    /// Waits for the next block. Returns `None` at the end of the stream.
    pub fn next(&self) -> io::Result<Option<ReadAheadBlock>> {
        self.full.recv().ok().transpose()
    }

    /// Offers a buffer to the thread for reuse.
    pub fn give_back(&self, buffer: Vec<u8>) {
        // A buffer that is not taken back is simply freed.
        self.spent.try_send(buffer).ok();
    }

    pub fn into_reader(self) -> impl BufRead {
        BlockReader {
            ahead: self,
            block: Vec::new(),
            unread: 0..0,
        }
    }
}

/// Reads the blocks of a [`ReadAhead`] as one stream.
struct BlockReader {
    ahead: ReadAhead,
    block: Vec<u8>,
    unread: Range<usize>,
}

impl BufRead for BlockReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty()
            && let Some((block, end)) = self.ahead.next()?
        {
            self.ahead
                .give_back(std::mem::replace(&mut self.block, block));
            self.unread = HEADROOM..end;
        }
        Ok(&self.block[self.unread.clone()])
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count;
    }
}

impl Read for BlockReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
