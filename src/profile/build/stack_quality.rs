//! Measures how far stacks can be trusted: which modules lack symbols, and whether walks by frame
//! pointer look broken.

use serde::Serialize;

use crate::analysis::StackRow;
use crate::diagnostics::{SymbolNotice, Warning, WhyUnnamed};
use crate::model::{
    Code, FramePointerUse, Interner, Location, LocationId, Map, ModuleId, SOUND_WALK_FRAMES, limits,
};
use crate::recording::{RecordedInput, Recording};
use crate::symbols::cfi::GO_OUTERMOST_FUNCTIONS;

/// A module with frames that have no symbols, and how much of the profile that affects.
#[derive(Debug, Clone, Serialize)]
pub struct UnnamedShare {
    pub module: String,
    /// The percentage of the weight that is on stacks with such a frame.
    pub percent: f64,
    /// Why the symbols are missing, and how to get them.
    pub reason: WhyUnnamed,
}

impl UnnamedShare {
    pub fn warning(&self) -> Warning {
        SymbolNotice::UnnamedFrames {
            module: self.module.clone(),
            percent: self.percent,
            why: self.reason.clone(),
        }
        .into()
    }
}

/// A set of modules that lack symbols, as an id in [`UnnamedShares`]. The default is the empty set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ModuleSet(u32);

/// A set, stored as a smaller set and one more module. The sets thus form a tree, whose root is the
/// empty set.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct ModuleSetNode {
    smaller: ModuleSet,
    module: usize,
    size: usize,
}

/// Adds up the weight of one source's stacks, by the set of modules in which each has frames
/// without symbols. A stack counts once for a module, however many such frames it has there.
pub struct UnnamedShares {
    sets: Interner<ModuleSetNode>,
    /// The weight of the stacks that have each set, indexed by [`ModuleSet`].
    weights: Vec<u128>,
}

impl Default for UnnamedShares {
    fn default() -> Self {
        let mut sets = Interner::default();
        sets.push(ModuleSetNode::default());
        Self {
            sets,
            weights: vec![0],
        }
    }
}

impl UnnamedShares {
    /// Adds `module`, an index into [`RecordedInput::unnamed`], to `set`. A set that is full stays
    /// as it is.
    #[inline]
    pub fn with(&mut self, set: ModuleSet, module: usize) -> ModuleSet {
        let size = self.sets[set.0 as usize].size;
        let members = std::iter::successors(Some(self.sets[set.0 as usize]), |one| {
            Some(self.sets[one.smaller.0 as usize])
        });
        if size == limits::MAX_UNNAMED_MODULES || members.take(size).any(|one| one.module == module)
        {
            return set;
        }
        let larger = self.sets.intern(ModuleSetNode {
            smaller: set,
            module,
            size: size + 1,
        });
        self.weights.resize(self.sets.len(), 0);
        ModuleSet(larger)
    }

    #[inline]
    pub fn add(&mut self, set: ModuleSet, weight: u64) {
        self.weights[set.0 as usize] += u128::from(weight);
    }

    /// The share of each affected module of `source`. Modules for which the wrong binary was found
    /// come first, and then the largest shares, by name.
    pub fn finish(mut self, source: &RecordedInput) -> Vec<UnnamedShare> {
        let mut sums = vec![0u128; source.unnamed.len()];
        for (index, set) in self.sets.iter().enumerate().skip(1).rev() {
            sums[set.module] += self.weights[index];
            self.weights[set.smaller.0 as usize] += self.weights[index];
        }
        let total = self.weights[0];
        let affected = source.unnamed.iter().zip(sums).filter(|&(_, sum)| sum > 0);
        let shares = affected.map(|(module, sum)| UnnamedShare {
            module: module.label.clone(),
            percent: (sum as f64 * 10_000.0 / total as f64).round() / 100.0,
            reason: module.why.clone(),
        });
        let mut shares: Vec<_> = shares.collect();
        shares.sort_by(|a, b| {
            b.reason
                .is_mismatch()
                .cmp(&a.reason.is_mismatch())
                .then(b.percent.total_cmp(&a.percent))
                .then_with(|| a.module.cmp(&b.module))
        });
        shares
    }
}

