//! The flags that commands share, and the query that they make.

use std::io::{BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::guard;
use super::names::Names;
use crate::analysis::{AllocatorModel, Condition, EventFilter, Pair, SlowerThan};
use crate::diagnostics::{Error, Result};
use crate::input::Origin;
use crate::model::{TimeBound, TimeSlice, Weight, parse_duration};
use crate::profile::query::Query;
use crate::profile::{FrameFormat, Pattern, StackRules, View, parse_suppressions};

#[derive(clap::Args)]
pub struct Files {
    /// Recordings, which are merged; `-` is standard input [default: standard input if it has data, else ./tracefile,
    /// else ./perf.data]
    #[arg(value_name = "FILE", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,
}

impl Files {
    pub fn origins(&self) -> Result<Vec<Origin>> {
        if !self.files.is_empty() {
            return self.files.iter().map(|path| origin(path)).collect();
        }
        if stdin_has_data() {
            return Ok(vec![Origin::Stdin]);
        }
        let found = ["tracefile", "perf.data"]
            .into_iter()
            .map(PathBuf::from)
            .find(|path| path.exists());
        let missing = || {
            Error::input(
                "no recording was given, and there is no ./tracefile or ./perf.data; `trace record -- COMMAND` makes one",
            )
        };
        Ok(vec![Origin::Path(found.ok_or_else(missing)?)])
    }
}

pub fn origin(path: &Path) -> Result<Origin> {
    Ok(match path.to_str() {
        Some("-") => Origin::Stdin,
        Some(url) if url.starts_with("tcp://") => Origin::Bytes(
            url.to_owned(),
            crate::record::fetch::host_profile::ask(url)
                .map_err(|error| error.within(url))?
                .into(),
        ),
        _ => Origin::Path(path.to_owned()),
    })
}

/// Waits for the first byte or the end of a pipe: to give up on a slow writer would be to read the wrong recording.
fn stdin_has_data() -> bool {
    if std::io::stdin().is_terminal() {
        return false;
    }
    let (answer, answered) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        answer.send(
            std::io::stdin()
                .lock()
                .fill_buf()
                .is_ok_and(|data| !data.is_empty()),
        )
    });
    answered
        .recv_timeout(Duration::from_secs(5))
        .unwrap_or_else(|_| {
            eprintln!(
                "note: waiting for a recording on standard input; name a file to read that instead"
            );
            answered.recv().unwrap_or(false)
        })
}

// Which events count.
#[derive(clap::Args)]
#[command(next_help_heading = "Choosing events")]
pub struct Events {
    /// Start here: seconds on the recording's clock, +2s from its start, -500ms from its end, or 25%
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<TimeBound>,
    /// End just before here, in the same forms
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<TimeBound>,
    /// The length of the slice, with --since or --until; a bare number is nanoseconds
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, 1))]
    period: Option<u64>,
    /// Only this tracepoint or event; in `list`, those that start with NAME
    #[arg(
        short = 't',
        long = "tracepoint",
        visible_alias = "event",
        value_name = "NAME"
    )]
    pub event: Option<String>,
    /// Only this thread, which may also be given as PID/TID (repeatable)
    #[arg(long = "thread", value_name = "ID|NAME")]
    threads: Vec<String>,
    /// Only this process (repeatable)
    #[arg(long = "pid", value_name = "ID|NAME", value_delimiter = ',')]
    processes: Vec<String>,
    /// Only this CPU (repeatable)
    #[arg(long = "cpu", value_name = "N", value_delimiter = ',')]
    only_cpus: Vec<u32>,
    /// Only events whose fields meet a condition, such as 'len > 4096 && path ~ /tmp'
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<Condition>,
    /// Time from each ENTRY event to the EXIT event on the same thread (repeatable)
    #[arg(long = "pair", value_name = "ENTRY:EXIT")]
    pairs: Vec<Pair>,
    /// Only calls and waits longer than a time (5ms), or from a percentile of their kind up (p99)
    #[arg(long, value_name = "TIME|pNN")]
    slower_than: Option<SlowerThan>,
}

impl Events {
    pub fn view(&self) -> Result<View> {
        let mut view = View::new();
        view.events.filter = self.filter()?;
        Ok(view)
    }

    fn filter(&self) -> Result<EventFilter> {
        let slice = TimeSlice {
            since: self.since,
            until: self.until,
            period: self.period,
        };
        slice.check()?;
        Ok(EventFilter {
            slice,
            event: self.event.clone(),
            by_prefix: false,
            threads: self.threads.clone(),
            processes: self.processes.clone(),
            cpus: self.only_cpus.clone(),
            condition: self.condition.clone(),
            pairs: self.pairs.clone(),
            slower_than: self.slower_than,
        })
    }
}

