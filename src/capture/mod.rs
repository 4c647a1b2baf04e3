//! Getting a recording: by sampling a process, or from a running OSv guest or game.

#[cfg(feature = "download")]
pub mod download;
pub mod extract;
#[cfg(target_os = "linux")]
pub mod gdb;
pub mod host_profile;
#[cfg(target_os = "linux")]
pub mod sampler;
#[cfg(target_os = "linux")]
pub mod target;

/// The last lines of another program's output, for a message on one line.
#[cfg(target_os = "linux")]
fn last_lines(output: &[u8], count: usize) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(count)..].join(" | ")
}
