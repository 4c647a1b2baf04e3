//! Splits a reader's work between two threads: one fills buffers, and the other takes them in order.

use std::sync::mpsc::{channel, sync_channel};

use crate::diagnostics::Result;
use crate::model::beside;

/// Takes a full buffer and gives one to fill, with its old contents. `None` if no more are wanted.
pub type Exchange<'a, T> = &'a mut dyn FnMut(T) -> Option<T>;

/// Runs `fill` on a new thread, at most `ahead` buffers before `take`, and returns what it does.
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
