//! The flags that make a [`View`], and beside each group the function that writes them back.
//!
//! The writers destructure the view, so a filter that is added to it does not compile until it has
//! a flag here.

use std::path::{Path, PathBuf};

use super::symbols::{SymbolFlags, write_frame_format};
use super::typed::Typed;
use super::values::{FlagValue, one_of};
use crate::analysis::{Condition, EventFilter, EventPair, SlowerThan};
use crate::diagnostics::Result;
use crate::input::Origin;
use crate::model::{AllocatorModel, TimeBound, TimeSlice, Weight, parse_duration};
use crate::profile::query::Query;
use crate::profile::{FrameFormat, Pattern, StackRules, View, parse_suppressions};
use crate::render::command_line::{CommandLine, short_seconds};

/// What a view does not keep of the flags that made it.
#[derive(Clone, Default)]
pub(super) struct TypedText {
    /// Has the text of the times, conditions and pairs.
    pub events: EventFlags,
    /// The files that the suppressions were read from.
    pub suppression_files: Vec<PathBuf>,
}

/// Appends the flags that make `view`, in the order of `--help`. That puts `symbol_flags`, which
/// are no part of a view, before those of the frame format.
pub(super) fn write_view(
    view: &View,
    typed: &TypedText,
    symbol_flags: &CommandLine,
    line: &mut CommandLine,
) {
    let View {
        events,
        rules,
        frame_format,
        // `write_weight` writes this.
        critical_path: _,
        // These come from the flags of single commands, which write them themselves.
        grouping: _,
        measures_spans: _,
    } = view;
    write_weight(view, &typed.suppression_files, line);
    write_event_filter(&events.filter, &typed.events, line);
    write_stack_rules(rules, frame_format.merge_names, line);
    line.append(symbol_flags);
    write_frame_format(frame_format, line);
}

// The flags that choose which events count.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Choosing events")]
pub struct EventFlags {
    /// Start here: seconds on the recording's clock, +2s from its start, -500ms from its end, or
    /// 25%
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<Typed<TimeBound>>,
    /// End just before here, in the same forms
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<Typed<TimeBound>>,
    /// The length of the slice, with --since or --until; a bare number is nanoseconds
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    period: Option<Typed<u64>>,
    /// Only this tracepoint or event; in `list`, those that start with NAME
    #[arg(
        short = 't',
        long = "tracepoint",
        visible_alias = "event",
        value_name = "NAME"
    )]
    event: Option<String>,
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
    condition: Option<Typed<Condition>>,
    /// Time from each ENTRY event to the EXIT event on the same thread (repeatable)
    #[arg(long = "pair", value_name = "ENTRY:EXIT")]
    pairs: Vec<Typed<EventPair>>,
    /// Only calls and waits longer than a time (5ms), or from a percentile of their kind up (p99)
    #[arg(long, value_name = "TIME|pNN")]
    slower_than: Option<Typed<SlowerThan>>,
}

fn parse_period(text: &str) -> Result<Typed<u64>> {
    Typed::parse_with(text, |text| parse_duration(text, 1))
}

impl EventFlags {
    /// A view that has only this choice of events.
    pub fn view(&self) -> Result<View> {
        let mut view = View::new();
        view.events.filter = self.filter()?;
        Ok(view)
    }

    fn filter(&self) -> Result<EventFilter> {
        let slice = TimeSlice {
            since: self.since.as_deref().copied(),
            until: self.until.as_deref().copied(),
            period: self.period.as_deref().copied(),
        };
        slice.check()?;
        Ok(EventFilter {
            slice,
            event: self.event.clone(),
            by_prefix: false,
            threads: self.threads.clone(),
            processes: self.processes.clone(),
            cpus: self.only_cpus.clone(),
            condition: self.condition.as_deref().cloned(),
            pairs: self.pairs.iter().map(|pair| pair.value.clone()).collect(),
            slower_than: self.slower_than.as_deref().copied(),
        })
    }

