//! Writes the command line for any view of the inputs that a command was given.

use std::path::Path;

use super::view::{FilterFlags, TypedText, WeightFlags, write_view};
use crate::input::Origin;
use crate::profile::View;
use crate::render::command_line::CommandLine;
use crate::reports::choices::WeightChoice;

/// All of the user's command line that its [`View`] does not hold: the input files, where their
/// symbols are, and the text of some values. Together with a view, it gives a whole command line.
#[derive(Clone)]
pub struct Invocation {
    /// The names of the inputs, with `-` for standard input.
    pub files: Vec<String>,
    symbol_flags: CommandLine,
    typed: TypedText,
}

impl Invocation {
    /// `weight` is `None` for a command that has no such flags.
    pub fn new(origins: &[Origin], weight: Option<&WeightFlags>, filters: &FilterFlags) -> Self {
        let name = |origin: &Origin| match origin {
            Origin::Stdin => "-".to_owned(),
            other => other.name(),
        };
        let suppression_files = weight.into_iter().flat_map(WeightFlags::side_files);
        Self {
            files: origins.iter().map(name).collect(),
            symbol_flags: filters.symbols.lookup_flags(),
            typed: TypedText {
                events: filters.events.clone(),
                suppression_files: suppression_files.map(Path::to_owned).collect(),
            },
        }
    }

    /// Has the times of a slice always written in seconds, so that they look alike whether they
    /// were typed or picked on a timeline.
    #[cfg(any(feature = "explore", test))]
    pub fn with_times_in_seconds(mut self) -> Self {
        self.typed.events.forget_slice();
        self
    }

    /// Names other files as the inputs, as when one has been renamed.
    #[cfg(feature = "explore")]
    pub fn set_files(&mut self, origins: &[Origin]) {
        self.files = origins.iter().map(Origin::name).collect();
    }

    /// The files and all the flags that give `view` of these inputs.
    pub fn command_line(&self, view: &View) -> CommandLine {
        let mut line = CommandLine {
            files: self.files.clone(),
            flags: Vec::new(),
        };
        write_view(view, &self.typed, &self.symbol_flags, &mut line);
        line
    }

    /// The command line for `choice.of(view)`. The flags of the choice come last, where a user
    /// who has just made it will look for them.
    pub fn command_line_with_choice(&self, view: &View, choice: &WeightChoice) -> CommandLine {
        let mut rest = choice.applied_to(view);
        rest.events.weight = None;
        rest.events.filter.event.take_if(|_| choice.event.is_some());
        let mut line = self.command_line(&rest);
        line.append(&self.view_flags(&choice.applied_to(&View::new())));
        line
    }

    /// Only the flags that `view` itself holds, without the files or the flags that find symbols.
    pub fn view_flags(&self, view: &View) -> CommandLine {
        let mut line = CommandLine::default();
        write_view(view, &self.typed, &CommandLine::default(), &mut line);
        line
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::model::{TimeBound, Weight};

    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct ViewFlags {
        #[command(flatten)]
        weight: WeightFlags,
        #[command(flatten)]
        filters: FilterFlags,
    }

    fn parse(arguments: &[String]) -> (View, Invocation) {
        let ViewFlags { weight, filters } = ViewFlags::try_parse_from(arguments).unwrap();
        let view = weight.apply(filters.view().unwrap()).unwrap();
        (view, Invocation::new(&[], Some(&weight), &filters))
    }

    fn arguments(line: &CommandLine) -> Vec<String> {
        line.flags.iter().map(|flag| flag.argument()).collect()
    }

    /// One use of each flag, in the order of `--help`. A flag that takes a pattern or no value
    /// needs no example here.
    fn every_flag(suppressions: &Path) -> Vec<String> {
        let example = |flag: &clap::Arg| {
            let name = flag.get_long().unwrap();
            let value = match name {
                _ if !flag.get_action().takes_values() => return format!("--{name}"),
                "weight" => "leaked",
                "allocator" => "jemalloc",
                "suppress" => suppressions.to_str().unwrap(),
                "since" => "+100ms",
                "until" => "12.5%",
                "period" => "1500",
                "cpu" => "3",
                "where" => "len > 4KiB && path ~ '/tmp'",
                "pair" => "app:begin:app:end",
                "slower-than" => "p99.9",
                "focus" => r#"/^a\.b"$/"#,
                _ => &format!("-{name} 'x'"),
            };
            format!("--{name}={value}")
        };
        ViewFlags::command().get_arguments().map(example).collect()
    }

    #[test]
    fn flags_survive_the_round_trip_through_a_view() {
        let suppressions = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&suppressions, "leak:^init*\n").unwrap();
        let all = every_flag(suppressions.path());
        let mut seen = BTreeSet::new();
        let mut random = 1u64;
        for _ in 0..300 {
            let mut is_picked = || {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
                random >> 62 == 0
            };
            let mut given: Vec<_> = all.iter().filter(|_| is_picked()).cloned().collect();
            let has = |name: &str| given.iter().any(|flag| flag.starts_with(name));
            // A period needs exactly one end, and a weight of the heap refuses the flags of waits.
            let (has_one_end, is_heap) = (has("--since") != has("--until"), has("--weight"));
            let of_waits = ["--wakers", "--critical", "--pair", "--slower-than"];
            given.retain(|flag| has_one_end || !flag.starts_with("--period"));
            given.retain(|flag| !is_heap || !of_waits.iter().any(|name| flag.starts_with(name)));
            let (view, invocation) = parse(&given);
            assert_eq!(arguments(&invocation.command_line(&view)), given);
            let in_seconds = invocation.with_times_in_seconds().command_line(&view);
            assert_eq!(parse(&arguments(&in_seconds)).0, view, "{given:?}");
            seen.extend(given);
        }
        assert_eq!(seen.len(), all.len());
    }

    #[test]
    fn a_changed_view_is_written_and_not_what_was_typed() {
        let typed = [
            "--since=+100ms",
            "--until=-5ms",
            "--allocator=glibc",
            "--symfs=/root",
        ];
        let (view, invocation) = parse(&typed.map(str::to_owned));
        let view = view.since(TimeBound::AfterStart(250_000_000));
        let choice = WeightChoice {
            weight: Weight::Period,
            event: Some("cycles".to_owned()),
        };
        assert_eq!(
            invocation
                .command_line_with_choice(&view, &choice)
                .words()
                .join(" "),
            "--since +0.25s --until=-5ms --symfs /root --weight period --tracepoint cycles"
        );
    }
}
