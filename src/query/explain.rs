//! Why a report is empty, what the input does hold, and what recording would fill it.

use crate::analysis::{HeapFacts, Selection};
use crate::model::{Catalog, NO_CPU, Weight, seconds};

/// A reason that lies in the user's choice of events, if there is one.
pub fn by_selection(catalog: &Catalog, selection: &Selection<'_>) -> Option<String> {
    let filter = selection.filter;
    let range = selection.range;
    let first = selection.first?;
    let has_event = |name: &str| {
        let is_span = ["blocked", "preempted"].contains(&name)
            || catalog.closable_spans.iter().any(|&span| &catalog.strings[span] == name);
        is_span
            || (0..)
                .zip(&selection.counts)
                .any(|(id, &count)| count > 0 && selection.wants_kind(crate::model::KindId(id)))
    };
    Some(match &filter.event {
        Some(name) if !has_event(name) => format!("there is no event called '{name}'"),
        _ if range.end <= first || range.start > selection.end || range.length() == 0 => format!(
            "no event is in the slice: they run from {} to {} s, and +TIME counts from the first",
            seconds(first),
            seconds(selection.last)
        ),
        _ if filter.condition.is_some() && !selection.condition_applied => {
            "no event has the fields that --where names; `trace list --format json` shows the fields".to_owned()
        }
        _ if !selection.saw_picked_place => {
            let mut names: Vec<_> = catalog.threads.iter().map(|thread| &catalog.strings[thread.name]).collect();
            names.sort_unstable();
            names.dedup();
            names.retain(|name| !name.is_empty());
            let cpus =
                if selection.latest_cpu == NO_CPU && !filter.cpus.is_empty() { "it records no CPUs, and " } else { "" };
            format!("no event is from the threads, processes or CPUs picked; {cpus}its threads are {}", listed(names))
        }
        _ if filter.slower_than.is_some() && selection.saw_span => {
            "nothing that counts for this report was that slow; --weight duration counts calls, and --weight wait waits"
                .to_owned()
        }
        _ => return None,
    })
}

/// What `weight` needs, and how to record it.
pub fn by_weight(weight: &Weight, catalog: &Catalog, heap: Option<&HeapFacts>) -> String {
    const SWITCHES: &str = "perf record -g -e context-switches/period=1/ --switch-events";
    let (lack, osv, linux) = match (weight, heap) {
        (Weight::Wait | Weight::OffCpu, _) if catalog.kinds.iter().any(|kind| kind.name == "wall-clock") => {
            return "its samples do not tell waiting from running; --weight wall shows both".into();
        }
        (Weight::Wasted, Some(facts)) if facts.has_calls && !facts.has_given_sizes => {
            return "it has only the sizes asked for; --allocator glibc, jemalloc, tcmalloc or mimalloc models the rest".into();
        }
        (Weight::Peak | Weight::Temporary | Weight::Wasted, Some(facts)) if !facts.has_calls => {
            return format!("a heap snapshot cannot tell what was {weight}; `heaptrack PROGRAM` records every call");
        }
        (Weight::Leaked | Weight::Live | Weight::Peak | Weight::Temporary, Some(facts)) if !facts.has_frees => {
            ("no frees were recorded", "memory_free", "perf record -g -e kmem:kmalloc,kmem:kfree")
        }
        (_, Some(facts)) if !facts.can_tell(weight) => {
            return "this snapshot has only what is in use, so try --weight live; jemalloc adds the rest with prof_accum:true".into();
        }
        (_, Some(_)) => return format!("no allocation that was picked counts as {weight}"),
        _ if weight.is_heap() => ("no allocations were found", "memory_malloc*,memory_free", "heaptrack PROGRAM"),
        (Weight::Wait | Weight::OffCpu, _) => ("no waits were found", "sched_wait,sched_wait_ret", SWITCHES),
        (Weight::Wall, _) => {
            ("no waits or timed samples were found", "sched_wait,sched_wait_ret", "trace record --off-cpu -- PROGRAM")
        }
        (Weight::Lock, _) => (
            "no waits for locks were found",
            "mutex_lock_wait,mutex_lock_wake",
            "perf record -g -e syscalls:sys_enter_futex,syscalls:sys_exit_futex",
        ),
        (Weight::Idle, _) if catalog.guest.is_none() => {
            return format!("idle time is known in OSv traces only; try --weight wait on `{SWITCHES}`");
        }
        (Weight::Idle, _) => ("no idle time was found", "sched_idle*,sched_wait*", ""),
        (Weight::Duration, _) => (
            "no entry and exit pairs were found (see --pair)",
            "NAME,NAME_ret,NAME_err",
            "perf record -g -e raw_syscalls:sys_enter,raw_syscalls:sys_exit",
        ),
        _ => return "no events were found".to_owned(),
    };
    cure(catalog, lack, osv, linux)
}

/// `lack`, with the OSv tracepoints or the Linux command that would make it good.
pub fn cure(catalog: &Catalog, lack: &str, osv: &str, linux: &str) -> String {
    match (catalog.guest.is_some(), linux) {
        (true, _) | (_, "") => format!("{lack}; boot OSv with --trace={osv}"),
        _ => format!("{lack}; `{linux}` records them"),
    }
}

/// `reason`, and then the events that the input does hold.
pub fn with_contents(name: &str, reason: &str, catalog: &Catalog, selection: &Selection<'_>) -> String {
    let mut kinds: Vec<_> = catalog.kinds.iter().zip(&selection.counts).filter(|(_, count)| **count > 0).collect();
    if kinds.is_empty() {
        return format!("{name}: nothing to report: it holds no events");
    }
    kinds.sort_by_key(|(kind, count)| (std::cmp::Reverse(**count), &kind.name));
    let kinds = listed(kinds.iter().map(|(kind, count)| format!("{} ({count})", kind.name)).collect());
    format!("{name}: nothing to report: {reason}. It holds {kinds}")
}

fn listed(items: Vec<impl std::borrow::Borrow<str>>) -> String {
    const SHOWN: usize = 12;
    match items.len() {
        0 => "not named".to_owned(),
        1..=SHOWN => items.join(", "),
        all => format!("{} and {} more", items[..SHOWN].join(", "), all - SHOWN),
    }
}