    /// Forgets how the times of the slice were typed, so that they are written in seconds.
    #[cfg(any(feature = "explore", test))]
    pub(super) fn forget_slice(&mut self) {
        (self.since, self.until, self.period) = (None, None, None);
    }
}

fn write_event_filter(filter: &EventFilter, typed: &EventFlags, line: &mut CommandLine) {
    let EventFilter {
        slice: TimeSlice {
            since,
            until,
            period,
        },
        event,
        threads,
        processes,
        cpus,
        condition,
        pairs,
        slower_than,
        // `trace list` sets this itself.
        by_prefix: _,
    } = filter;
    line.add_each("since", text_of(*since, &typed.since, time_bound_text));
    line.add_each("until", text_of(*until, &typed.until, time_bound_text));
    line.add_each("period", text_of(*period, &typed.period, duration_text));
    line.add_each("tracepoint", event);
    line.add_each("thread", threads);
    line.add_each("pid", processes);
    line.add_each("cpu", cpus);
    // No front end makes conditions or pairs of its own, so a view has only those that were typed.
    let typed_condition = condition.as_ref().and(typed.condition.as_ref());
    line.add_each("where", typed_condition.map(|condition| &condition.text));
    let typed_pairs = typed
        .pairs
        .iter()
        .filter(|pair| pairs.contains(&pair.value));
    line.add_each("pair", typed_pairs.map(|pair| &pair.text));
    line.add_each(
        "slower-than",
        text_of(*slower_than, &typed.slower_than, slower_than_text),
    );
}

/// The text of `value` as the user typed it or, if it has changed since, as `format` writes it.
fn text_of<T: PartialEq>(
    value: Option<T>,
    typed: &Option<Typed<T>>,
    format: fn(T) -> String,
) -> Option<String> {
    value.map(|value| match typed {
        Some(typed) if typed.value == value => typed.text.clone(),
        _ => format(value),
    })
}

fn duration_text(nanoseconds: u64) -> String {
    format!("{}s", short_seconds(nanoseconds))
}

/// A fraction in billionths, as a percentage without its sign.
fn percent_text(billionths: u64) -> String {
    short_seconds(billionths.saturating_mul(100))
}

fn time_bound_text(bound: TimeBound) -> String {
    match bound {
        TimeBound::At(time) => duration_text(time),
        TimeBound::AfterStart(offset) => format!("+{}", duration_text(offset)),
        TimeBound::BeforeEnd(offset) => format!("-{}", duration_text(offset)),
        TimeBound::Along(billionths) => format!("{}%", percent_text(billionths)),
    }
}

fn slower_than_text(limit: SlowerThan) -> String {
    match limit {
        SlowerThan::Nanoseconds(least) => duration_text(least),
        SlowerThan::Percentile(billionths) => format!("p{}", percent_text(billionths)),
    }
}

// The flags that choose which stacks count, and which of their frames are shown.
#[derive(clap::Args)]
#[command(
    next_help_heading = "Choosing stacks (a PATTERN is a substring, or /a regex/; \
                         each flag repeats)"
)]
pub struct StackFlags {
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

impl StackFlags {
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

fn write_stack_rules(rules: &StackRules, merge_names: bool, line: &mut CommandLine) {
    let StackRules {
        focus,
        ignore,
        hide,
        hide_in,
        only_in,
        mine,
        collapse_recursion,
        collapse_modules,
        no_strip,
        // `write_weight` writes these.
        suppressions: _,
        // These come from the flags of single commands, which write them themselves.
        root: _,
        max_frames: _,
        library_callers: _,
    } = rules;
    line.add_each("focus", focus);
    line.add_each("ignore", ignore);
    line.add_each("hide", hide);
    line.add_each("hide-in", hide_in);
    line.add_each("only-in", only_in);
    line.switch("mine", *mine);
    line.switch("collapse-recursion", *collapse_recursion);
    line.switch("collapse-modules", *collapse_modules);
    line.switch("merge-names", merge_names);
    line.switch("no-strip", *no_strip);
}

// All the flags that filter events and stacks, and that say how frames are symbolised.
#[derive(clap::Args)]
pub struct FilterFlags {
    #[command(flatten)]
    pub(super) events: EventFlags,
    #[command(flatten)]
    stacks: StackFlags,
    #[command(flatten)]
    pub(super) symbols: SymbolFlags,
}

impl FilterFlags {
    /// A view with these filters, which counts the inputs' own weight.
    pub fn view(&self) -> Result<View> {
        let frame_format = FrameFormat {
            merge_names: self.stacks.merge_names,
            ..self.symbols.frame_format()
        };
        Ok(View {
            rules: self.stacks.rules(),
            frame_format,
            ..self.events.view()?
        })
    }

