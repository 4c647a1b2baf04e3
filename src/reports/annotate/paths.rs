//! Compares the source paths in debug info, which may come from any operating system.

/// The parts of a path that was recorded on any system, without `.` and with each `..` followed.
pub fn path_parts(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}

/// Whether two paths are equal once normalised. Debug info spells one file's path in many ways.
pub fn is_same_file(one: &str, other: &str) -> bool {
    one == other || path_parts(one) == path_parts(other)
}
