//! Splits a reader's work between two threads: one fills buffers, and the other takes them in
//! order.

use std::sync::mpsc::{channel, sync_channel};

use crate::diagnostics::Result;
use crate::model::beside;

/// Hands over a full buffer, and returns one to fill next, which still has its old contents.
/// Returns `None` once no more are wanted.
pub type Exchange<'a, T> = &'a mut dyn FnMut(T) -> Option<T>;

/// Runs `fill` on a new thread, and gives each buffer that it fills to `take` on this one. `fill`
/// gets at most `ahead` buffers in front. Returns the result of `fill`, unless `take` fails.
#[inline]
pub fn relay<T: Default + Send, R: Send>(
    ahead: usize,
    fill: impl FnOnce(Exchange<'_, T>) -> R + Send,
    mut take: impl FnMut(&T) -> Result<()>,
) -> Result<R> {
    let (send, full) = sync_channel(ahead);
    let (give_back, spent) = channel();
    let mut exchange = move |buffer| {
        send.send(buffer)
            .ok()
            .map(|()| spent.try_recv().unwrap_or_default())
    };
    // Giving back fails only once the last buffer has been filled.
    let take_all = move || {
        full.into_iter()
            .try_for_each(|buffer| take(&buffer).map(|()| drop(give_back.send(buffer))))
    };
    let (filled, taken) = beside(move || fill(&mut exchange), take_all);
    taken.map(|()| filled)
}
