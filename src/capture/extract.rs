//! Has gdb copy the trace buffers out of a running OSv guest, with the commands that OSv adds to gdb.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::model::{Error, Result};

/// Why there is no trace, and all that gdb said.
pub struct Failure(pub Error, pub String);

/// Saves the trace as `target`, and its names as `target.symbols`. Files that are there stay unless this succeeds.
pub fn extract(kernel: &Path, remote: Option<&str>, target: &Path) -> Result<(), Failure> {
    let early = |error| Failure(error, String::new());
    let unwritable = |error: std::io::Error| early(Error::unwritable(target, error.kind().into()));
    if !kernel.is_file() {
        return Err(early(Error::unreadable(
            kernel,
            "not found; run this in OSv's folder, or give loader.elf with -e",
        )));
    }
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let drafts = tempfile::Builder::new().prefix(".trace-").tempdir_in(folder).map_err(unwritable)?;
    let draft = drafts.path().join("tracefile");
    let connect = remote.map_or("conn".to_owned(), |remote| format!("target remote {remote}"));
    let mut gdb = Command::new("gdb");
    // gdb loads OSv's commands from beside the kernel only if it is told to trust that folder.
    gdb.arg(kernel).args(["-batch", "-iex", "set auto-load safe-path .", "-ex", &connect, "-ex", "osv syms", "-ex"]);
    let ended = gdb.arg(format!("osv trace save {}", draft.display())).stdin(Stdio::null()).output();
    let ended = ended.map_err(|error| {
        early(Error::input(format!("cannot run gdb: {error}; install it, or use `trace download`")))
    })?;
    if !ended.status.success() || !draft.is_file() {
        let said = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        return Err(Failure(
            Error::input(
                "gdb saved no trace; check that the guest is running, and give its gdb port with -r HOST:PORT",
            ),
            said,
        ));
    }
    std::fs::rename(&draft, target).map_err(unwritable)?;
    let names = draft.with_extension("symbols");
    if names.is_file() {
        std::fs::rename(names, target.with_added_extension("symbols")).map_err(unwritable)?;
    }
    Ok(())
}
