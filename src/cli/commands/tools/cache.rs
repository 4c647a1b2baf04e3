//! `trace cache`, which lists or clears the binaries that `trace record` keeps by build id.

use std::io::Write;
use std::time::SystemTime;

use crate::cli::console::Console;
use crate::diagnostics::{Error, Result, counted};
use crate::render::text::{bytes, escape_controls};
use crate::symbols::BuildIdCache;

#[derive(clap::Args)]
#[command(
    after_help = "`trace record` keeps each binary that it samples, so that a recording still \
                  has names after a rebuild. They are in perf's build-id cache: \
                  $PERF_BUILDID_DIR, or ~/.debug. Beyond $TRACE_CACHE_MIB (2048), those recorded \
                  longest ago are removed. What perf itself keeps there is left \
                  alone.\n\nExample:\n  trace cache"
)]
pub struct CacheArgs {
    /// Remove them all
    #[arg(long)]
    clear: bool,
}

impl CacheArgs {
    pub fn run(self, _: &mut Console) -> Result<()> {
        let cache = BuildIdCache::locate()
            .ok_or_else(|| Error::usage("there is no home folder; set PERF_BUILDID_DIR"))?;
        let cap = BuildIdCache::cap().map_err(|error| Error::usage(error.to_string()))?;
        let entries = cache
            .entries()
            .map_err(|error| Error::unreadable(cache.root(), error))?;
        let size = bytes(entries.iter().map(|entry| entry.bytes).sum());
        let count = counted(entries.len() as u64, "build");
        let root = cache.root().display();
        let mut out = std::io::stdout().lock();
        if self.clear {
            for entry in &entries {
                cache
                    .remove(entry)
                    .map_err(|error| Error::system(format_args!("clear {root}"), error))?;
            }
            return Ok(writeln!(out, "Removed {count} ({size}) from {root}")?);
        }
        writeln!(out, "{count} in {root}: {size} of at most {}", bytes(cap))?;
        if !entries.is_empty() {
            writeln!(
                out,
                "\n{:>10}  {:>11}  {:<12}  binary",
                "size", "recorded", "build id"
            )?;
        }
        for entry in &entries {
            let age = age(entry.last_recorded);
            writeln!(
                out,
                "{:>10}  {age:>11}  {:<12.12}  {}",
                bytes(entry.bytes),
                escape_controls(&entry.build_id),
                escape_controls(&entry.binary)
            )?;
        }
        Ok(())
    }
}

fn age(moment: SystemTime) -> String {
    match moment.elapsed().unwrap_or_default().as_secs() / 60 {
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}
