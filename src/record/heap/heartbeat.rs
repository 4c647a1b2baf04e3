//! Increments the ring's heartbeat counter, which tells a recorded program that the recorder is
//! busy rather than stopped. The program then keeps waiting for room, and drops no calls.
//!
//! A sampled program waits just 50 ms for a recorder that has been stopped. Ordinary work takes
//! longer than that: reading the page table of a large process, or waiting for a CPU. So the beats
//! come from a thread that does nothing else.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::protocol::HeapRing;

/// The beats end once the reader has made no progress for this long, unless it has announced a long
/// pause. A disk that hangs must not hang the program too.
const MAX_UNANNOUNCED_PAUSE: Duration = Duration::from_secs(2);
/// Several beats fit in one timeout, so that a late one does not make a writer give up.
const BEATS_PER_TIMEOUT: u32 = 5;

/// Beats until `long_pauses` is closed. The reader sends `true` on that channel before work that
/// may take any time, such as a scan, and `false` after it.
pub fn beat(ring: &HeapRing, stall_timeout: Duration, long_pauses: &Receiver<bool>) {
    // The reader moves `tail` as it reads, and updates `cycles` each time that it polls the ring.
    let progress = || [&ring.tail, &ring.cycles].map(|counter| counter.0.load(Relaxed));
    let (mut last_progress, mut progressed_at) = (progress(), Instant::now());
    let mut is_in_long_pause = false;
    loop {
        let message = long_pauses.recv_timeout(stall_timeout / BEATS_PER_TIMEOUT);
        if is_in_long_pause || progress() != last_progress {
            (last_progress, progressed_at) = (progress(), Instant::now());
        }
        match message {
            Ok(has_begun) => is_in_long_pause = has_begun,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        // With nothing unread, a writer that still waits will get no answer, and must time out.
        let has_unread = ring.head.0.load(Relaxed) != ring.tail.0.load(Relaxed);
        if is_in_long_pause || has_unread && progressed_at.elapsed() < MAX_UNANNOUNCED_PAUSE {
            ring.heartbeat.0.fetch_add(1, Relaxed);
        }
    }
}
