//! Parses the names of events as perf writes them: `group:event`, `event/terms/` or
//! `pmu/event,terms/`, each with optional `:modifiers`.

/// An event's name, taken apart.
#[derive(Debug, Clone, Copy)]
pub struct EventName<'a> {
    whole: &'a str,
    /// The name without its PMU, terms and modifiers: `cycles` or `sched:sched_switch`.
    pub bare: &'a str,
    /// The performance monitoring unit that counts it, such as `cpu_core`. Empty if the name does
    /// not say.
    pmu: &'a str,
}

/// The letters that are event modifiers, as `perf list` documents them.
const MODIFIERS: &[u8] = b"ukhIGHpPSDWebRX";

fn without_modifiers(name: &str) -> &str {
    match name.rsplit_once(':') {
        Some((rest, modifiers)) if modifiers.bytes().all(|letter| MODIFIERS.contains(&letter)) => {
            rest
        }
        _ => name,
    }
}

impl<'a> EventName<'a> {
    pub fn parse(whole: &'a str) -> Self {
        let (head, tail) = whole.split_once('/').unwrap_or((whole, ""));
        let first_term = tail.split(['/', ',']).next().unwrap_or_default();
        // In `cpu_core/cycles/` the event comes second, but in `cycles/period=1/` first.
        let is_setting = first_term.is_empty()
            || first_term.contains('=')
            || matches!(
                first_term,
                "no-inherit" | "inherit" | "overwrite" | "no-overwrite" | "percore" | "time"
            );
        if is_setting {
            Self {
                whole,
                bare: without_modifiers(head),
                pmu: "",
            }
        } else {
            Self {
                whole,
                bare: without_modifiers(first_term),
                pmu: head,
            }
        }
    }

    /// Splits `sched:sched_switch` at the colon. A counter's group is empty.
    pub fn group_and_event(&self) -> (&'a str, &'a str) {
        self.bare.split_once(':').unwrap_or(("", self.bare))
    }

    /// Whether a user who asks for `wanted` means this event. The user may leave out the group,
    /// PMU, terms and modifiers, or give just the PMU.
    pub fn matches_name(&self, wanted: &str) -> bool {
        let is_its_pmu = !self.pmu.is_empty() && self.pmu == wanted;
        // Java's events are in packages, as `jdk.ExecutionSample` is.
        let unqualified = self.whole.rsplit('.').next().unwrap_or_default();
        is_its_pmu
            || [self.whole, self.bare, self.group_and_event().1, unqualified].contains(&wanted)
    }

    /// The name without the type of core. On a hybrid processor, perf records one event once for
    /// each type.
    pub fn family(&self) -> &'a str {
        const CORES: [&str; 7] = [
            "cpu_core",
            "cpu_atom",
            "cpu_lowpower",
            "armv7_",
            "armv8_",
            "armv9_",
            "apple_",
        ];
        if CORES.iter().any(|core| self.pmu.starts_with(core)) {
            &self.whole[self.pmu.len() + 1..]
        } else {
            self.whole
        }
    }
}
