//! Parses event names as perf spells them, such as `cycles:u` or `sched:sched_switch`.

use perf_event_open_sys::bindings as sys;

use super::tracefs::Tracefs;
use crate::diagnostics::{Error, Result};
use crate::record::linux::payload;
use crate::record::records::{EventRate, EventSpec, StackFormat};

// Values of `perf_event_attr.type`.
pub const HARDWARE: u32 = 0;
pub const CACHE: u32 = 3;
const RAW: u32 = 4;

/// Our own name for page faults that are weighed in bytes.
pub const TOUCHED: &str = "touched";

/// The names of each event, in the order of their numbers.
const HARDWARE_NAMES: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE_NAMES: [&[&str]; 9] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults", TOUCHED],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
];
const CACHES: [&str; 7] = [
    "L1-dcache-",
    "L1-icache-",
    "LLC-",
    "dTLB-",
    "iTLB-",
    "branch-",
    "node-",
];
/// For each operation, the name of its accesses and of its misses.
const CACHE_COUNTS: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];

/// An event that the user or the recorder asks for.
#[derive(Debug, Clone)]
pub struct RequestedEvent {
    pub kind: EventSpec,
    pub includes_user: bool,
    /// Whether its name has `:u` or `:k`, in which case the kernel may not be left out silently.
    pub has_modifier: bool,
}

/// The events that `text` names: `NAME`, then perhaps `/period=N/` or `/freq=HZ/`, then perhaps
/// `:u` or `:k`.
pub fn parse(text: &str, frequency: u32) -> Result<Vec<RequestedEvent>> {
    let mut parts = text.splitn(3, '/');
    let first = parts.next().unwrap_or_default();
    let rate = parts.next().map(|term| rate(text, term)).transpose()?;
    let is_modifiers = |modifiers: &str| matches!(modifiers, "u" | "k" | "uk" | "ku");
    let (name, modifiers) = match parts.next() {
        Some(modifiers) => (first, modifiers.trim_start_matches(':')),
        None => first
            .rsplit_once(':')
            .filter(|(name, _)| counter(name).is_some())
            .unwrap_or((first, "")),
    };
    if !modifiers.is_empty() && !is_modifiers(modifiers) {
        return Err(Error::usage(format!(
            "{text}: the only modifiers are :u for user code and :k for the kernel"
        )));
    }
    let mut kinds = match (counter(name), name.split_once(':')) {
        (Some(CounterId { source, config }), _) => {
            let name = if modifiers.is_empty() {
                name.to_owned()
            } else {
                format!("{name}:{modifiers}")
            };
            vec![EventSpec {
                source,
                config,
                ..EventSpec::timer(&name, frequency, StackFormat::Unwound)
            }]
        }
        (None, Some((group, pattern))) => tracepoints(group, pattern)?,
        (None, None) => {
            return Err(Error::usage(format!(
                "no event is called {name}; try cpu-clock, page-faults, touched, cycles, \
                 cache-misses, or a tracepoint such as syscalls:sys_enter_write"
            )));
        }
    };
    for kind in &mut kinds {
        kind.includes_kernel = modifiers != "u";
        // A wait has its stack only if every switch is sampled.
        let is_switch = is_software(kind, sys::PERF_COUNT_SW_CONTEXT_SWITCHES);
        kind.has_address = name == TOUCHED;
        kind.rate = match rate {
            Some(rate) => rate,
            None if is_switch => EventRate::Period(1),
            None if kind.has_address => EventRate::Period(16),
            None => kind.rate,
        };
    }
    Ok(kinds
        .into_iter()
        .map(|kind| RequestedEvent {
            kind,
            includes_user: modifiers != "k",
            has_modifier: !modifiers.is_empty(),
        })
        .collect())
}

/// Whether the rate of the event that `text` names is its own, whatever the frequency asked for.
pub fn has_own_rate(text: &str) -> bool {
    const ASKED: u32 = 0;
    parse(text, ASKED).is_ok_and(|all| {
        all.iter()
            .all(|wanted| wanted.kind.rate != EventRate::Frequency(ASKED))
    })
}

/// Whether `kind` is the software event with this number.
pub fn is_software(kind: &EventSpec, number: u32) -> bool {
    kind.source == EventSpec::SOFTWARE && kind.config == u64::from(number)
}

fn rate(text: &str, term: &str) -> Result<EventRate> {
    let rate = match term.split_once('=') {
        Some(("period", events)) => events
            .parse()
            .ok()
            .filter(|events| (1..1 << 63).contains(events))
            .map(EventRate::Period),
        Some(("freq", hertz)) => hertz
            .parse()
            .ok()
            .filter(|&hertz| hertz > 0)
            .map(EventRate::Frequency),
        _ => None,
    };
    rate.ok_or_else(|| {
        Error::usage(format!(
            "{text}: between the slashes, write period=N or freq=HZ"
        ))
    })
}

/// The `type` and `config` that select an event in `perf_event_open`.
struct CounterId {
    source: u32,
    config: u64,
}

/// Looks up a hardware, software, cache or raw event by name.
fn counter(name: &str) -> Option<CounterId> {
    let listed = |source, names: &[&[&str]]| {
        names
            .iter()
            .position(|aliases| aliases.contains(&name))
            .map(|index| CounterId {
                source,
                config: index as u64,
            })
    };
    let cache = || {
        let cache = CACHES.iter().position(|cache| name.starts_with(cache))?;
        let count = CACHE_COUNTS
            .as_flattened()
            .iter()
            .position(|count| *count == &name[CACHES[cache].len()..])?;
        Some(CounterId {
            source: CACHE,
            config: (cache | (count / 2) << 8 | (count % 2) << 16) as u64,
        })
    };
    let raw = || {
        Some(CounterId {
            source: RAW,
            config: u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?,
        })
    };
    listed(HARDWARE, &HARDWARE_NAMES)
        .or(listed(EventSpec::SOFTWARE, &SOFTWARE_NAMES))
        .or_else(cache)
        .or_else(raw)
}

fn tracepoints(group: &str, pattern: &str) -> Result<Vec<EventSpec>> {
    let tracefs = Tracefs::open().ok_or_else(|| {
        Error::input(format!(
            "{group}:{pattern}: tracepoints need root, or the right to read /sys/kernel/tracing"
        ))
    })?;
    let kinds: Vec<_> = tracefs
        .matching(group, pattern)
        .iter()
        .filter_map(|name| tracepoint(&tracefs, name))
        .collect();
    if kinds.is_empty() {
        return Err(Error::usage(format!(
            "this kernel has no tracepoint {group}:{pattern}; \
             /sys/kernel/tracing/available_events lists those that it has"
        )));
    }
    Ok(kinds)
}

/// An event that samples every hit of the tracepoint `name`, if the kernel has it.
pub fn tracepoint(tracefs: &Tracefs, name: &str) -> Option<EventSpec> {
    let format = tracefs.format(name)?;
    Some(EventSpec {
        name: name.to_owned(),
        source: EventSpec::TRACEPOINT,
        config: payload::id(&format)?,
        rate: EventRate::Period(1),
        includes_kernel: true,
        stacks: StackFormat::Unwound,
        has_address: false,
        has_payload: true,
        format: Some(format),
    })
}
