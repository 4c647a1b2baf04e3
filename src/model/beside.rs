//! Runs two jobs at once on plain threads, for when one may block or must stay on this thread.

/// Runs `there` on a new thread and `here` on this one, and returns both results.
///
/// Whatever `here` owns is dropped before the other thread is joined. So moving one end of a
/// channel into `here` lets `there` finish.
#[inline]
pub fn beside<A: Send, B>(there: impl FnOnce() -> A + Send, here: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let thread = scope.spawn(there);
        let own = here();
        (
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            own,
        )
    })
}
