//! What a recording says of the machine that made it.

/// The Linux machine that made a recording.
#[derive(Debug, Default)]
pub struct Host {
    /// As `uname -m` and `uname -r` print them; empty when unknown.
    pub arch: String,
    pub release: String,
    /// A kernel symbol and where it was, which changes with every boot.
    pub kernel_anchor: Option<(String, u64)>,
    /// What to add to the time of an event to get nanoseconds since 1970, if the input says.
    pub epoch_offset: Option<u64>,
}
