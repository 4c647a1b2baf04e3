//! The fixed-size form in which JFR events are sorted by time.

/// One event, without its payload. It is plain data so that the sorter can spill it to disk, and
/// records are ordered by their fields: by time, and then by position in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct JfrRecord {
    /// When the event started, in nanoseconds since 1970.
    pub time: u64,
    /// The event's sequence number in the file.
    pub number: u64,
    /// The event's weight, in the unit of its role.
    pub period: u64,
    /// The nanoseconds from the first sample of a batch to its last, or 0 for any other event.
    pub span: u64,
    /// The address of the block, or of the lock that is waited for, or 0.
    pub address: u64,
    /// The number inside its `KindId`.
    pub kind: u32,
    /// The number inside its `ThreadId`.
    pub thread: u32,
    /// The number inside its `StackId`.
    pub stack: u32,
    /// 1 if the thread waits for a lock, and otherwise 0.
    pub is_lock: u32,
}
