//! `trace record`: its flags, and the handling of the output file, which the recorders of all
//! systems share.

#[cfg(target_os = "linux")]
mod linux;
mod summary;
#[cfg(all(windows, target_arch = "x86_64"))]
mod windows;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use owo_colors::Style;

#[cfg(target_os = "linux")]
pub(super) use linux::{keep_private, scan_bar};
pub(super) use summary::summarise;

use crate::cli::console::Console;
use crate::cli::guard;
use crate::cli::replacement::Replacement;
use crate::diagnostics::{Error, ErrorKind, RecordNotice, Result, Warning};
use crate::input::Origin;
use crate::model::{SECOND, Threshold, Unit, parse_duration};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum SamplerChoice {
    /// Perf events, or ptrace where they are forbidden
    Auto,
    Perf,
    Ptrace,
}

/// The value of `--call-graph`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallGraph {
    /// Unwind while recording, from a copy of this many bytes of stack.
    Unwind(Option<u32>),
    FramePointers,
    /// Store a copy of this many bytes of stack, to be unwound when the recording is read.
    Dwarf(u32),
}

/// The value of `--pid`.
#[derive(Clone)]
pub(super) enum ProcessSelector {
    Id(u32),
    Name(String),
}

#[derive(Default, clap::Args)]
pub struct RecordArgs {
    /// The command to run and record
    #[arg(
        value_name = "COMMAND",
        trailing_var_arg = true,
        required_unless_present = "pid"
    )]
    command: Vec<OsString>,
    /// Record this running process and its descendants, by its id or its name; they are left
    /// running (repeatable)
    #[arg(short, long, conflicts_with = "command", value_parser = parse_process)]
    pid: Vec<ProcessSelector>,
    /// The file to write [default: perf.data, or with --gdb profile.json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after this long (a bare number is seconds), and end a COMMAND that is still running;
    /// daemons are followed until then
    #[arg(short, long, value_name = "TIME", value_parser = parse_seconds)]
    duration: Option<Duration>,
    /// Never let the file exceed SIZE, such as 64MiB: older events become sums, and totals stay
    /// exact; it can be read at any time
    #[arg(long, value_name = "SIZE", value_parser = parse_kept_size, conflicts_with_all = ["gdb", "busiest"])]
    keep: Option<u64>,
    /// Samples a second [default: 999, or with --gdb 200]
    #[arg(
        short = 'F',
        long,
        value_name = "HZ",
        value_parser = clap::value_parser!(u32).range(1..=1_000_000)
    )]
    frequency: Option<u32>,
    /// Sample these events instead of CPU time, as perf names them: page-faults, cycles:u,
    /// syscalls:sys_enter_write, cache-misses/period=10000/
    #[arg(
        short,
        long = "event",
        value_name = "EVENT",
        value_delimiter = ',',
        conflicts_with = "wall"
    )]
    events: Vec<String>,
    /// How to find callers: unwind[,BYTES] works on any code; fp follows frame pointers;
    /// dwarf[,BYTES] stores copies of the stack [default: unwind]
    #[arg(long, value_name = "HOW", value_parser = parse_call_graph)]
    call_graph: Option<CallGraph>,
    /// Keep at most N frames of a stack
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..8000))]
    depth: Option<u16>,
    /// Keep only the N threads that ran most
    #[arg(long, value_name = "N")]
    busiest: Option<NonZeroUsize>,
    /// Also record where threads wait, on which locks, and who wakes them
    #[arg(long)]
    off_cpu: bool,
    /// Sample sleeping threads as well, with ptrace
    #[arg(long, conflicts_with = "off_cpu")]
    wall: bool,
    /// Record every allocation and free instead of CPU time, with mappings and page faults; -e
    /// cpu-clock records both, and --pid hooks a running process
    #[arg(long, conflicts_with_all = CONFLICTS_WITH_HEAP)]
    heap: bool,
    /// As --heap, but sample one byte in SIZE, such as 512KiB, which costs far less
    #[arg(
        long,
        value_name = "SIZE",
        value_parser = parse_size,
        conflicts_with_all = CONFLICTS_WITH_HEAP
    )]
    heap_sample: Option<u64>,
    /// With --heap, do not scan for pointers as each process ends; lost blocks are then not told
    /// from reachable ones
    #[arg(long, requires = "heap", conflicts_with = "heap_sample")]
    no_scan: bool,
    /// With --heap, scan a process for pointers once SIZE of it is resident, and let it run on, so
    /// that holders are known if it is killed; SIGUSR2 to the recorder scans at once (repeatable)
    #[arg(long, value_name = "SIZE", value_parser = parse_resident_size, conflicts_with = "no_scan")]
    snapshot_at: Vec<u64>,
    /// How to take samples [default: auto]
    #[arg(long, value_name = "HOW")]
    sampler: Option<SamplerChoice>,
    /// Keep no copy of the sampled binaries; a rebuild then costs the recording its names
    #[arg(long)]
    no_cache: bool,
    /// Start node or java without the flags that make them name their functions
    #[arg(long)]
    no_runtime_flags: bool,
    /// Sample under gdb, to profile a compiler or interpreter by the source that it is working on
    #[arg(
        long,
        conflicts_with_all = ["busiest", "off_cpu", "wall", "sampler", "call_graph", "events"]
    )]
    gdb: bool,
    /// The members of an argument that hold a source position (repeatable)
    #[arg(
        long,
        value_name = "FILE:LINE[:COLUMN]",
        requires = "gdb",
        value_parser = parse_position_members
    )]
    locate: Vec<PositionMembers>,
    /// The command gets no input, and its output is thrown away.
    #[arg(skip)]
    is_quiet: bool,
}

