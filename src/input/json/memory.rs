//! A few compressed kilobytes can hold gigabytes of JSON, and parsing multiplies that. serde and `Vec` abort when
//! memory runs out, so whatever is large first asks the allocator whether it will fit.
//!
//! That is done only where the process has a limit on its memory. The estimates are generous, and without a limit they
//! would refuse large profiles that fit.

use crate::model::{Error, Result};

/// Less than this is taken to fit, so that ordinary values and lists cost nothing to check.
const SMALL_BYTES: usize = 4 << 20;

/// A string is copied into several tables on its way to a report, and each of them grows by doubling.
const BYTES_PER_TEXT_BYTE: usize = 16;
/// Even the shortest array or object becomes a struct, or a list with an allocation of its own.
const BYTES_PER_CONTAINER: usize = 256;
/// A full list doubles, and later stages build lists of their own with an item for each of its items.
const LIST_GROWTH: usize = 8;

/// What becomes of a value.
#[derive(Clone, Copy)]
pub enum Usage {
    Kept,
    Skipped,
}

pub fn is_limited() -> bool {
    limit().is_some()
}

/// Whether there is memory to parse `text`, by a generous estimate.
#[inline]
pub fn can_parse(text: &str, usage: Usage) -> bool {
    text.len() < SMALL_BYTES || !is_limited() || is_available(estimate(text, usage))
}

#[cold]
fn estimate(text: &str, usage: Usage) -> usize {
    let containers: usize =
        [b'[', b'{'].map(|opener| memchr::memchr_iter(opener, text.as_bytes()).count()).iter().sum();
    match usage {
        Usage::Kept => text
            .len()
            .saturating_mul(BYTES_PER_TEXT_BYTE)
            .saturating_add(containers.saturating_mul(BYTES_PER_CONTAINER)),
        // serde keeps a byte for each level that is open, in a list that doubles.
        Usage::Skipped => containers.saturating_mul(2),
    }
}

/// Whether the allocator would give this many more bytes. They are not used, so asking is cheap.
pub fn is_available(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let is_available = bytes < SMALL_BYTES || !is_limited() || probe.try_reserve_exact(bytes).is_ok();
    // The optimiser may otherwise remove an allocation that nothing reads, and assume that it succeeded.
    std::hint::black_box(&mut probe);
    is_available
}

/// Adds to a list that grows with the input. `what` is the plural of `item`, for the error.
#[inline]
pub fn push<T>(what: &str, list: &mut Vec<T>, item: T) -> Result<()> {
    if list.len() == list.capacity() && !is_available(size_of_val(&list[..]).saturating_mul(LIST_GROWTH)) {
        return Err(exhausted(format_args!("its list of over {} {what}", list.len())));
    }
    list.push(item);
    Ok(())
}

/// The refusal of `what`, which does not fit.
#[cold]
pub fn exhausted(what: impl std::fmt::Display) -> Error {
    Error::input(match limit() {
        Some((bytes, flag)) => {
            format!("{what} is too large for the limit of {} MiB on memory (ulimit {flag})", bytes >> 20)
        }
        None => format!("{what} is too large for the memory available"),
    })
}

/// The lowest limit on this process's memory, in bytes, with the flag of `ulimit` that sets it.
#[cfg(target_os = "linux")]
fn limit() -> Option<(libc::rlim_t, &'static str)> {
    use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
    let soft = |(resource, flag)| Some((getrlimit(resource).ok()?.0, flag)).filter(|limit| limit.0 != RLIM_INFINITY);
    [(Resource::RLIMIT_AS, "-v"), (Resource::RLIMIT_DATA, "-d")].into_iter().filter_map(soft).min()
}

#[cfg(not(target_os = "linux"))]
fn limit() -> Option<(u64, &'static str)> {
    None
}
