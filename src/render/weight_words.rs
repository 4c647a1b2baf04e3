//! Says what a profile counts, in words that need no knowledge of `--weight`.

use super::text::{escape_controls, quantity};
use crate::model::{EventName, UnitKind, Weight};
use crate::profile::Profile;

/// What a report says when it has chosen to show only the user's own code.
pub const OWN_CODE_LEGEND: &str =
    "Libraries are charged to the line of your code that calls them; --all-code shows them apart.";

/// A noun for what `profile` counts, such as "CPU time", "cycles" or "leaked memory". It is safe
/// to print.
pub fn what_is_counted(profile: &Profile) -> String {
    let unit = profile.unit();
    let noun = match profile.weight() {
        Weight::Samples | Weight::Period => match unit.measure {
            UnitKind::Nanoseconds => kind_of_time(profile),
            UnitKind::Bytes => "memory",
            UnitKind::Samples | UnitKind::Other(_) => unit.name(),
        },
        Weight::Duration => "time in calls",
        Weight::Wait => "waiting",
        Weight::OffCpu => "time off the CPU",
        Weight::Wall => "time on and off the CPU",
        Weight::Lock => "waiting for locks",
        Weight::Idle => "waiting on an idle CPU",
        Weight::Latency => "elapsed time with a thread running",
        Weight::Touched => "newly touched memory",
        Weight::Allocations => "allocations",
        Weight::Temporary => "temporary allocations",
        Weight::ShortLived => "short-lived allocations",
        Weight::Requested => "requested memory",
        Weight::Allocated => "allocated memory",
        Weight::Leaked if profile.tells_leaks() => "leaked memory",
        Weight::Leaked => "memory not freed",
        Weight::Reachable => "reachable memory",
        Weight::Retained => "retained memory",
        Weight::Live => "live memory",
        Weight::Peak => "memory at the peak",
        Weight::Wasted => "wasted memory",
        Weight::Pinned => "pinned memory",
        Weight::Copied => "memory copied by realloc",
        Weight::Column(name) => name,
    };
    escape_controls(noun).into_owned()
}

/// What the periods of events measure, where they are nanoseconds.
fn kind_of_time(profile: &Profile) -> &'static str {
    let event = profile.series.sampled_event.as_deref().unwrap_or_default();
    match EventName::parse(event).bare {
        "cpu-clock" | "task-clock" | "cpu" | "jdk.CPUTimeSample" => "CPU time",
        "wall-clock" | "wall" => "wall-clock time",
        "offcpu-time" => "time off the CPU",
        "delay" => "waiting",
        _ if profile.series.sampled => "sampled time",
        _ => "time",
    }
}

/// A weight with what it counts, such as `2.43 s of CPU time` or `1213 samples`.
pub fn described_quantity(weight: u64, profile: &Profile) -> String {
    let unit = profile.unit();
    let (amount, noun) = (quantity(weight, unit), what_is_counted(profile));
    match unit.measure {
        UnitKind::Samples | UnitKind::Other(_) => format!("{amount} {noun}"),
        // A time or a size that has decimals is printed as a bare number.
        _ if unit.decimals > 0 => format!("{amount} {} of {noun}", unit.name()),
        UnitKind::Nanoseconds | UnitKind::Bytes => format!("{amount} of {noun}"),
    }
}
