//! Sums the weight of one function by source line and by address.

use std::cmp::Reverse;

use super::paths::is_same_file;
use crate::model::{FunctionId, Interner, Map, ModuleId, Set, StrId};
use crate::profile::frames::entries::CodeFrame;
use crate::profile::frames::format::FrameFormat;
use crate::profile::frames::provenance;
use crate::profile::{EntryId, Profile, View};
use crate::reports::top::{self, FunctionWeight};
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
    /// The lines that call it, heaviest first. Under recursion, that is the call from outside.
    pub callers: Vec<CallingLine>,
    /// The addresses with weight, ordered by module and address.
    pub addresses: Vec<AddressWeight>,
    /// Every demangled name that its code has. Empty for code without a symbol.
    #[cfg_attr(
        not(feature = "asm"),
        allow(dead_code, reason = "instructions are matched by it")
    )]
    pub demangled_names: Vec<String>,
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
    /// The weight of the libraries that it calls or inlines, if the line is the user's own. With
    /// its self weight, this is what a view of the user's own code charges to it.
    pub in_libraries: u64,
    /// The functions that the line calls or inlines, heaviest first.
    pub callees: Vec<LineCallee>,
}

impl LineWeight {
    /// Its self weight in a view of the user's own code.
    pub fn with_libraries(&self) -> u64 {
        self.weights.own + self.in_libraries
    }
}

/// A function that a line calls, or that was inlined at it.
#[derive(Debug, Clone)]
pub struct LineCallee {
    /// The callee's row in the profile by function.
    pub row: EntryId,
    pub label: String,
    pub is_inlined: bool,
    pub total: u64,
}

/// A line that calls the annotated function.
#[derive(Debug, Clone)]
pub struct CallingLine {
    /// The label of the function that the line is in.
    pub label: String,
    pub module: ModuleId,
    pub file: String,
    pub number: u32,
    /// The part of the annotated function's total weight that comes from this line.
    pub total: u64,
    /// The line's text, once the [`Annotator`](super::Annotator) has found it.
    pub text: Option<String>,
}

/// The weights of one code address.
#[derive(Debug, Clone, Copy)]
pub struct AddressWeight {
    pub module: ModuleId,
    /// In a calling frame, this is the last byte of the call instruction.
    pub address: u64,
    pub weights: SelfAndTotal,
}

/// A copy of `view` that keeps each frame's line and address, which [`FunctionLines::new`]
/// needs.
pub(crate) fn with_positions(view: &View) -> View {
    View {
        frame_format: FrameFormat {
            keeps_everything: true,
            ..view.frame_format
        },
        ..view.clone()
    }
}

/// Sums weights so that each sample counts only once, however often its stack recurses.
#[derive(Clone, Copy, Default)]
struct WeightCounter {
    weights: SelfAndTotal,
    /// The last sample that was added.
    counted: Option<u32>,
}

/// How a frame relates to the code that was running when the sample was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FrameRole {
    Innermost,
    /// The running code was inlined into this frame.
    AroundInlined,
    Caller,
}