    /// The query for `view` of `origins`. The caller makes the view first, so that a mistake in a
    /// flag is reported before any wait for standard input.
    pub fn query(&self, view: View, origins: Vec<Origin>) -> Query {
        Query {
            inputs: self.symbols.inputs(origins),
            view,
        }
    }
}

// The flags that choose what to count.
#[derive(clap::Args)]
#[command(next_help_heading = "Weight")]
pub struct WeightFlags {
    #[arg(short, long, value_name = "NAME", value_parser = parse_weight, help = weight_help())]
    pub weight: Option<Weight>,
    /// Continue the stack of each wait with the stack that woke it
    #[arg(long)]
    wakers: bool,
    /// Count only the chain of work and waiting that set the elapsed time
    #[arg(long)]
    critical: bool,
    /// Leave the blocks from before --since out of live and peak
    #[arg(long)]
    born_in_slice: bool,
    /// Model the usable sizes of blocks, where the input has only the sizes asked for
    #[arg(long, value_name = "NAME", value_parser = one_of::<AllocatorModel>())]
    allocator: Option<AllocatorModel>,
    /// Leave out the leaks that match the leak:PATTERN lines of FILE (repeatable)
    #[arg(long, value_name = "FILE")]
    suppress: Vec<PathBuf>,
}

/// The help of `--weight`, which lists the table of weights by what they measure.
fn weight_help() -> String {
    let list = |test: fn(&Weight) -> bool| Weight::names(test).join(", ");
    format!(
        "What to count [default: the input's own]. Events: {}. Time: {}. Heap: {}. Pages: {}. \
         Or a pprof column",
        list(|weight| weight.fixed_unit().is_none()),
        list(|weight| weight.fixed_unit().is_some() && !weight.is_memory()),
        list(Weight::is_heap),
        list(|weight| weight.is_memory() && !weight.is_heap()),
    )
}

/// Any name is accepted, since it may be that of a pprof column.
fn parse_weight(name: &str) -> Result<Weight> {
    Ok(Weight::from(name))
}

impl WeightFlags {
    /// The suppression files, which an output must not overwrite.
    pub fn side_files(&self) -> impl Iterator<Item = &Path> {
        self.suppress.iter().map(PathBuf::as_path)
    }

    /// Sets the weight and its options in `view`. This reads the suppression files.
    pub fn apply(&self, mut view: View) -> Result<View> {
        view.events.weight = self.weight.clone();
        view = view
            .wakers(self.wakers)
            .critical(self.critical)
            .born_in_slice(self.born_in_slice);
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

fn write_weight(view: &View, suppression_files: &[PathBuf], line: &mut CommandLine) {
    let events = &view.events;
    line.add_each("weight", &events.weight);
    line.switch("wakers", events.detail.waits.wakers);
    line.switch("critical", view.critical_path);
    line.switch("born-in-slice", events.heap.born_in_slice);
    line.add_each("allocator", events.heap.model.map(FlagValue::flag_text));
    if !view.rules.suppressions.is_empty() {
        line.add_each(
            "suppress",
            suppression_files.iter().map(|path| path.display()),
        );
    }
}
