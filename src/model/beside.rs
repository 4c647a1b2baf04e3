//! Two jobs at once, where one of them may block or must stay on this thread.

/// Runs `there` on a new thread and `here` on this one. What `here` owns is dropped before `there` is waited for, so a
/// channel's end that moves into it lets `there` finish.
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
