//! The sampling intervals of async-profiler. It writes its options once, as `jdk.ActiveSetting`
//! events at the start of a recording's first chunk. An interval of 0 stands for the default.

const DEFAULT_ALLOCATION_BYTES: u64 = 524_287;
const DEFAULT_WALL_NANOSECONDS: u64 = 50_000_000;

/// async-profiler's options, under its own names. `alloc` is in bytes, and the others in
/// nanoseconds.
#[derive(Default)]
pub struct ProfilerSettings {
    alloc: u64,
    interval: u64,
    wall: Option<u64>,
}

impl ProfilerSettings {
    /// Applies one `jdk.ActiveSetting` event. Settings that we do not need are ignored.
    pub fn set(&mut self, name: &str, value: &str) {
        match (name, value.parse()) {
            // The first setting of a recording. One file may hold several recordings.
            ("version", _) => *self = Self::default(),
            ("alloc", Ok(bytes)) => self.alloc = bytes,
            ("interval", Ok(nanoseconds)) => self.interval = nanoseconds,
            ("wall", Ok(nanoseconds)) => self.wall = Some(nanoseconds),
            _ => {}
        }
    }

    /// The mean number of bytes between two samples of the Java heap.
    pub fn allocation_interval(&self) -> u64 {
        if self.alloc == 0 {
            DEFAULT_ALLOCATION_BYTES
        } else {
            self.alloc
        }
    }

    /// The nanoseconds between two wall-clock samples of a thread: `wall=`, or else `interval=`
    /// with `event=wall`.
    pub fn wall_interval(&self) -> u64 {
        match self.wall.unwrap_or(self.interval) {
            0 => DEFAULT_WALL_NANOSECONDS,
            interval => interval,
        }
    }
}
