//! Decompresses on another thread, a few blocks ahead of the parser.

use std::io::{self, Read};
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
        mut reader: impl Read + Send + 'static,
        explain: impl Fn(io::Error, u64) -> String + Send + 'static,
    ) -> Self {
        let (send_full, full) = sync_channel(8);
        let (spent, take_spent) = sync_channel::<Vec<u8>>(16);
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
}
