//! The parts of an event's name, as perf writes it: `group:event`, `event/terms/`, `pmu/event,terms/` and `:modifiers`.

/// An event's name, taken apart.
#[derive(Debug, Clone, Copy)]
pub struct EventName<'a> {
    whole: &'a str,
    /// Without its terms, its modifiers and the unit that counts it: `cycles` or `sched:sched_switch`.
    pub bare: &'a str,
    /// The unit that counts it, such as `cpu_core`. Empty if the name does not say.
    counter_unit: &'a str,
}

/// As `perf list` documents them.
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
                counter_unit: "",
            }
        } else {
            Self {
                whole,
                bare: without_modifiers(first_term),
                counter_unit: head,
            }
        }
    }

    /// A tracepoint's group, which is empty for a counter, and the rest.
    pub fn group_and_event(&self) -> (&'a str, &'a str) {
        self.bare.split_once(':').unwrap_or(("", self.bare))
    }

    /// Whether a user who writes `wanted` means this event. All but the event itself may be left out.
    pub fn answers_to(&self, wanted: &str) -> bool {
        let is_its_unit = !self.counter_unit.is_empty() && self.counter_unit == wanted;
        // Java's events are in packages, as `jdk.ExecutionSample` is.
        let unqualified = self.whole.rsplit('.').next().unwrap_or_default();
        is_its_unit
            || [self.whole, self.bare, self.group_and_event().1, unqualified].contains(&wanted)
    }

    /// The name without the type of core. On a hybrid processor, perf records one event once for each type.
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
        if CORES.iter().any(|core| self.counter_unit.starts_with(core)) {
            &self.whole[self.counter_unit.len() + 1..]
        } else {
            self.whole
        }
    }
}
