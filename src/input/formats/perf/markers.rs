//! The values in a call chain that are not addresses.

use super::attr::Sample;
use super::words::numbers;

/// Values in a call chain that say whose addresses follow.
pub const FIRST_MARKER: u64 = -4095i64 as u64;
pub const KERNEL: u64 = -128i64 as u64;
pub const USER: u64 = -512i64 as u64;
/// The user part comes in a later record, which the number after this marker identifies.
pub const USER_DEFERRED: u64 = -640i64 as u64;

/// The cookie of the record that will complete this sample's chain, if it is incomplete.
pub fn deferred_cookie(sample: &Sample<'_>) -> Option<u64> {
    let mut last = numbers(sample.chain).rev();
    last.next().filter(|_| last.next() == Some(USER_DEFERRED))
}

/// Whether a sample's stack follows from its chain alone: that has a frame, says whose it is, and lacks nothing.
#[inline]
pub fn is_self_contained(sample: &Sample<'_>) -> bool {
    let mut chain = numbers(sample.chain);
    let starts_well = chain.next() >= Some(FIRST_MARKER)
        && chain.next().is_some_and(|first| first < FIRST_MARKER);
    starts_well && sample.calls.is_empty() && deferred_cookie(sample).is_none()
}

/// Whose addresses follow a marker.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Context {
    Kernel,
    User,
    /// A hypervisor's or a guest's.
    Foreign,
}

impl Context {
    #[inline]
    pub fn after(marker: u64) -> Self {
        match marker {
            KERNEL => Self::Kernel,
            USER => Self::User,
            _ => Self::Foreign,
        }
    }
}

/// Whether the recorder that unwound `chain` marked it as cut, with a last marker that no address follows.
#[inline]
pub fn is_marked_cut(chain: &[u8]) -> bool {
    numbers(chain).next_back() == Some(USER)
}
