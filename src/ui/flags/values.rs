//! The names, aliases and help of the library's enums as values of flags.
//!
//! They are tables here, and not derives on the enums, so that the library does not depend on clap.

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};

use crate::model::AllocatorModel;
use crate::profile::{Facet, Granularity, Grouping};
use crate::render::Syntax;
use crate::reports::diff::BudgetScope;

/// An enum whose variants can be given to a flag by name.
pub trait FlagValue: Copy + PartialEq + Send + Sync + 'static {
    /// Every value, in the order that `--help` lists them.
    const VALUES: &[NamedValue<Self>];

    /// The name that a flag takes for this value.
    fn flag_text(self) -> &'static str {
        let named = Self::VALUES.iter().find(|named| named.value == self);
        named.map_or("", |named| named.name)
    }

    /// The value that has `text` as its name or as an alias.
    fn from_flag_text(text: &str) -> Option<Self> {
        Some(NamedValue::<Self>::from_str(text, false).ok()?.value)
    }
}

/// The clap parser for a flag that takes one of the values of `T`.
pub fn one_of<T: FlagValue>() -> impl TypedValueParser<Value = T> {
    EnumValueParser::<NamedValue<T>>::new().map(|named| named.value)
}

/// One row of a [`FlagValue`]'s table.
#[derive(Clone, Copy)]
pub struct NamedValue<T> {
    pub value: T,
    name: &'static str,
    aliases: &'static [&'static str],
    help: Option<&'static str>,
}

const fn named<T>(value: T, name: &'static str) -> NamedValue<T> {
    NamedValue {
        value,
        name,
        aliases: &[],
        help: None,
    }
}

impl<T> NamedValue<T> {
    const fn help(mut self, help: &'static str) -> Self {
        self.help = Some(help);
        self
    }

    const fn aliases(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }
}

impl<T: FlagValue> ValueEnum for NamedValue<T> {
    fn value_variants<'a>() -> &'a [Self] {
        T::VALUES
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let value = PossibleValue::new(self.name).aliases(self.aliases.iter().copied());
        Some(match self.help {
            Some(help) => value.help(help),
            None => value,
        })
    }
}

impl FlagValue for Grouping {
    const VALUES: &[NamedValue<Self>] = &[
        named(Self::None, "none").help("One section for everything"),
        named(Self::Thread, "thread").help("Each thread"),
        named(Self::ThreadName, "thread-name").help("The threads that share a name"),
        named(Self::Process, "process").help("Each process"),
        named(Self::Cpu, "cpu").help("Each CPU"),
        named(Self::File, "file").help("Each input file"),
        named(Self::Command, "command")
            .help("Each command line, so that the runs of one program stay apart"),
    ];
}

impl FlagValue for Granularity {
    const VALUES: &[NamedValue<Self>] = &[
        named(Self::Function, "function").help("A function"),
        named(Self::Line, "line").help("A line of a function"),
        named(Self::File, "file").help("A source file"),
        named(Self::Module, "module").help("A binary"),
        named(Self::Address, "address").help("An address, as linked"),
        named(Self::Cause, "cause").help("What a wait was for, at the last line of your own code"),
    ];
}

impl FlagValue for AllocatorModel {
    const VALUES: &[NamedValue<Self>] = &[
        named(Self::Glibc, "glibc"),
        named(Self::Jemalloc, "jemalloc"),
        named(Self::Tcmalloc, "tcmalloc"),
        named(Self::Mimalloc, "mimalloc"),
    ];
}

impl FlagValue for BudgetScope {
    const VALUES: &[NamedValue<Self>] = &[
        named(Self::Total, "total").help("The total alone"),
        named(Self::Functions, "functions").help("The total, and each function"),
    ];
}

impl FlagValue for Syntax {
    const VALUES: &[NamedValue<Self>] = &[
        named(Self::Text, "text"),
        named(Self::Json, "json"),
        named(Self::Csv, "csv"),
    ];
}

impl FlagValue for Facet {
    const VALUES: &[NamedValue<Self>] = &[
        named(Self::Allocator, "allocator"),
        named(Self::Alignment, "alignment"),
        named(Self::UsableSize, "alloc_len").aliases(&["allocated", "alloc-len"]),
        named(Self::Requested, "req_len").aliases(&["requested", "req-len"]),
        named(Self::Size, "size"),
        named(Self::Lifetime, "lifetime"),
        named(Self::Thread, "thread"),
        named(Self::Process, "process"),
        named(Self::File, "file"),
        named(Self::Backtrace, "backtrace"),
    ];
}
