//! Decompresses on another thread, a few blocks ahead of the parser.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// Free room at the front of a block, where the end of the one before can go so that the block need not be copied.
pub const HEADROOM: usize = 16 << 10;
const BLOCK_BYTES: usize = 256 << 10;

/// A buffer, and where its bytes end. They start after the headroom.
pub type Block = (Vec<u8>, usize);

pub struct Ahead {
    full: Receiver<io::Result<Block>>,
    spent: SyncSender<Vec<u8>>,
}

impl Ahead {
    /// `explain` words a failure, given how many bytes came before it.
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

    /// `None` at the end.
    pub fn next(&self) -> io::Result<Option<Block>> {
        self.full.recv().ok().transpose()
    }

    pub fn give_back(&self, buffer: Vec<u8>) {
        // A buffer that is not taken back is simply freed.
        self.spent.try_send(buffer).ok();
    }
}
