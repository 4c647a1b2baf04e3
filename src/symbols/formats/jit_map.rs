//! Reads `perf-PID.map`, in which a runtime lists the address, size and name of each function that
//! it compiles.

use std::path::{Path, PathBuf};

use crate::model::{AddressSpace, Addressing, AttachmentKind, Catalog, Mapping};
use crate::symbols::runtime_names::inlined_methods;
use crate::symbols::{ResolvedFrame, SymbolOptions};

/// The parsed map of one process.
pub struct JitMap {
    /// The address range of each function. In place of a module, each has an index into `names`.
    ranges: AddressSpace<usize>,
    names: Vec<String>,
    /// The whole file, which is kept for packs and for comparing maps.
    pub text: String,
}

impl JitMap {
    /// Runtimes only ever append, so where entries overlap the later one has replaced the earlier.
    fn parse(text: String) -> Self {
        let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        let mut ranges = AddressSpace::default();
        let mut names = Vec::new();
        for line in text.lines() {
            let mut words = line.trim_start().splitn(3, ' ');
            if let (Some(start), Some(size), Some(name)) = (
                words.next().and_then(hex),
                words.next().and_then(hex),
                words.next(),
            ) {
                ranges.map(Mapping {
                    start,
                    end: start.saturating_add(size),
                    offset: 0,
                    module: names.len(),
                });
                names.push(name.to_owned());
            }
        }
        Self {
            ranges,
            names,
            text,
        }
    }

    /// The frames at `address`, innermost first.
    pub fn frames_at(&self, address: u64) -> Vec<ResolvedFrame> {
        let name = self
            .ranges
            .find(address)
            .map(|range| &self.names[range.module]);
        name.into_iter()
            .flat_map(|name| inlined_methods(name))
            .map(ResolvedFrame::named)
            .collect()
    }

    /// Finds the map of process `pid`, which ran code at `addresses`. The recording's own copy
    /// comes first, then files beside it or in the user's folders, and then `/tmp`.
    pub fn find(
        options: &SymbolOptions,
        catalog: &Catalog,
        recording: Option<&Path>,
        pid: u32,
        addresses: &[u64],
    ) -> Option<Self> {
        if let Some(bytes) = catalog.host.attached(pid, AttachmentKind::PerfMap) {
            return Some(Self::parse(String::from_utf8_lossy(bytes).into_owned()));
        }
        let read = |path: PathBuf| options.read_text(&path).ok().map(Self::parse);
        let beside = recording.map(|recording| recording.with_file_name("."));
        let mut folders: Vec<_> = beside
            .into_iter()
            .chain(options.directories.iter().cloned())
            .collect();
        folders.extend(options.symfs.as_ref().map(|_| options.local_path("/tmp")));
        let name = map_name(pid);
        if let Some(map) = folders.iter().find_map(|folder| read(folder.join(&name))) {
            return Some(map);
        }
        if options.symfs.is_none() {
            let running = in_running_process(pid, recording).and_then(read);
            if let Some(map) = running.or_else(|| read(Path::new("/tmp").join(&name))) {
                return Some(map);
            }
        }
        // A process in a container names its map after the pid that it has there. Code addresses
        // are randomised, so the map that covers them is its own.
        let is_taken = |pid| {
            catalog
                .modules
                .iter()
                .any(|module| module.addressing == Addressing::Jit(pid))
        };
        let others = folders
            .iter()
            .filter_map(|folder| folder.read_dir().ok())
            .flatten()
            .flatten();
        let others = others.filter(|file| {
            pid_of(&file.file_name().to_string_lossy()).is_some_and(|pid| !is_taken(pid))
        });
        let mut fitting = others
            .filter_map(|file| read(file.path()))
            .filter(|map| map.covers_most(addresses));
        let first = fitting.next()?;
        fitting
            .all(|other| other.text == first.text)
            .then_some(first)
    }

    /// Whether the map has more than half of `addresses`.
    fn covers_most(&self, addresses: &[u64]) -> bool {
        addresses
            .iter()
            .filter(|&&address| self.ranges.find(address).is_some())
            .count()
            * 2
            > addresses.len()
    }
}

pub fn map_name(pid: u32) -> String {
    format!("perf-{pid}.map")
}

fn pid_of(name: &str) -> Option<u32> {
    name.strip_prefix("perf-")?
        .strip_suffix(".map")?
        .parse()
        .ok()
}

/// The path of the map of the live process `pid`, under its own root and its own pid. `None` if the
/// process started after the recording, and so merely reuses the pid.
fn in_running_process(pid: u32, recording: Option<&Path>) -> Option<PathBuf> {
    /// The unit of times in `/proc`.
    const TICKS_A_SECOND: f64 = 100.0;
    let read = |name: String| {
        std::fs::read(name)
            .ok()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let stat = read(format!("/proc/{pid}/stat"))?;
    let started: f64 = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()?;
    let uptime: f64 = read("/proc/uptime".to_owned())?
        .split(' ')
        .next()?
        .parse()
        .ok()?;
    let recorded_ago =
        recording.and_then(|path| path.metadata().ok()?.modified().ok()?.elapsed().ok());
    if recorded_ago.is_some_and(|ago| ago.as_secs_f64() > uptime - started / TICKS_A_SECOND + 1.0) {
        return None;
    }
    let status = read(format!("/proc/{pid}/status"))?;
    let own_pid = status
        .lines()
        .find_map(|line| line.strip_prefix("NSpid:"))?
        .split_whitespace()
        .next_back()?;
    Some(format!("/proc/{pid}/root/tmp/perf-{own_pid}.map").into())
}