/// Warns of every wrong binary, and of the few modules whose missing symbols matter most.
pub fn warnings(mut shares: Vec<UnnamedShare>) -> Vec<Warning> {
    const MAX_MODULES_WARNED: usize = 3;
    shares.retain(|share| share.reason.is_mismatch() || share.percent >= 1.0);
    let shown = shares
        .iter()
        .filter(|share| share.reason.is_mismatch())
        .count()
        .max(MAX_MODULES_WARNED)
        .min(shares.len());
    let mut warnings: Vec<_> = shares[..shown].iter().map(UnnamedShare::warning).collect();
    if shares.len() > shown {
        warnings.push(
            SymbolNotice::MoreUnnamedModules {
                count: (shares.len() - shown) as u64,
            }
            .into(),
        );
    }
    warnings
}

/// What a location says about a walk of the user-space stack. It must fit in two bits.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WalkStep {
    /// It is no step of the walk, as it is in the kernel or is inlined into the next location.
    Skipped,
    /// It is outside every module, so the walk has probably gone astray.
    Unmapped,
    /// It is ordinary code in some module.
    Mapped,
    /// It is in the C library's code that calls `main` or a thread's function, where a sound walk
    /// may end.
    ThreadStart,
}

/// The innermost three [`WalkStep`]s of a walk, in two bits each, with the innermost in the lowest
/// bits. The default has no steps.
#[derive(Clone, Copy, Default)]
pub struct RecentSteps(u8);

impl RecentSteps {
    /// Whether the walk looks broken: within three frames it ends or leaves every module, without
    /// having reached the start of the thread.
    #[inline]
    pub fn is_short(self) -> bool {
        let step = |index: u8| self.0 >> (2 * index) & 3;
        let first_odd = (0..SOUND_WALK_FRAMES as u8)
            .map(step)
            .find(|&step| step != WalkStep::Mapped as u8);
        self.0 != 0 && first_odd.is_some_and(|step| step != WalkStep::ThreadStart as u8)
    }
}

/// Tells sound frame-pointer walks from broken ones. A sound walk passes through the sampled
/// function, its caller and the thread's start.
pub struct FramePointerCheck {
    /// The step that each location is, indexed by [`LocationId`].
    steps: Vec<WalkStep>,
}

impl FramePointerCheck {
    pub fn new(code: &Code) -> Self {
        const STARTS: [&str; 4] = [
            "__libc_start_call_main",
            "__libc_start_main",
            "libc_start_main_stage2",
            "start_thread",
        ];
        let is_start = |name| STARTS.contains(&name) || GO_OUTERMOST_FUNCTIONS.contains(&name);
        let step = |location: &Location| match code.lines[location.line_range()].last() {
            _ if code[location.module].is_kernel() => WalkStep::Skipped,
            Some(line) if line.is_inlined => WalkStep::Skipped,
            _ if location.module == ModuleId::default() => WalkStep::Unmapped,
            Some(line) if is_start(&code.strings[code[line.symbol].name]) => WalkStep::ThreadStart,
            _ => WalkStep::Mapped,
        };
        Self {
            steps: code.locations.iter().map(step).collect(),
        }
    }

    /// The locations of `stack` that the walk in user space found.
    fn walked<'a>(&'a self, stack: &'a [LocationId]) -> impl Iterator<Item = LocationId> + 'a {
        stack
            .iter()
            .copied()
            .filter(|location| self.steps[location.index()] != WalkStep::Skipped)
    }

    /// The steps of a stack whose innermost frames are `locations`, and whose callers have the
    /// steps `outer`.
    #[inline]
    pub fn extend_inwards(&self, outer: RecentSteps, locations: &[LocationId]) -> RecentSteps {
        let mut steps = 0;
        let mut bits = 0;
        for location in self.walked(locations).take(SOUND_WALK_FRAMES) {
            steps |= (self.steps[location.index()] as u8) << bits;
            bits += 2;
        }
        RecentSteps((steps | outer.0 << bits) & ((1 << (2 * SOUND_WALK_FRAMES)) - 1))
    }

    /// Whether the walk that gave `stack` looks broken. See [`RecentSteps::is_short`].
    pub fn is_short(&self, stack: &[LocationId]) -> bool {
        self.extend_inwards(RecentSteps::default(), stack)
            .is_short()
    }

    /// Whether the sampled function had not set up a frame, so that the walk left its caller out.
    pub fn hides_caller(&self, code: &Code, stack: &[LocationId]) -> bool {
        self.walked(stack)
            .next()
            .is_some_and(|leaf| framing(code, leaf) == FramePointerUse::Callers)
    }

