//! The weight of one function, by its lines and by its addresses.

use std::cmp::Reverse;

use crate::model::{Interner, Map, ModuleId, Set, StrId};
use crate::profile::frames::entries::CodeFrame;
use crate::profile::frames::format::FrameFormat;
use crate::profile::{EntryId, Profile, View};
use crate::reports::top::FunctionWeight;
use crate::symbols::shorten;

/// One function of a profile, with all its copies.
#[derive(Debug, Clone, Default)]
pub struct FunctionLines {
    pub name: String,
    pub label: String,
    pub module: String,
    /// Where it is declared. Empty and 0 when unknown.
    pub file: String,
    pub line: u32,
    pub weights: SelfAndTotal,
    /// Those of the declaring file first, in order. The weight that has no line comes last.
    pub lines: Vec<LineWeight>,
    /// In order.
    pub addresses: Vec<AddressWeight>,
    /// Every demangled name that its code has. Empty for code without a symbol.
    #[cfg_attr(
        not(feature = "asm"),
        allow(dead_code, reason = "instructions are matched by it")
    )]
    pub spellings: Vec<String>,
    /// The lines that declare it, of which there are several if namesakes were merged. 0 stands for any.
    #[cfg_attr(
        not(feature = "asm"),
        allow(dead_code, reason = "instructions are matched by it")
    )]
    pub declarations: Vec<u32>,
}

/// A stack counts once in each, however often it passes through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SelfAndTotal {
    /// In the function's own code, as a table of functions counts it.
    pub own: u64,
    /// In code that was inlined here.
    pub inlined: u64,
    /// Those two, and all that was called.
    pub total: u64,
}

#[derive(Debug, Clone, Default)]
pub struct LineWeight {
    /// Empty when unknown, as `number` is 0.
    pub file: String,
    pub number: u32,
    pub weights: SelfAndTotal,
    /// Heaviest first.
    pub callees: Vec<Callee>,
}

/// A function that a line calls, or that was inlined at it.
#[derive(Debug, Clone)]
pub struct Callee {
    /// In the profile of functions.
    pub row: EntryId,
    pub label: String,
    pub is_inlined: bool,
    pub total: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct AddressWeight {
    pub module: ModuleId,
    /// A caller's is the last byte of its call.
    pub address: u64,
    pub weights: SelfAndTotal,
}

impl View {
    /// The same view with each frame's line and address kept, which [`Profile::lines_of`] needs.
    pub(crate) fn with_places(&self) -> Self {
        Self {
            frame_format: FrameFormat {
                whole: true,
                ..self.frame_format
            },
            ..self.clone()
        }
    }
}

/// Sums to which each sample adds only once.
#[derive(Clone, Copy, Default)]
struct Tally {
    weights: SelfAndTotal,
    counted: Option<u32>,
}

/// How a frame stands to the code that was running.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Innermost,
    AroundInlined,
    Caller,
}

