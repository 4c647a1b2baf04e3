//! Samples a compiler or an interpreter under gdb, by the source that it is working on. `gdb_sampler.py` does the work.

use std::process::Command;
use std::time::Duration;

use super::linux::target::{Subject, interruption};
use crate::diagnostics::{Error, Result};
use crate::model::SECOND;

const SCRIPT: &str = include_str!("gdb_sampler.py");

/// gdb gets a log for its own output, and keeps our standard streams as 7, 8 and 9 to hand to the command.
const LAUNCH: &str = r#"exec gdb -nx -batch -x "$0" 7<&0 8>&1 9>&2 </dev/null >"$1" 2>&1"#;

/// The samples as gprof2dot JSON, the command's exit status, and whether any frame had a position.
pub struct Outcome {
    pub json: Vec<u8>,
    pub status: u8,
    pub has_positions: bool,
}

/// `locators` are each the members that hold a file, a line and perhaps a column.
pub fn record(
    subject: &Subject,
    locators: &[Vec<String>],
    frequency: u32,
    duration: Option<Duration>,
    depth: Option<u16>,
) -> Result<Outcome> {
    let no_scratch = |error: std::io::Error| {
        Error::input(format!(
            "cannot write gdb's script in the temporary folder {}: {}; set TMPDIR to a folder that you can write in",
            std::env::temp_dir().display(),
            error.kind()
        ))
    };
    let folder = tempfile::tempdir().map_err(no_scratch)?;
    let [script, log, result] =
        ["sampler.py", "gdb.log", "samples.json"].map(|name| folder.path().join(name));
    let (command, pid) = match subject {
        Subject::Command(launch) => (
            launch
                .words
                .iter()
                .map(|word| word.to_string_lossy())
                .collect(),
            None,
        ),
        Subject::Processes(pids) if pids.len() == 1 => (Vec::new(), pids.first()),
        Subject::Processes(_) => {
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
    super::linux::inherited::hand_down(&mut launch, true);
    let launched = launch
        .args(["-c", LAUNCH])
        .args([&script, &log])
        .env("TRACE_GDB_SETTINGS", settings.to_string())
        .spawn();
    let mut gdb = launched
        .map_err(|error| Error::input(format!("cannot run /bin/sh, which starts gdb: {error}")))?;
    let mut was_told = false;
    let ended = loop {
        if let Some(status) = gdb
            .try_wait()
            .map_err(|error| Error::system("wait for gdb", error))?
        {
            break status;
        }
        if interruption().is_some() && !was_told {
            was_told = true;
            // The script looks for this file between samples. A signal could break into gdb at any point.
            std::fs::write(result.with_extension("stop"), "").map_err(no_scratch)?;
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let Ok(json) = std::fs::read(&result) else {
        let said = last_line(&std::fs::read(&log).unwrap_or_default());
        return Err(Error::input(match ended.code() {
            Some(126 | 127) => {
                "cannot run gdb: it was not found; install it, with its Python support".to_owned()
            }
            _ => format!(
                "gdb could not sample the program: {said}; check the program, and that gdb has Python and may use ptrace"
            ),
        }));
    };
    #[derive(serde::Deserialize)]
    struct Extras {
        status: u8,
        has_positions: bool,
    }
    let Extras {
        status,
        has_positions,
    } = serde_json::from_slice(&json)
        .map_err(|error| Error::input(format!("gdb's samples are garbled: {error}")))?;
    Ok(Outcome {
        json,
        status,
        has_positions,
    })
}

/// The cause of a failure, which gdb and Python both print last.
fn last_line(log: &[u8]) -> String {
    let text = String::from_utf8_lossy(log);
    text.lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or_default()
        .trim_start_matches("gdb.error: ")
        .trim_end_matches('.')
        .to_owned()
}