/// The value of `--locate`: the members that hold a file, a line and perhaps a column.
type PositionMembers = Vec<String>;

const CONFLICTS_WITH_HEAP: [&str; 5] = ["wall", "gdb", "busiest", "depth", "call_graph"];

fn parse_seconds(text: &str) -> Result<Duration> {
    parse_duration(text, SECOND).map(Duration::from_nanos)
}

/// The bytes that `text` gives, if they are within `range`.
fn size_within(text: &str, range: std::ops::RangeInclusive<u64>) -> Option<u64> {
    let amount: Threshold = text.parse().ok()?;
    let is_size = !matches!(amount, Threshold::Percent(_)) && amount.check(&Unit::BYTES).is_ok();
    Some(amount.to_weight(0, &Unit::BYTES) as u64).filter(|bytes| is_size && range.contains(bytes))
}

fn parse_size(text: &str) -> Result<u64> {
    size_within(text, 1..=1 << 30)
        .ok_or_else(|| Error::usage("write a size of at most 1GiB, such as 512KiB"))
}

fn parse_resident_size(text: &str) -> Result<u64> {
    size_within(text, 1 << 20..=1 << 50)
        .ok_or_else(|| Error::usage("write a size of at least 1MiB, such as 800MiB"))
}

/// The least size leaves room for the header, for the mappings of some processes, and for sums.
fn parse_kept_size(text: &str) -> Result<u64> {
    size_within(text, 256 << 10..=64 << 30)
        .ok_or_else(|| Error::usage("write a size from 256KiB to 64GiB, such as 64MiB"))
}

pub(super) fn parse_process(text: &str) -> Result<ProcessSelector> {
    match text.parse::<i128>() {
        Ok(id @ 1..=0x7fff_ffff) => Ok(ProcessSelector::Id(id as u32)),
        Err(_) if !text.is_empty() => Ok(ProcessSelector::Name(text.to_owned())),
        _ => Err(Error::usage("write the id of a process, or its name")),
    }
}

