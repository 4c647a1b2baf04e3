//! Sums the weight of one function by source line and by address.

use std::cmp::Reverse;

use crate::model::{Interner, Map, ModuleId, Set, StrId};
use crate::profile::frames::entries::CodeFrame;
use crate::profile::frames::format::FrameFormat;
use crate::profile::{EntryId, Profile, View};
use crate::reports::top::FunctionWeight;
use crate::symbols::shorten;

/// The weights of one function's lines and addresses, summed over all its inlined and cloned
/// copies.
#[derive(Debug, Clone, Default)]
pub struct FunctionLines {
    pub name: String,
    pub label: String,
    pub module: String,
    /// With `line`, where the function is declared. They are empty and 0 when unknown.
    pub file: String,
    pub line: u32,
    pub weights: SelfAndTotal,
    /// The lines with weight, ordered by file and number, with the declaring file first. The weight
    /// that has no line comes last.
    pub lines: Vec<LineWeight>,
    /// The addresses with weight, ordered by module and address.
    pub addresses: Vec<AddressWeight>,
    /// Every demangled name that its code has. Empty for code without a symbol.
    #[cfg_attr(
        not(feature = "asm"),
        allow(dead_code, reason = "instructions are matched by it")
    )]
    pub spellings: Vec<String>,
    /// The lines that declare it. There are several if functions of the same name were merged, and
    /// 0 matches any line.
    #[cfg_attr(
        not(feature = "asm"),
        allow(dead_code, reason = "instructions are matched by it")
    )]
    pub declarations: Vec<u32>,
}

/// The self and total weight of a function, line or address. A recursive stack counts only once in
/// each field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SelfAndTotal {
    /// The self weight, as the table of functions counts it.
    pub own: u64,
    /// The self weight of the code that was inlined here.
    pub inlined: u64,
    /// The sum of `own`, `inlined` and the weight of everything called from here.
    pub total: u64,
}

/// The weights of one source line.
#[derive(Debug, Clone, Default)]
pub struct LineWeight {
    /// When the line is unknown, this is empty and `number` is 0.
    pub file: String,
    pub number: u32,
    pub weights: SelfAndTotal,
    /// The functions that the line calls or inlines, heaviest first.
    pub callees: Vec<Callee>,
}

/// A function that a line calls, or that was inlined at it.
#[derive(Debug, Clone)]
pub struct Callee {
    /// The callee's row in the profile by function.
    pub row: EntryId,
    pub label: String,
    pub is_inlined: bool,
    pub total: u64,
}

/// The weights of one code address.
#[derive(Debug, Clone, Copy)]
pub struct AddressWeight {
    pub module: ModuleId,
    /// In a calling frame, this is the last byte of the call instruction.
    pub address: u64,
    pub weights: SelfAndTotal,
}

impl View {
    /// A copy of `view` that keeps each frame's line and address, which [`FunctionLines::new`]
    /// needs.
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

/// Sums weights so that each sample counts only once, however often its stack recurses.
#[derive(Clone, Copy, Default)]
struct Tally {
    weights: SelfAndTotal,
    /// The last sample that was added.
    counted: Option<u32>,
}

/// How a frame relates to the code that was running when the sample was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Innermost,
    /// The running code was inlined into this frame.
    AroundInlined,
    Caller,
}

impl Tally {
    /// Adds a sample unless it has been added. Frames are visited innermost first, so a recursive
    /// sample is counted in the role of its innermost frame.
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

/// Maps an entry of the profile with positions to its function and its counters.
#[derive(Clone, Copy, Default)]
struct Placed {
    /// The entry's row in the profile by function.
    row: EntryId,
    is_inlined: bool,
    /// With `address`, indexes into the counters. They are set only for the annotated function.
    line: u32,
    address: u32,
}

/// Sums the samples of the function in `row` by line, address and callee.
struct Gatherer<'p> {
    /// The profile that keeps each frame's line and address.
    places: &'p Profile,
    row: EntryId,
    /// Indexed by the entry ids of `positions`.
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

/// Whether two paths are equal once normalised. Debug info spells one file's path in many ways.
pub fn is_same_file(one: &str, other: &str) -> bool {
    one == other || path_parts(one) == path_parts(other)
}

impl Profile {
    /// Sums the weights of the function in `row` of `profile`. `positions` is the profile of the
    /// same view after [`with_positions`].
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

    /// The `functions` that match `name` exactly or, if none does, that match it once their scope,
    /// arguments and clone suffix are removed.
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

/// Whether `text` is what compilers append to the name of a specialised copy or a cold part.
fn is_clone_suffix(text: &str) -> bool {
    [".isra", ".constprop", ".part", ".cold", ".lto_priv"]
        .iter()
        .any(|suffix| text.starts_with(suffix))
}
