//! The switches that make node, Java and Python name the functions that they run.

use std::ffi::OsString;
use std::path::Path;

use super::Tell;
use super::target::Launch;
use crate::model::{CaptureNotice, base_name};

/// The last two send the log that V8 then writes to a temporary file, rather than to the working folder.
const NODE_FLAGS: [&str; 4] =
    ["--perf-basic-prof", "--interpreted-frames-native-stack", "--no-logfile-per-isolate", "--logfile=+"];
/// The map is written when the program exits, since Java 16. The first flag is for the versions before.
const JAVA_FLAGS: [&str; 4] = [
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:+DumpPerfMapAtExit",
    "-XX:+PreserveFramePointer",
];

/// Adds the flags to a command that is node or Java itself. Python's switch lowers how deep a program may recurse, so
/// that one is only ever suggested.
pub fn set_flags(launch: &mut Launch, tell: Tell<'_>) {
    let program = launch.words.first().and_then(|word| Path::new(word).file_name()?.to_str());
    let (runtime, flags) = match program {
        Some("node" | "nodejs") => ("node", NODE_FLAGS),
        Some("java") => ("Java", JAVA_FLAGS),
        _ => return,
    };
    let is_for_profiling = |word: &str| word == "--prof" || word.starts_with("--prof-") || word.starts_with("--perf-");
    if runtime == "node" && launch.words.iter().filter_map(|word| word.to_str()).any(is_for_profiling) {
        return;
    }
    launch.words.splice(1..1, flags.map(OsString::from));
    tell(CaptureNotice::RuntimeFlagsSet { runtime, flags: flags.join(" ") });
}

/// What to suggest, if the binary at `path` is a runtime and it gave no names.
pub fn advice(path: &str) -> Option<CaptureNotice> {
    let name = base_name(path).trim_start_matches("lib");
    let python_minor = name
        .strip_prefix("python3.")
        .and_then(|rest| rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<u32>().ok());
    let (runtime, switch) = match name.split('.').next()? {
        "node" | "nodejs" => ("JavaScript", "NODE_OPTIONS='--perf-basic-prof --interpreted-frames-native-stack'"),
        "jvm" => (
            "Java",
            "JAVA_TOOL_OPTIONS='-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer'",
        ),
        _ if python_minor >= Some(12) => ("Python", "PYTHONPERFSUPPORT=1"),
        _ => return None,
    };
    Some(CaptureNotice::RuntimeWithoutNames { runtime, switch })
}
