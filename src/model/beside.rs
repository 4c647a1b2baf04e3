//! Runs two jobs at once, of which one must stay on this thread.

/// Runs `there` on a new thread and `here` on this one, and returns both results. Either may block.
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

/// Like [`beside`], for jobs that never wait for each other. It uses a thread of the pool, since the
/// kernel often starts a new one on the same CPU, and takes tens of milliseconds to move it.
#[inline]
pub fn beside_in_pool<A: Send, B>(
    there: impl FnOnce() -> A + Send,
    here: impl FnOnce() -> B,
) -> (A, B) {
    let mut other = None;
    let own = rayon::in_place_scope(|scope| {
        scope.spawn(|_| other = Some(there()));
        here()
    });
    (other.expect("a scope waits for its jobs"), own)
}