    /// The module whose code is known to have led a short walk astray.
    fn culprit(&self, code: &Code, stack: &[LocationId]) -> Option<ModuleId> {
        // A leaf that leaves the frame pointer alone does no such harm, but a caller that does was
        // built without any.
        let is_at_fault = |&(depth, location): &(usize, LocationId)| match framing(code, location) {
            FramePointerUse::Clobbered => true,
            FramePointerUse::Callers => depth > 0,
            FramePointerUse::Own | FramePointerUse::Unknown => false,
        };
        self.walked(stack)
            .take(2)
            .enumerate()
            .find(is_at_fault)
            .map(|(_, location)| code[location].module)
    }
}

fn framing(code: &Code, location: LocationId) -> FramePointerUse {
    code.lines_at(location)
        .last()
        .map_or(FramePointerUse::Unknown, |line| line.frame_pointer_use)
}

/// How many events have stacks, and how many of those stacks look like broken walks.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct WalkCounts {
    pub events_with_stacks: u64,
    pub broken_walks: u64,
}

impl WalkCounts {
    #[inline]
    pub fn add(&mut self, hits: u64, is_broken: bool) {
        self.events_with_stacks = self.events_with_stacks.saturating_add(hits);
        self.broken_walks = self
            .broken_walks
            .saturating_add(if is_broken { hits } else { 0 });
    }

    /// The percentage of walks that are broken, if there are enough of them to warn of.
    fn broken_percent(&self) -> Option<f64> {
        let percent = self.broken_walks as f64 * 100.0 / self.events_with_stacks as f64;
        (percent >= 50.0 && self.broken_walks >= 10).then_some(percent)
    }

    /// A warning if most walks are broken. It names the module that broke most of them, if there is
    /// one. `rows` are the aggregate rows that were counted.
    pub fn warning_for<'a>(
        &self,
        recording: &Recording,
        rows: impl Iterator<Item = &'a StackRow>,
    ) -> Option<Warning> {
        let percent = self.broken_percent()?;
        let code = &*recording.code;
        let check = FramePointerCheck::new(code);
        let mut hits_by_module: Map<&str, u64> = Map::default();
        let mut gathered = Vec::new();
        for row in rows {
            let stack = recording.stacks.copy_into(row.stack, &mut gathered);
            if let Some(module) = check.culprit(code, stack).filter(|_| check.is_short(stack)) {
                let hits = hits_by_module.entry(code[module].short_name()).or_default();
                *hits = hits.saturating_add(row.hits);
            }
        }
        let culprit = hits_by_module
            .into_iter()
            .find(|&(_, hits)| hits > self.broken_walks / 2)
            .map(|(name, _)| name.to_owned());
        Some(SymbolNotice::BrokenWalks { percent, culprit }.into())
    }
}

/// What `summary` says of some inputs' stacks.
#[derive(Debug, Clone, Default, Serialize)]
pub struct StackHealth {
    #[serde(flatten)]
    pub walks: WalkCounts,
    /// The number of events in a function that had not set up a frame, so that a walk by frame
    /// pointer left its caller out.
    pub hidden_callers: u64,
    pub deepest_stack: usize,
    pub unnamed: Vec<UnnamedShare>,
}

impl StackHealth {
    /// Adds the figures of another input. A module's share becomes its share of both together.
    pub fn merge(&mut self, mut other: Self) {
        let total_events = self
            .walks
            .events_with_stacks
            .saturating_add(other.walks.events_with_stacks);
        for side in [&mut *self, &mut other] {
            let part = side.walks.events_with_stacks as f64 / total_events.max(1) as f64;
            side.unnamed
                .iter_mut()
                .for_each(|module| module.percent *= part);
        }
        for module in other.unnamed {
            match self
                .unnamed
                .iter_mut()
                .find(|known| known.module == module.module && known.reason == module.reason)
            {
                Some(known) => known.percent += module.percent,
                None => self.unnamed.push(module),
            }
        }
        self.walks.events_with_stacks = total_events;
        self.walks.broken_walks = self
            .walks
            .broken_walks
            .saturating_add(other.walks.broken_walks);
        self.hidden_callers = self.hidden_callers.saturating_add(other.hidden_callers);
        self.deepest_stack = self.deepest_stack.max(other.deepest_stack);
    }
}