fn parse_call_graph(text: &str) -> Result<CallGraph> {
    let refusal = || {
        Error::usage(
            "write unwind, fp or dwarf; unwind,BYTES and dwarf,BYTES copy at most 65528 bytes",
        )
    };
    let size = |digits: &str| {
        digits
            .parse::<u32>()
            .ok()
            .filter(|bytes| (8..=65_528).contains(bytes))
            .ok_or_else(refusal)
    };
    let mut parts = text.splitn(2, ',');
    let method = parts.next().unwrap_or_default();
    let bytes = parts
        .next()
        .map(size)
        .transpose()?
        .map(|bytes| bytes.next_multiple_of(8));
    match method {
        "unwind" => Ok(CallGraph::Unwind(bytes)),
        "fp" if bytes.is_none() => Ok(CallGraph::FramePointers),
        "dwarf" => Ok(CallGraph::Dwarf(bytes.unwrap_or(16 << 10))),
        _ => Err(refusal()),
    }
}

fn parse_position_members(text: &str) -> Result<PositionMembers> {
    let parts: Vec<_> = text.split(':').map(|part| part.trim().to_owned()).collect();
    let is_valid = (2..=3).contains(&parts.len()) && parts.iter().all(|part| !part.is_empty());
    is_valid.then_some(parts).ok_or_else(|| {
        Error::usage("write two or three members, such as loc.filename:loc.linnum:loc.charnum")
    })
}

/// Refuses a `path` that a recording cannot or must not be written to. The default file, which
/// `is_given` says it is not, is moved aside rather than replaced.
pub(super) fn check_output(path: &Path, is_given: bool) -> Result<()> {
    if path == Path::new("-") || path.metadata().is_ok_and(|about| !about.is_file()) {
        return Err(Error::usage(
            "a recording needs a regular file; name one with -o",
        ));
    }
    if is_given {
        guard::refuse_overwriting_recordings(path, &[Origin::Stdin])?;
        guard::refuse_overwriting_other_work(path, |old| {
            crate::input::RECORDER_FORMATS.contains(&old)
        })?;
    }
    Ok(())
}

/// Moves the default file aside, as perf does, since nobody asked for it to be replaced.
#[cfg(any(target_os = "linux", all(windows, target_arch = "x86_64")))]
pub(super) fn set_aside(path: &Path) -> Result<()> {
    let old = path.with_added_extension("old");
    match path.exists() {
        true => std::fs::rename(path, &old).map_err(|error| Error::unwritable(&old, error)),
        false => Ok(()),
    }
}

/// How a recorded command or process ended.
pub struct RecordedRun {
    /// The status to exit with.
    pub status: u8,
    pub elapsed: Duration,
}

/// Records the CPU time of `command`, or its `heap`, into `path`. It gets no input, and its output
/// is thrown away.
pub fn record_quietly(
    console: &mut Console,
    command: &[OsString],
    path: &Path,
    heap: bool,
) -> Result<RecordedRun> {
    let output = Some(path.to_owned());
    RecordArgs {
        command: command.to_vec(),
        output,
        heap,
        is_quiet: true,
        ..RecordArgs::default()
    }
    .record(console, path)
}

