//! The flags that make node, Java and Python write symbols for the code that they generate.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use super::helper_files::HelperFile;
use super::target::{CommandSpec, EnvVariable};
use crate::diagnostics::RecordNotice;
use crate::model::base_name;
use crate::record::Notify;

// node_preload.cjs has the same flags, and says why there are two ways to pass them.
const NODE_FLAGS: [&str; 2] = ["--perf-basic-prof", "--interpreted-frames-native-stack"];
const NODE_LOG_FLAGS: [&str; 2] = ["--no-logfile-per-isolate", "--logfile=+"];
/// Prefixes of the user's flags that ours would disturb. With any of these, we add none.
const CONFLICTING_NODE_FLAGS: [&str; 9] = [
    "--prof-",
    "--perf-",
    "--log",
    "--env-file",
    "--permission",
    "--experimental-permission",
    "--experimental-sea-config",
    "--build-snapshot",
    "--snapshot-blob",
];
const NODE_PRELOAD: HelperFile = HelperFile {
    stem: "trace-node",
    extension: "cjs",
    bytes: include_bytes!("node_preload.cjs"),
    is_code: false,
};

const JAVA_FRAME_POINTERS: &str = "-XX:+PreserveFramePointer";
const JAVA_UNLOCK: &str = "-XX:+UnlockDiagnosticVMOptions";
/// The map is written when the program exits, since Java 16.
const JAVA_MAP: &str = "-XX:+DumpPerfMapAtExit";
const JAVA_LOCK: &str = "-XX:-UnlockDiagnosticVMOptions";
/// The variables from which a JVM takes further options.
const JAVA_VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];

/// Adds the flags to a command that is node, a node script or Java. Python's flag lowers how deep a
/// program may recurse, so that one is only ever suggested.
///
/// Returns whether the runtime now writes a `perf-PID.map` that the user has not asked for.
pub fn set_flags(launch: &mut CommandSpec, notify: Notify<'_>) -> bool {
    let Some(program) = launch.program() else {
        return false;
    };
    match program.file_name().and_then(|name| name.to_str()) {
        Some("java") => set_java_flags(launch, &program, notify),
        Some("node" | "nodejs") => set_node_flags(launch, false, notify),
        _ => is_node_script(&program) && set_node_flags(launch, true, notify),
    }
}

/// Whether its `#!` line runs node with no flags, as those of npm, npx and most test runners do.
fn is_node_script(program: &Path) -> bool {
    let mut start = Vec::new();
    std::fs::File::open(program)
        .and_then(|file| file.take(256).read_to_end(&mut start))
        .ok();
    let start = String::from_utf8_lossy(&start);
    let interpreter = start
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"))
        .unwrap_or_default();
    interpreter
        .split_whitespace()
        .next_back()
        .is_some_and(|word| matches!(base_name(word), "node" | "nodejs"))
}

/// All of a runtime's options: `words`, and those in the environment `variables`.
fn options(words: &[OsString], variables: &[&str]) -> Vec<String> {
    let values = variables.iter().filter_map(|name| std::env::var(name).ok());
    let of_variables = values.flat_map(|value| {
        value
            .split_whitespace()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    });
    words
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .chain(of_variables)
        .collect()
}

/// Adds node's flags. A script of ours runs first and removes them from `process.execArgv`, because
/// programs hand that to workers, which refuse them.
fn set_node_flags(launch: &mut CommandSpec, is_script: bool, notify: Notify<'_>) -> bool {
    let conflicts = |word: &String| {
        word == "--prof"
            || CONFLICTING_NODE_FLAGS
                .iter()
                .any(|start| word.starts_with(start))
    };
    let own_flags = options(
        if is_script { &[] } else { &launch.words },
        &["NODE_OPTIONS"],
    );
    if own_flags.iter().any(conflicts) || (is_script && tempfile::tempfile_in(".").is_err()) {
        return false;
    }
    let Ok(preload) = NODE_PRELOAD.install() else {
        return false;
    };
    let mut flags = Vec::from(NODE_FLAGS.map(OsString::from));
    flags.push(OsString::from_iter([
        "--require=".as_ref(),
        preload.as_os_str(),
    ]));
    if is_script {
        flags.extend(std::env::var_os("NODE_OPTIONS"));
        launch.environment.push(EnvVariable {
            name: "NODE_OPTIONS",
            value: flags.join(" ".as_ref()),
        });
    } else {
        launch.words.splice(
            1..1,
            flags.into_iter().chain(NODE_LOG_FLAGS.map(OsString::from)),
        );
    }
    launch.environment.push(EnvVariable {
        name: "TRACE_NODE",
        value: std::process::id().to_string().into(),
    });
    notify(RecordNotice::RuntimeFlagsSet {
        runtime: "node",
        flags: NODE_FLAGS.join(" "),
    });
    true
}

/// Adds those of Java's flags that a trial run of the JVM accepts. To have it ignore unknown flags
/// would hide the user's own mistakes too.
fn set_java_flags(launch: &mut CommandSpec, java: &Path, notify: Notify<'_>) -> bool {
    let accepts = |flags: &&[&str]| {
        let mut trial = Command::new(java);
        // The JVM checks the flags, prints its version and ends without starting.
        trial
            .args(*flags)
            .arg("-Xinternalversion")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // Those variables may name a Java agent, which must not run twice.
        JAVA_VARIABLES
            .iter()
            .fold(&mut trial, |trial, name| trial.env_remove(name))
            .status()
            .is_ok_and(|status| status.success())
    };
    let given = options(&launch.words, &JAVA_VARIABLES);
    let mut flags = match [
        &[JAVA_FRAME_POINTERS, JAVA_UNLOCK, JAVA_MAP][..],
        &[JAVA_FRAME_POINTERS],
    ]
    .into_iter()
    .find(accepts)
    {
        Some(flags) => flags.to_vec(),
        None => return false,
    };
    // A diagnostic flag that the user has not unlocked must still be an error. The variables are
    // read before our flags.
    let may_unlock = |word: &String| {
        word == JAVA_UNLOCK || word.starts_with('@') || word.starts_with("-XX:VMOptionsFile")
    };
    if flags.contains(&JAVA_UNLOCK) && !options(&[], &JAVA_VARIABLES).iter().any(may_unlock) {
        flags.push(JAVA_LOCK);
    }
    launch.words.splice(1..1, flags.iter().map(OsString::from));
    notify(RecordNotice::RuntimeFlagsSet {
        runtime: "Java",
        flags: flags.join(" "),
    });
    flags.contains(&JAVA_MAP) && !given.iter().any(|word| word == JAVA_MAP)
}

/// Advice on getting symbols for generated code, if the binary at `path` is a known runtime.
pub fn advice(path: &str) -> Option<RecordNotice> {
    let name = base_name(path).trim_start_matches("lib");
    let python_minor = name.strip_prefix("python3.").and_then(|rest| {
        rest.split(|letter: char| !letter.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    });
    let (runtime, switch) = match name.split('.').next()? {
        "node" | "nodejs" => (
            "JavaScript",
            "NODE_OPTIONS='--perf-basic-prof --interpreted-frames-native-stack'",
        ),
        "jvm" => (
            "Java",
            "JAVA_TOOL_OPTIONS='-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit \
             -XX:+PreserveFramePointer'",
        ),
        _ if python_minor >= Some(12) => ("Python", "PYTHONPERFSUPPORT=1"),
        _ => return None,
    };
    Some(RecordNotice::RuntimeWithoutNames { runtime, switch })
}