// Which stacks and frames count.
#[derive(clap::Args)]
#[command(
    next_help_heading = "Choosing stacks (a PATTERN is a substring, or /a regex/; each flag repeats)"
)]
pub struct Stacks {
    /// Only stacks with a matching function
    #[arg(long, value_name = "PATTERN")]
    focus: Vec<Pattern>,
    /// Leave out stacks with a matching function
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<Pattern>,
    /// Leave out matching functions, charging their time to their callers
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<Pattern>,
    /// Hide the functions whose module or source file has a matching path
    #[arg(long, value_name = "PATTERN")]
    hide_in: Vec<Pattern>,
    /// Hide all functions but those whose module or source file has a matching path
    #[arg(long, value_name = "PATTERN")]
    only_in: Vec<Pattern>,
    /// Hide the kernel, system libraries, the language's runtime and downloaded packages
    #[arg(long)]
    mine: bool,
    /// Show a function that calls itself, directly or through others, once
    #[arg(long)]
    collapse_recursion: bool,
    /// Show a run of frames in one library as its entry point
    #[arg(long)]
    collapse_modules: bool,
    /// Count functions of one name as one, wherever they are
    #[arg(long)]
    merge_names: bool,
    /// Keep the tracer's and the allocator's own frames
    #[arg(long)]
    no_strip: bool,
}

impl Stacks {
    fn rules(&self) -> StackRules {
        StackRules {
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            hide: self.hide.clone(),
            hide_in: self.hide_in.clone(),
            only_in: self.only_in.clone(),
            mine: self.mine,
            collapse_recursion: self.collapse_recursion,
            collapse_modules: self.collapse_modules,
            no_strip: self.no_strip,
            ..StackRules::default()
        }
    }
}

// All that picks events and names their stacks.
#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    pub events: Events,
    #[command(flatten)]
    stacks: Stacks,
    #[command(flatten)]
    names: Names,
}

impl Choice {
    pub fn view(&self) -> Result<View> {
        let spelling = FrameFormat {
            merge_names: self.stacks.merge_names,
            ..self.names.spelling()
        };
        Ok(View {
            rules: self.stacks.rules(),
            frame_format: spelling,
            ..self.events.view()?
        })
    }

    /// The view comes first, so that a mistake in a flag is reported before any wait for input.
    pub fn query(&self, view: View, origins: Vec<Origin>) -> Query {
        Query {
            inputs: self.names.inputs(origins),
            view,
        }
    }
}

// What to count.
#[derive(clap::Args)]
#[command(next_help_heading = "Weight")]
pub struct Weighing {
    /// What to count [default: the input's own]. Events: samples, period. Time: duration, wait, off-cpu, wall, lock,
    /// idle, latency. Heap: allocations, temporary, requested, allocated, leaked, live, peak, wasted. Pages: touched.
    /// Or a pprof column
    #[arg(short, long, value_name = "NAME", value_parser = |name: &str| Result::<_>::Ok(Weight::from(name)))]
    pub weight: Option<Weight>,
    /// Continue the stack of each wait with the stack that woke it
    #[arg(long)]
    wakers: bool,
    /// Count only the chain of work and waiting that set the elapsed time
    #[arg(long)]
    critical: bool,
    /// Model the sizes given, where the input has only those asked for
    #[arg(long, value_name = "NAME")]
    allocator: Option<AllocatorModel>,
    /// Leave out the leaks that match the leak:PATTERN lines of FILE (repeatable)
    #[arg(long, value_name = "FILE")]
    suppress: Vec<PathBuf>,
}

impl Weighing {
    /// The files that its flags name.
    pub fn side_files(&self) -> impl Iterator<Item = &Path> {
        self.suppress.iter().map(PathBuf::as_path)
    }

    pub fn apply(&self, mut view: View) -> Result<View> {
        view.events.weight = self.weight.clone();
        view = view.wakers(self.wakers).critical(self.critical);
        view.events.heap.model = self.allocator;
        if let Some(weight) = &self.weight {
            view.check_weight(weight)?;
        }
        for path in &self.suppress {
            let patterns = crate::input::read_text(path).and_then(|text| parse_suppressions(&text));
            view.rules
                .suppressions
                .extend(patterns.map_err(|error| error.within(&path.display().to_string()))?);
        }
        Ok(view)
    }
}

// The flags of every report on one profile.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub output: super::output::Output,
    #[command(flatten)]
    pub weighing: Weighing,
    #[command(flatten)]
    pub choice: Choice,
}

impl Common {
    pub fn query(&self) -> Result<Query> {
        let view = self.weighing.apply(self.choice.view()?)?;
        let query = self.choice.query(view, self.files.origins()?);
        guard::spare_all(self.output.path(), &query.inputs)?;
        self.output.spare_files(self.weighing.side_files())?;
        Ok(query)
    }
}
