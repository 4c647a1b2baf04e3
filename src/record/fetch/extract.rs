//! Has gdb copy the trace buffers out of a running OSv guest, with the commands that OSv adds to
//! gdb.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::diagnostics::{Error, Result, WhyNoTrace};
use crate::platform::signals::is_interrupted;

/// The kernel asks gdb to load this script, which gdb looks for in the current folder.
const OSV_SCRIPT: &str = "scripts/loader.py";

/// How long gdb gets to detach from the guest, which stays paused if gdb is killed.
const TIME_TO_DETACH: Duration = Duration::from_secs(5);

/// Why no trace was saved, and all of gdb's output.
pub struct ExtractFailure(pub Error, pub String);

/// Saves the trace as `target`, and its symbols as `target.symbols`. Existing files are replaced
/// only on success. It gives up, and leaves nothing behind, once a signal has been
/// [caught](crate::platform::signals::catch_interrupts).
pub fn extract(kernel: &Path, remote: Option<&str>, target: &Path) -> Result<(), ExtractFailure> {
    let early = |error| ExtractFailure(error, String::new());
    let unwritable = |error: std::io::Error| early(Error::unwritable(target, error.kind().into()));
    if !kernel.is_file() {
        return Err(early(Error::unreadable(
            kernel,
            "not found; run this in OSv's folder, or give loader.elf with -e",
        )));
    }
    let folder = target
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let drafts = tempfile::Builder::new()
        .prefix(".trace-")
        .tempdir_in(folder)
        .map_err(unwritable)?;
    let [draft, log] = ["tracefile", "gdb.log"].map(|name| drafts.path().join(name));
    let output = File::create(&log).map_err(unwritable)?;
    let mut gdb = gdb_command(kernel, remote, &draft);
    let gdb = gdb
        .stdout(output.try_clone().map_err(unwritable)?)
        .stderr(output)
        .spawn()
        .map_err(|error| {
            early(
                Error::input("cannot run gdb")
                    .caused_by(error)
                    .with_hint("install it, or use `trace download`"),
            )
        })?;
    let status = wait(gdb).map_err(|error| early(Error::system("wait for gdb", error)))?;
    if is_interrupted() {
        return Err(early(Error::input(WhyNoTrace::Interrupted.to_string())));
    }
    let gdb_output = String::from_utf8_lossy(&std::fs::read(&log).unwrap_or_default()).into_owned();
    let has_saved = status.success() && draft.is_file();
    // gdb goes on after a command fails. Without a guest it reads the kernel's file, and saves a
    // trace with no events.
    if let Some(why) = diagnose(&gdb_output).or_else(|| (!has_saved).then_some(WhyNoTrace::Unknown))
    {
        return Err(ExtractFailure(Error::input(why.to_string()), gdb_output));
    }
    std::fs::rename(&draft, target).map_err(unwritable)?;
    let names = draft.with_extension("symbols");
    if names.is_file() {
        std::fs::rename(names, target.with_added_extension("symbols")).map_err(unwritable)?;
    }
    Ok(())
}

fn gdb_command(kernel: &Path, remote: Option<&str>, draft: &Path) -> Command {
    let connect = remote.map_or("conn".to_owned(), |remote| {
        format!("target remote {remote}")
    });
    let mut gdb = Command::new("gdb");
    // gdb loads OSv's commands only if it is told to trust their folder.
    gdb.arg(kernel)
        .args(["-batch", "-iex", "set auto-load safe-path ."]);
    // Those commands, `conn` among them, evaluate C++. gdb would take the language of the code
    // where the guest stops.
    for command in [
        "set language c++",
        &connect,
        "osv syms",
        &format!("osv trace save {}", draft.display()),
    ] {
        gdb.args(["-ex", command]);
    }
    // `diagnose` recognises gdb's messages only in English.
    gdb.env("LANGUAGE", "C").stdin(Stdio::null());
    gdb
}

/// Waits for gdb to end, and ends it if a signal asks us to stop.
fn wait(mut gdb: Child) -> std::io::Result<ExitStatus> {
    let mut asked_at = None;
    loop {
        if let Some(status) = gdb.try_wait()? {
            return Ok(status);
        }
        match asked_at {
            None if is_interrupted() => {
                // SAFETY: the call takes no pointers, and the id is still gdb's since it has not
                // been reaped.
                #[cfg(unix)]
                unsafe {
                    libc::kill(gdb.id() as libc::pid_t, libc::SIGTERM)
                };
                asked_at = Some(Instant::now());
            }
            Some(time) if time.elapsed() > TIME_TO_DETACH => gdb.kill()?,
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The first thing that went wrong, going by the output of gdb and of OSv's script.
fn diagnose(gdb_output: &str) -> Option<WhyNoTrace> {
    const NO_CONNECTION: [&str; 8] = [
        "Connection refused",
        "Connection timed out",
        "could not connect",
        "cannot resolve name",
        "No route to host",
        "Network is unreachable",
        "Remote connection closed",
        "Remote communication error",
    ];
    if gdb_output.contains("Undefined command: \"osv\"") {
        let is_in_osv_folder = Path::new(OSV_SCRIPT).is_file();
        Some(if is_in_osv_folder {
            WhyNoTrace::ScriptNotLoaded
        } else {
            WhyNoTrace::WrongFolder
        })
    } else if NO_CONNECTION
        .iter()
        .any(|message| gdb_output.contains(message))
    {
        Some(WhyNoTrace::NoGuest)
    } else {
        gdb_output
            .contains("Could not find any trace data")
            .then_some(WhyNoTrace::NotTracing)
    }
}
