//! `trace snapshot`, which shows what holds the heap of a running process.

use std::path::PathBuf;

use super::record::{ProcessSelector, parse_process};
use crate::cli::console::Console;
use crate::diagnostics::{Error, Result};

#[derive(clap::Args)]
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "only Linux takes snapshots")
)]
pub struct SnapshotArgs {
    /// The process, by its id or its name; it is stopped while it is read, and then runs on
    #[arg(short, long, value_parser = parse_process)]
    pid: ProcessSelector,
    /// The file to write [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Do not keep copies of the binaries in the build-id cache
    #[arg(long)]
    no_cache: bool,
}

#[cfg(not(target_os = "linux"))]
impl SnapshotArgs {
    pub fn run(self, _: &mut Console) -> Result<()> {
        Err(Error::usage(
            "`trace snapshot` runs on Linux only; the other commands read snapshots and cores from \
             anywhere",
        ))
    }
}

#[cfg(target_os = "linux")]
impl SnapshotArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        use super::record::{check_output, keep_private, scan_bar, set_aside, summarise};
        use crate::cli::console::with_bar;
        use crate::cli::replacement::Replacement;
        use crate::record::snapshot::{ScanProgress, take};

        let path = self.output.clone().unwrap_or("perf.data".into());
        check_output(&path, self.output.is_some())?;
        let pid = self.process()?;
        let draft = Replacement::new(&path)?;
        keep_private(draft.file()).map_err(|error| Error::unwritable(&path, error))?;
        let (progress, mut notices) = (ScanProgress::default(), Vec::new());
        let mut notify = |notice| notices.push(notice);
        let take = || take(pid, draft.file(), !self.no_cache, &progress, &mut notify);
        with_bar(|| scan_bar(&progress), take).map_err(|error| error.writing_to(&path))?;
        notices.into_iter().for_each(|notice| console.note(notice));
        if self.output.is_none() {
            set_aside(&path)?;
        }
        draft.commit()?;
        summarise(console, &path);
        Ok(())
    }

    /// The one process that `--pid` names.
    fn process(&self) -> Result<u32> {
        use crate::record::linux::target::{process_with_id, processes_named};

        let pids = match &self.pid {
            ProcessSelector::Id(id) => vec![process_with_id(*id)?],
            ProcessSelector::Name(name) => processes_named(name)?,
        };
        match pids[..] {
            [pid] if pid == std::process::id() => {
                Err(Error::usage("a process cannot take a snapshot of itself"))
            }
            [pid] => Ok(pid),
            _ => Err(Error::usage(format!(
                "a snapshot is of one process, and {} have that name; give one of their ids: {}",
                pids.len(),
                Vec::from_iter(pids.iter().map(u32::to_string)).join(", ")
            ))),
        }
    }
}
