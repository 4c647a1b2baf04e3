//! What a recording says of the machine that it is made on.

use std::fs::File;
use std::io::BufRead;

use crate::record::linux::{clock, procfs};
use crate::record::records::RecordingHost;

/// The symbol by which readers tell where the kernel was.
pub const KERNEL_START: &str = "_stext";

/// Where the kernel's code starts, if this user may know.
pub fn kernel_start() -> Option<u64> {
    let mut lines = std::io::BufReader::new(File::open("/proc/kallsyms").ok()?)
        .lines()
        .map_while(std::io::Result::ok);
    let line = lines.find(|line| line.split(' ').nth(2) == Some(KERNEL_START))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

pub fn host() -> RecordingHost {
    RecordingHost {
        name: procfs::kernel_sysctl("hostname").unwrap_or_default(),
        release: procfs::kernel_sysctl("osrelease").unwrap_or_default(),
        clock: Some(clock::moment()),
        command: std::env::args_os()
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
    }
}