impl WeightCounter {
    /// Adds a sample unless it has been added. Frames are visited innermost first, so a recursive
    /// sample is counted in the role of its innermost frame.
    fn add(&mut self, sample: u32, weight: u64, role: FrameRole) {
        if self.counted.replace(sample) == Some(sample) {
            return;
        }
        self.weights.total += weight;
        match role {
            FrameRole::Innermost => self.weights.own += weight,
            FrameRole::AroundInlined => self.weights.inlined += weight,
            FrameRole::Caller => {}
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
struct EntrySlots {
    /// The entry's row in the profile by function.
    row: EntryId,
    is_inlined: bool,
    /// With `address`, indexes into the counters. They are set only for the annotated function.
    line: u32,
    address: u32,
}

/// Sums the samples of the function in `row` by line, address and callee.
struct LineAggregator<'p> {
    /// The profile that keeps each frame's line and address.
    positions: &'p Profile,
    row: EntryId,
    /// Indexed by the entry ids of `positions`.
    slots: Vec<EntrySlots>,
    line_keys: Interner<LineKey>,
    address_keys: Interner<AddressKey>,
    spellings: Set<StrId>,
    declarations: Set<u32>,
    function: WeightCounter,
    lines: Vec<WeightCounter>,
    addresses: Vec<WeightCounter>,
    calls: Map<CallKey, WeightCounter>,
    /// The weight of libraries, indexed like `lines`.
    in_libraries: Vec<u64>,
    /// Whether each entry is a library's code, for those that have been asked about.
    is_library: Vec<Option<bool>>,
    /// Whether each function is the user's, for those that have been asked about.
    is_mine: Map<FunctionId, bool>,
    /// The weight that comes from each calling entry.
    callers: Map<EntryId, u64>,
}

impl<'p> LineAggregator<'p> {
    fn new(functions: &Profile, positions: &'p Profile, row: EntryId) -> Self {
        let plain = &functions.tables.entries;
        let key = |frame: CodeFrame| (frame.function, frame.name, frame.holds, frame.holder_line());
        let rows: Map<_, _> = plain
            .ids()
            .filter_map(|id| Some((key(plain.frame(id)?), plain.info(id).row)))
            .collect();
        let texts = plain.ids().filter(|&id| plain.frame(id).is_none());
        let texts: Map<_, _> = texts
            .map(|id| (plain.name(id), plain.info(id).row))
            .collect();
        let entries = &positions.tables.entries;
        let mut line_keys = Interner::default();
        let mut address_keys = Interner::default();
        let mut spellings = Set::default();
        let mut declarations = Set::default();
        let mut slots_of = |id: EntryId| {
            let Some(frame) = entries.frame(id) else {
                return EntrySlots {
                    row: texts.get(entries.name(id)).copied().unwrap_or_default(),
                    ..EntrySlots::default()
                };
            };
            let own_row = rows.get(&key(frame)).copied().unwrap_or_default();
            let mut slots = EntrySlots {
                row: own_row,
                is_inlined: frame.is_inlined,
                ..EntrySlots::default()
            };
            if own_row == row {
                let file = if frame.line == 0 {
                    StrId::default()
                } else {
                    frame.file
                };
                slots.line = line_keys.intern(LineKey {
                    file,
                    number: frame.line,
                });
                slots.address = address_keys.intern(AddressKey {
                    module: frame.module,
                    address: frame.address,
                });
                spellings.extend(entries.info(id).unnamed.is_none().then_some(frame.name));
                declarations.insert(positions.tables.code[frame.function].declared.line);
            }
            slots
        };
        let slots = entries.ids().map(&mut slots_of).collect();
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
            positions,
            row,
            slots,
            function: WeightCounter::default(),
            lines: vec![WeightCounter::default(); line_keys.len()],
            addresses: vec![WeightCounter::default(); address_keys.len()],
            calls: Map::default(),
            in_libraries: vec![0; line_keys.len()],
            is_library: vec![None; entries.len()],
            is_mine: Map::default(),
            callers: Map::default(),
            line_keys,
            address_keys,
            spellings,
            declarations,
        }
    }

    fn add_samples(&mut self) {
        let is_own: Vec<bool> = self
            .slots
            .iter()
            .map(|slots| slots.row == self.row)
            .collect();
        let positions = self.positions;
        let samples =
            positions.passing_through(positions.nonzero_samples(), |row| is_own[row.index()]);
        let mut rows = Vec::new();
        for (at, &sample) in samples.iter().enumerate() {
            positions.prefetch(&samples[at..]);
            let stack = positions
                .tables
                .gather_rows(positions.sample(sample).stack, &mut rows);
            self.add(sample, stack, &is_own);
        }
    }

    fn add(&mut self, sample: u32, stack: &[EntryId], is_own: &[bool]) {
        let weight = self.positions.sample(sample).weight;
        let running = stack
            .iter()
            .take_while(|id| self.slots[id.index()].is_inlined)
            .count();
        for (depth, id) in stack
            .iter()
            .enumerate()
            .filter(|(_, id)| is_own[id.index()])
        {
            let slots = self.slots[id.index()];
            // A hidden frame may have been between the two, and then they are at different
            // addresses.
            let shares_address = |inner: EntryId| self.address_of(inner) == self.address_of(*id);
            let role = match depth {
                0 => FrameRole::Innermost,
                _ if depth <= running && shares_address(stack[0]) => FrameRole::AroundInlined,
                _ => FrameRole::Caller,
            };
            if let Some(&inner) = stack[..depth].last() {
                let callee = self.slots[inner.index()];
                let is_inlined = callee.is_inlined && shares_address(inner);
                let key = CallKey {
                    line: slots.line,
                    callee: callee.row,
                    is_inlined,
                };
                self.calls
                    .entry(key)
                    .or_default()
                    .add(sample, weight, FrameRole::Caller);
            }
            self.function.add(sample, weight, role);
            self.lines[slots.line as usize].add(sample, weight, role);
            self.addresses[slots.address as usize].add(sample, weight, role);
        }
        let outermost = stack.iter().rposition(|id| is_own[id.index()]);
        if let Some(&caller) = outermost.and_then(|depth| stack.get(depth + 1)) {
            *self.callers.entry(caller).or_default() += weight;
        }
        let charged = stack.iter().position(|&id| !self.is_library(id));
        if let Some(depth) = charged.filter(|&depth| depth > 0 && is_own[stack[depth].index()]) {
            self.in_libraries[self.slots[stack[depth].index()].line as usize] += weight;
        }
    }

    /// Whether a view of the user's own code would hide the entry.
    fn is_library(&mut self, id: EntryId) -> bool {
        let tables = &self.positions.tables;
        *self.is_library[id.index()].get_or_insert_with(|| {
            let is_mine = |frame: CodeFrame| {
                let decide = || provenance::is_mine(&tables.code, frame.function);
                *self.is_mine.entry(frame.function).or_insert_with(decide)
            };
            tables.entries.info(id).marker.is_none()
                && !tables.entries.frame(id).is_some_and(is_mine)
        })
    }

    fn calling_lines(&self, functions: &Profile) -> Vec<CallingLine> {
        let tables = &self.positions.tables;
        // One line has an entry for each of its addresses.
        let mut lines: Map<_, CallingLine> = Map::default();
        for (&id, &weight) in &self.callers {
            let Some(frame) = tables.entries.frame(id).filter(|frame| frame.line > 0) else {
                continue;
            };
            let row = self.slots[id.index()].row;
            let key = (row, frame.module, frame.file, frame.line);
            let line = lines.entry(key).or_insert_with(|| CallingLine {
                label: functions.label(row).to_owned(),
                module: frame.module,
                file: tables.code.strings[frame.file].to_owned(),
                number: frame.line,
                total: 0,
                text: None,
            });
            line.total += weight;
        }
        let mut lines: Vec<_> = lines.into_values().collect();
        lines.sort_by_cached_key(|line| {
            (
                Reverse(line.total),
                line.file.clone(),
                line.number,
                line.label.clone(),
            )
        });
        lines
    }

    fn address_of(&self, id: EntryId) -> Option<u64> {
        self.positions
            .tables
            .entries
            .frame(id)
            .map(|frame| frame.address)
    }

    fn line_weights(&self, functions: &Profile, declaring_file: &str) -> Vec<LineWeight> {
        let strings = &self.positions.tables.code.strings;
        let line =
            |((key, counter), &in_libraries): ((&LineKey, &WeightCounter), &u64)| LineWeight {
                file: strings[key.file].to_owned(),
                number: key.number,
                weights: counter.weights,
                in_libraries,
                callees: Vec::new(),
            };
        let mut lines: Vec<_> = self
            .line_keys
            .iter()
            .zip(&self.lines)
            .zip(&self.in_libraries)
            .map(line)
            .collect();
        for (call, counter) in &self.calls {
            lines[call.line as usize].callees.push(LineCallee {
                row: call.callee,
                label: functions.label(call.callee).to_owned(),
                is_inlined: call.is_inlined,
                total: counter.weights.total,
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
        let counted = self.address_keys.iter().zip(&self.addresses);
        let mut addresses: Vec<_> = counted
            .filter(|(key, counter)| key.address > 0 && counter.weights.total > 0)
            .map(|(key, counter)| AddressWeight {
                module: key.module,
                address: key.address,
                weights: counter.weights,
            })
            .collect();
        addresses.sort_unstable_by_key(|one| (one.module, one.address));
        addresses
    }
}

impl FunctionLines {
    /// Sums the weights of the function in `row` of `profile`. `positions` is the profile of the
    /// same view after [`with_positions`].
    pub(crate) fn new(profile: &Profile, row: EntryId, positions: &Profile) -> Self {
        let mut aggregator = LineAggregator::new(profile, positions, row);
        aggregator.add_samples();
        let heading = profile.describe(row);
        let strings = &profile.tables.code.strings;
        FunctionLines {
            name: heading.name.to_owned(),
            label: heading.label.to_owned(),
            module: heading.module.to_owned(),
            file: heading.file.to_owned(),
            line: heading.line,
            weights: aggregator.function.weights,
            lines: aggregator.line_weights(profile, heading.file),
            callers: aggregator.calling_lines(profile),
            addresses: aggregator.address_weights(),
            demangled_names: aggregator
                .spellings
                .iter()
                .map(|&name| strings[name].to_owned())
                .collect(),
            declarations: aggregator.declarations.into_iter().collect(),
        }
    }
}

/// The `functions` that match `name` exactly or, if none does, that match it once their scope,
/// arguments and clone suffix are removed.
pub(crate) fn functions_named<'p>(
    profile: &Profile,
    functions: &[FunctionWeight<'p>],
    name: &str,
) -> Vec<FunctionWeight<'p>> {
    let exact = top::rows_named(profile, name);
    let is_short_for = |label: &str| {
        let short = shorten(label);
        let starts =
            std::iter::once(0).chain(short.match_indices([':', '.', '/']).map(|(at, _)| at + 1));
        let mut rests = starts.filter_map(|start| short[start..].strip_prefix(name));
        rests.any(|rest| rest.is_empty() || rest.starts_with(" [") || is_clone_suffix(rest))
    };
    let is_meant = |function: &&FunctionWeight<'_>| match exact.is_empty() {
        true => is_short_for(function.label()),
        false => exact.contains(&function.row),
    };
    functions.iter().filter(is_meant).copied().collect()
}

/// Whether `text` is what compilers append to the name of a specialised copy or a cold part.
fn is_clone_suffix(text: &str) -> bool {
    [".isra", ".constprop", ".part", ".cold", ".lto_priv"]
        .iter()
        .any(|suffix| text.starts_with(suffix))
}
