//! What `--group-by` takes: one of the groupings, or `label:KEY`.

use std::ffi::OsStr;

use clap::ValueEnum;
use clap::builder::{PossibleValue, TypedValueParser, ValueParserFactory};

use crate::profile::{Grouping, View};
use crate::ui::flags::{FlagValue, one_of};

/// The value of `--group-by`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GroupBy {
    Fixed(Grouping),
    Label(String),
}

impl GroupBy {
    pub const NONE: Self = Self::Fixed(Grouping::None);

    pub fn apply(&self, view: View) -> View {
        match self {
            Self::Fixed(grouping) => view.group_by(*grouping),
            Self::Label(key) => view.group_by_label(key),
        }
    }
}

/// Parses `--group-by`. It is written by hand so that help lists `label:KEY` beside the fixed
/// values.
#[derive(Clone)]
pub struct GroupByParser;

impl ValueParserFactory for GroupBy {
    type Parser = GroupByParser;

    fn value_parser() -> GroupByParser {
        GroupByParser
    }
}

impl TypedValueParser for GroupByParser {
    type Value = GroupBy;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<GroupBy, clap::Error> {
        match value
            .to_str()
            .and_then(|text| text.strip_prefix("label:"))
            .filter(|key| !key.is_empty())
        {
            Some(key) => Ok(GroupBy::Label(key.to_owned())),
            None => one_of::<Grouping>()
                .parse_ref(command, flag, value)
                .map(GroupBy::Fixed),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let fixed = Grouping::VALUES
            .iter()
            .filter_map(ValueEnum::to_possible_value);
        let label = PossibleValue::new("label:KEY")
            .help("Each value of a pprof label, a span's argument or a field");
        Some(Box::new(fixed.chain([label])))
    }
}