impl RecordArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        let path = self.output.clone().unwrap_or(
            if self.gdb {
                "profile.json"
            } else {
                "perf.data"
            }
            .into(),
        );
        let finished = self.record(console, &path)?;
        console.set_status(finished.status);
        // Under --strict, gdb's samples may have been refused.
        if path.exists() {
            summarise(console, &path);
        }
        Ok(())
    }

    /// The mean bytes between samples of the heap, or 0 for every call, if the heap is recorded.
    fn heap_interval(&self) -> Option<u64> {
        self.heap_sample.or(self.heap.then_some(0))
    }

    fn record(&self, console: &mut Console, path: &Path) -> Result<RecordedRun> {
        if self.heap_interval().is_some() && !cfg!(target_os = "linux") {
            return Err(Error::usage("the heap can be recorded on Linux only"));
        }
        if self.keep.is_some() && !cfg!(target_os = "linux") {
            return Err(Error::usage("--keep works on Linux only"));
        }
        if !self.snapshot_at.is_empty() && self.heap_interval() != Some(0) {
            return Err(Error::usage(
                "--snapshot-at needs the record of every block that --heap makes, without \
                 --heap-sample; `trace snapshot --pid PID` looks into a process without one",
            ));
        }
        check_output(path, self.output.is_some())?;
        if self.output.is_some() {
            guard::refuse_overwriting_files(path, self.command.iter().map(Path::new))?;
        }
        crate::platform::signals::catch_interrupts();
        let finished = self.capture(console, path);
        crate::platform::signals::release_interrupts();
        finished
    }

    #[cfg(not(any(target_os = "linux", all(windows, target_arch = "x86_64"))))]
    fn capture(&self, _: &mut Console, _: &Path) -> Result<RecordedRun> {
        Err(Error::usage(
            "`trace record` does not run on this system; the other commands read recordings from \
             anywhere",
        ))
    }
}

/// The methods that the Linux and Windows recorders share.
#[cfg(any(target_os = "linux", all(windows, target_arch = "x86_64")))]
impl RecordArgs {
    /// The distinct processes that `--pid` names.
    fn pids(
        &self,
        with_id: fn(u32) -> Result<u32>,
        named: fn(&str) -> Result<Vec<u32>>,
    ) -> Result<Vec<u32>> {
        let mut pids = std::collections::BTreeSet::new();
        for process in &self.pid {
            pids.extend(match process {
                ProcessSelector::Id(id) => vec![with_id(*id)?],
                ProcessSelector::Name(name) => named(name)?,
            });
        }
        Ok(Vec::from_iter(pids))
    }

    /// Whether the recording goes on while a descendant outlives the command. A script expects it
    /// to end with the command.
    fn follows_daemons(&self) -> bool {
        let terminal = std::io::stderr();
        // A job in the background gets no Ctrl-C.
        #[cfg(target_os = "linux")]
        let is_in_background =
            nix::unistd::tcgetpgrp(&terminal).is_ok_and(|group| group != nix::unistd::getpgrp());
        #[cfg(windows)]
        let is_in_background = false;
        self.duration.is_some()
            || (std::io::IsTerminal::is_terminal(&terminal) && !is_in_background && !self.is_quiet)
    }

    /// Prints a note at once, since a recording can take long.
    fn print_notice(&self, console: &mut Console, warning: Warning) {
        if warning.is_note() && !self.is_quiet {
            console.print_now("note:", Style::new().cyan(), warning.message());
        } else {
            console.note(warning);
        }
    }

    /// The file to record into, which [`save`](Self::save) turns into `path`.
    fn draft(&self, console: &Console, path: &Path) -> Result<Replacement> {
        for path in Replacement::abandoned(path) {
            console.print_now(
                "note:",
                Style::new().cyan(),
                Warning::from(RecordNotice::Unfinished { path }).message(),
            );
        }
        Replacement::visible(path)
    }

    /// Completes `draft`. If the disk took only a part of it, that part is kept, but never in the
    /// place of another file.
    fn save<T>(
        &self,
        console: &mut Console,
        draft: Replacement,
        path: &Path,
        recorded: Result<T>,
    ) -> Result<T> {
        let recorded = match recorded {
            Ok(recorded) => recorded,
            Err(error) => {
                let kept = (error.kind() == ErrorKind::Output)
                    .then(|| draft.keep_unfinished())
                    .flatten();
                console.warn(kept.map(|path| RecordNotice::PartlyWritten { path }.into()));
                return Err(error.writing_to(path));
            }
        };
        if self.output.is_none() {
            set_aside(path)?;
        }
        draft.commit().map(|()| recorded)
    }
}
