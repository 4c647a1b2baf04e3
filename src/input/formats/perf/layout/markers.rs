//! The context markers in a call chain (`PERF_CONTEXT_*`). They are not addresses, but say whose
//! addresses follow: the kernel's, a process's or a guest's.

use super::attr::PerfSample;
use super::words::numbers;

/// Every value from this one up is a marker.
pub const FIRST_MARKER: u64 = -4095i64 as u64;
pub const KERNEL: u64 = -128i64 as u64;
pub const USER: u64 = -512i64 as u64;
/// Says that the user part comes in a later record. The word after this marker is a cookie that
/// identifies that record.
pub const USER_DEFERRED: u64 = -640i64 as u64;

/// The cookie of the record that will complete this sample's chain, if it is incomplete.
pub fn deferred_cookie(sample: &PerfSample<'_>) -> Option<u64> {
    let mut last = numbers(sample.chain).rev();
    last.next().filter(|_| last.next() == Some(USER_DEFERRED))
}

/// Whether a sample's stack follows from its call chain alone. The chain must start with a marker
/// and an address, and must not be completed by branch records or by a later record.
#[inline]
pub fn is_self_contained(sample: &PerfSample<'_>) -> bool {
    let mut chain = numbers(sample.chain);
    let starts_well = chain.next() >= Some(FIRST_MARKER)
        && chain.next().is_some_and(|first| first < FIRST_MARKER);
    starts_well && sample.calls.is_empty() && deferred_cookie(sample).is_none()
}

/// Which address space the addresses after a marker are in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ChainContext {
    Kernel,
    User,
    /// The space of a hypervisor or a guest, whose mappings we do not know.
    Foreign,
}

impl ChainContext {
    #[inline]
    pub fn after(marker: u64) -> Self {
        match marker {
            KERNEL => Self::Kernel,
            USER => Self::User,
            _ => Self::Foreign,
        }
    }
}

/// Whether the recorder that unwound `chain` marked it as cut, with a last marker that no address
/// follows.
#[inline]
pub fn is_marked_cut(chain: &[u8]) -> bool {
    numbers(chain).next_back() == Some(USER)
}