impl Tally {
    /// Frames come innermost first, so the first that counts for a sample has the closest standing.
    fn add(&mut self, sample: u32, weight: u64, standing: Standing) {
        if self.counted.replace(sample) == Some(sample) {
            return;
        }
        self.weights.total += weight;
        match standing {
            Standing::Innermost => self.weights.own += weight,
            Standing::AroundInlined => self.weights.inlined += weight,
            Standing::Caller => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LineKey {
    file: StrId,
    number: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct AddressKey {
    module: ModuleId,
    address: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CallKey {
    line: u32,
    callee: EntryId,
    is_inlined: bool,
}

/// What an entry that keeps its place stands for.
#[derive(Clone, Copy, Default)]
struct Placed {
    /// In the profile of functions.
    row: EntryId,
    is_inlined: bool,
    /// For the function's own entries, indexes into the tallies.
    line: u32,
    address: u32,
}

struct Gatherer<'p> {
    places: &'p Profile,
    row: EntryId,
    /// By entry of `places`.
    placed: Vec<Placed>,
    line_keys: Interner<LineKey>,
    address_keys: Interner<AddressKey>,
    spellings: Set<StrId>,
    declarations: Set<u32>,
    function: Tally,
    lines: Vec<Tally>,
    addresses: Vec<Tally>,
    calls: Map<CallKey, Tally>,
}

impl<'p> Gatherer<'p> {
    fn new(functions: &Profile, places: &'p Profile, row: EntryId) -> Self {
        let plain = &functions.tables.entries;
        let key = |frame: CodeFrame| (frame.function, frame.name);
        let rows: Map<_, _> = plain
            .ids()
            .filter_map(|id| Some((key(plain.frame(id)?), plain.facts(id).row)))
            .collect();
        let texts = plain.ids().filter(|&id| plain.frame(id).is_none());
        let texts: Map<_, _> = texts
            .map(|id| (plain.name(id), plain.facts(id).row))
            .collect();
        let entries = &places.tables.entries;
        let mut line_keys = Interner::default();
        let mut address_keys = Interner::default();
        let mut spellings = Set::default();
        let mut declarations = Set::default();
        let mut place = |id: EntryId| {
            let Some(frame) = entries.frame(id) else {
                return Placed {
                    row: texts.get(entries.name(id)).copied().unwrap_or_default(),
                    ..Placed::default()
                };
            };
            let own_row = rows.get(&key(frame)).copied().unwrap_or_default();
            let mut placed = Placed {
                row: own_row,
                is_inlined: frame.is_inlined,
                ..Placed::default()
            };
            if own_row == row {
                let file = if frame.line == 0 {
                    StrId::default()
                } else {
                    frame.file
                };
                placed.line = line_keys.intern(LineKey {
                    file,
                    number: frame.line,
                });
                placed.address = address_keys.intern(AddressKey {
                    module: frame.module,
                    address: frame.address,
                });
                spellings.extend(entries.facts(id).unnamed.is_none().then_some(frame.name));
                declarations.insert(places.tables.code[frame.function].declared.line);
            }
            placed
        };
        let placed = entries.ids().map(&mut place).collect();
        if line_keys.is_empty() {
            line_keys.intern(LineKey {
                file: StrId::default(),
                number: 0,
            });
            address_keys.intern(AddressKey {
                module: ModuleId::default(),
                address: 0,
            });
        }
        Self {
            places,
            row,
            placed,
            function: Tally::default(),
            lines: vec![Tally::default(); line_keys.len()],
            addresses: vec![Tally::default(); address_keys.len()],
            calls: Map::default(),
            line_keys,
            address_keys,
            spellings,
            declarations,
        }
    }

    fn gather(&mut self) {
        let is_own: Vec<bool> = self
            .placed
            .iter()
            .map(|placed| placed.row == self.row)
            .collect();
        for sample in self
            .places
            .passing_through(self.places.counted(), |row| is_own[row.index()])
        {
            self.add(sample, &is_own);
        }
    }

    fn add(&mut self, sample: u32, is_own: &[bool]) {
        let weight = self.places.sample(sample).weight;
        let stack = self.places.stack_of(sample);
        let running = stack
            .iter()
            .take_while(|id| self.placed[id.index()].is_inlined)
            .count();
        for (depth, id) in stack
            .iter()
            .enumerate()
            .filter(|(_, id)| is_own[id.index()])
        {
            let placed = self.placed[id.index()];
            // A hidden frame may have been between the two, and then they are at different addresses.
            let shares_address = |inner: EntryId| self.address_of(inner) == self.address_of(*id);
            let standing = match depth {
                0 => Standing::Innermost,
                _ if depth <= running && shares_address(stack[0]) => Standing::AroundInlined,
                _ => Standing::Caller,
            };
            if let Some(&inner) = stack[..depth].last() {
                let callee = self.placed[inner.index()];
                let is_inlined = callee.is_inlined && shares_address(inner);
                let key = CallKey {
                    line: placed.line,
                    callee: callee.row,
                    is_inlined,
                };
                self.calls
                    .entry(key)
                    .or_default()
                    .add(sample, weight, Standing::Caller);
            }
            self.function.add(sample, weight, standing);
            self.lines[placed.line as usize].add(sample, weight, standing);
            self.addresses[placed.address as usize].add(sample, weight, standing);
        }
    }

    fn address_of(&self, id: EntryId) -> Option<u64> {
        self.places
            .tables
            .entries
            .frame(id)
            .map(|frame| frame.address)
    }

    fn line_weights(&self, functions: &Profile, declaring_file: &str) -> Vec<LineWeight> {
        let strings = &self.places.tables.code.strings;
        let line = |(key, tally): (&LineKey, &Tally)| LineWeight {
            file: strings[key.file].to_owned(),
            number: key.number,
            weights: tally.weights,
            callees: Vec::new(),
        };
        let mut lines: Vec<_> = self.line_keys.iter().zip(&self.lines).map(line).collect();
        for (call, tally) in &self.calls {
            lines[call.line as usize].callees.push(Callee {
                row: call.callee,
                label: functions.label(call.callee).to_owned(),
                is_inlined: call.is_inlined,
                total: tally.weights.total,
            });
        }
        lines.retain(|line| line.weights.total > 0);
        for line in &mut lines {
            line.callees
                .sort_by_key(|callee| (Reverse(callee.total), callee.row, callee.is_inlined));
        }
        lines.sort_by_cached_key(|line| {
            (
                line.number == 0,
                !is_same_file(&line.file, declaring_file),
                line.file.clone(),
                line.number,
            )
        });
        lines
    }

    fn address_weights(&self) -> Vec<AddressWeight> {
        let tallied = self.address_keys.iter().zip(&self.addresses);
        let mut addresses: Vec<_> = tallied
            .filter(|(key, tally)| key.address > 0 && tally.weights.total > 0)
            .map(|(key, tally)| AddressWeight {
                module: key.module,
                address: key.address,
                weights: tally.weights,
            })
            .collect();
        addresses.sort_unstable_by_key(|one| (one.module, one.address));
        addresses
    }
}

/// The parts of a path that was recorded on any system, without `.` and with each `..` followed.
pub fn path_parts(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}

/// Debug data reaches one file by many ways.
pub fn is_same_file(one: &str, other: &str) -> bool {
    one == other || path_parts(one) == path_parts(other)
}

impl Profile {
    /// The lines of the function in `row`. `places` is the profile of the same view [with places](View::with_places).
    pub(crate) fn lines_of(&self, row: EntryId, places: &Self) -> FunctionLines {
        let mut gatherer = Gatherer::new(self, places, row);
        gatherer.gather();
        let heading = self.describe(row);
        let strings = &self.tables.code.strings;
        FunctionLines {
            name: heading.name.to_owned(),
            label: heading.label.to_owned(),
            module: heading.module.to_owned(),
            file: heading.file.to_owned(),
            line: heading.line,
            weights: gatherer.function.weights,
            lines: gatherer.line_weights(self, heading.file),
            addresses: gatherer.address_weights(),
            spellings: gatherer
                .spellings
                .iter()
                .map(|&name| strings[name].to_owned())
                .collect(),
            declarations: gatherer.declarations.into_iter().collect(),
        }
    }

    /// Those of `functions` that the user means by `name`: whole, or else without its scope, arguments and suffix.
    pub(crate) fn functions_called<'p>(
        &self,
        functions: &[FunctionWeight<'p>],
        name: &str,
    ) -> Vec<FunctionWeight<'p>> {
        let exact = self.rows_called(name);
        let is_short_for = |label: &str| {
            let short = shorten(label);
            let starts = std::iter::once(0)
                .chain(short.match_indices([':', '.', '/']).map(|(at, _)| at + 1));
            let mut rests = starts.filter_map(|start| short[start..].strip_prefix(name));
            rests.any(|rest| rest.is_empty() || rest.starts_with(" [") || is_clone_suffix(rest))
        };
        let is_meant = |function: &&FunctionWeight<'_>| match exact.is_empty() {
            true => is_short_for(function.label()),
            false => exact.contains(&function.row),
        };
        functions.iter().filter(is_meant).copied().collect()
    }
}

/// What compilers add to the name of a function's specialised copy, or of its cold part.
fn is_clone_suffix(text: &str) -> bool {
    [".isra", ".constprop", ".part", ".cold", ".lto_priv"]
        .iter()
        .any(|suffix| text.starts_with(suffix))
}
