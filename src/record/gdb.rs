//! Samples a compiler or an interpreter under gdb, and attributes each sample to the source file
//! that the program is processing. `gdb_sampler.py` does the work inside gdb.

use std::process::Command;
use std::time::Duration;

use super::linux::target::{TargetSpec, interruption};
use crate::diagnostics::{Error, Result};
use crate::model::SECOND;

const SCRIPT: &str = include_str!("gdb_sampler.py");

/// The shell line that starts gdb. gdb's own output goes to a log, and it keeps our standard
/// streams as descriptors 7, 8 and 9 to hand to the command.
const LAUNCH: &str = r#"exec gdb -nx -batch -x "$0" 7<&0 8>&1 9>&2 </dev/null >"$1" 2>&1"#;

/// The result of a run under gdb.
pub struct GdbSamples {
    /// The samples, in gprof2dot's JSON format.
    pub json: Vec<u8>,
    /// The command's exit status, as a shell would give it.
    pub status: u8,
    /// Whether any frame had a source position. If none did, the locators matched nothing.
    pub has_positions: bool,
}

/// Samples `subject` under gdb at `frequency` Hz. Each of `locators` names the members of a
/// function's argument that hold a file, a line and perhaps a column.
pub fn record(
    subject: &TargetSpec,
    locators: &[Vec<String>],
    frequency: u32,
    duration: Option<Duration>,
    depth: Option<u16>,
) -> Result<GdbSamples> {
    let no_scratch = |error: std::io::Error| {
        Error::input(format!(
            "cannot write gdb's script in the temporary folder {}: {}; set TMPDIR to a folder \
             that you can write in",
            std::env::temp_dir().display(),
            error.kind()
        ))
    };
    let folder = tempfile::tempdir().map_err(no_scratch)?;
    let [script, log, result] =
        ["sampler.py", "gdb.log", "samples.json"].map(|name| folder.path().join(name));
    let (command, pid) = match subject {
        TargetSpec::Command(launch) => (
            launch
                .words
                .iter()
                .map(|word| word.to_string_lossy())
                .collect(),
            None,
        ),
        TargetSpec::Processes(pids) if pids.len() == 1 => (Vec::new(), pids.first()),
        TargetSpec::Processes(_) => {
            return Err(Error::usage(
                "--gdb samples one process; give --pid once, with its id",
            ));
        }
    };
    let settings = serde_json::json!({
        "command": command,
        "pid": pid,
        "locators": locators,
        "period_ns": SECOND / u64::from(frequency),
        "duration_s": duration.map(|duration| duration.as_secs_f64()),
        "depth": depth,
        "result": result.to_string_lossy(),
    });
    std::fs::write(&script, SCRIPT).map_err(no_scratch)?;
    let mut launch = Command::new("/bin/sh");
    super::linux::inherited::restore_in_child(&mut launch, true);
    let launched = launch
        .args(["-c", LAUNCH])
        .args([&script, &log])
        .env("TRACE_GDB_SETTINGS", settings.to_string())
        .spawn();
    let mut gdb = launched
        .map_err(|error| Error::input("cannot run /bin/sh, which starts gdb").caused_by(error))?;
    let mut is_stop_requested = false;
    let ended = loop {
        if let Some(status) = gdb
            .try_wait()
            .map_err(|error| Error::system("wait for gdb", error))?
        {
            break status;
        }
        if interruption().is_some() && !is_stop_requested {
            is_stop_requested = true;
            // The script looks for this file between samples. A signal could break into gdb at any
            // point.
            std::fs::write(result.with_extension("stop"), "").map_err(no_scratch)?;
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let Ok(json) = std::fs::read(&result) else {
        let cause = last_line(&std::fs::read(&log).unwrap_or_default());
        return Err(Error::input(match ended.code() {
            Some(126 | 127) => {
                "cannot run gdb: it was not found; install it, with its Python support".to_owned()
            }
            _ => format!(
                "gdb could not sample the program: {cause}; check the program, and that gdb has \
                 Python and may use ptrace"
            ),
        }));
    };
    /// The members that the script adds to gprof2dot's format.
    #[derive(serde::Deserialize)]
    struct Extras {
        status: u8,
        has_positions: bool,
    }
    let Extras {
        status,
        has_positions,
    } = serde_json::from_slice(&json)
        .map_err(|error| Error::input("gdb's samples are garbled").caused_by(error))?;
    Ok(GdbSamples {
        json,
        status,
        has_positions,
    })
}

/// The last line of gdb's log. Both gdb and Python print the cause of a failure last.
fn last_line(log: &[u8]) -> String {
    let text = String::from_utf8_lossy(log);
    text.lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or_default()
        .trim_start_matches("gdb.error: ")
        .trim_end_matches('.')
        .to_owned()
}
