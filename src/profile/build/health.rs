//! How far a recording's stacks can be trusted: which modules lack names, and whether the walk looks broken.

use serde::Serialize;

use crate::analysis::Row;
use crate::diagnostics::{SymbolNotice, Warning, WhyUnnamed};
use crate::model::{Code, FramePointerUse, Interner, Location, LocationId, Map, ModuleId, limits};
use crate::recording::{Recording, Source};

/// One module with frames that have no names.
#[derive(Debug, Clone, Serialize)]
pub struct UnnamedShare {
    pub module: String,
    /// Of all stacks, by weight, the percentage with such a frame.
    pub percent: f64,
    /// The cause and the cure.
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

/// Some of a source's unnamed modules. The default is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ModuleSet(u32);

/// A set, as a smaller one and a module more.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Enlarged {
    smaller: ModuleSet,
    module: usize,
    size: usize,
}

/// Adds up the weight of one source's stacks, by the modules in which they have unnamed frames.
pub struct UnnamedShares {
    sets: Interner<Enlarged>,
    /// By set.
    weights: Vec<u128>,
}

impl Default for UnnamedShares {
    fn default() -> Self {
        let mut sets = Interner::default();
        sets.push(Enlarged::default());
        Self {
            sets,
            weights: vec![0],
        }
    }
}

impl UnnamedShares {
    /// `set` with `module`, which is an index into the source's unnamed ones.
    #[inline]
    pub fn with(&mut self, set: ModuleSet, module: usize) -> ModuleSet {
        let size = self.sets[set.0 as usize].size;
        let members = std::iter::successors(Some(self.sets[set.0 as usize]), |one| {
            Some(self.sets[one.smaller.0 as usize])
        });
        if size == limits::UNNAMED_MODULES || members.take(size).any(|one| one.module == module) {
            return set;
        }
        let larger = self.sets.intern(Enlarged {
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

    /// The modules of `source`, worst first.
    pub fn finish(mut self, source: &Source) -> Vec<UnnamedShare> {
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
        });
        shares
    }
}

/// Warnings about the wrong binaries, and about the few modules whose missing names matter most.
pub fn warnings(mut shares: Vec<UnnamedShare>) -> Vec<Warning> {
    const SHOWN: usize = 3;
    shares.retain(|share| share.reason.is_mismatch() || share.percent >= 1.0);
    let shown = shares
        .iter()
        .filter(|share| share.reason.is_mismatch())
        .count()
        .max(SHOWN)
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

/// What a location is to a walk of the user's stack.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// In the kernel, or inlined into the next.
    None,
    Unmapped,
    Placed,
    /// In the C library's code that calls `main` or a thread's function, where a sound walk ends too.
    ThreadStart,
}

/// The innermost three steps of a walk, in two bits each, with the first lowest. The default is no steps.
#[derive(Clone, Copy, Default)]
pub struct RecentSteps(u8);

impl RecentSteps {
    /// Whether it ends after a frame or two, or wanders outside every mapping.
    #[inline]
    pub fn is_short(self) -> bool {
        let step = |index: u8| self.0 >> (2 * index) & 3;
        let first_odd = (0..3).map(step).find(|&step| step != Step::Placed as u8);
        self.0 != 0 && first_odd.is_some_and(|step| step != Step::ThreadStart as u8)
    }
}

/// Tells a sound walk by frame pointer, which passes through the function sampled, its caller and the thread's start.
pub struct WalkCheck {
    /// By location.
    steps: Vec<Step>,
}

impl WalkCheck {
    pub fn new(code: &Code) -> Self {
        const STARTS: [&str; 4] = [
            "__libc_start_call_main",
            "__libc_start_main",
            "libc_start_main_stage2",
            "start_thread",
        ];
        let step = |location: &Location| match code.lines[location.line_range()].last() {
            _ if code[location.module].is_kernel() => Step::None,
            Some(line) if line.is_inlined => Step::None,
            _ if location.module == ModuleId::default() => Step::Unmapped,
            Some(line) if STARTS.contains(&&code.strings[code[line.symbol].name]) => {
                Step::ThreadStart
            }
            _ => Step::Placed,
        };
        Self {
            steps: code.locations.iter().map(step).collect(),
        }
    }

    fn walked<'a>(&'a self, stack: &'a [LocationId]) -> impl Iterator<Item = LocationId> + 'a {
        stack
            .iter()
            .copied()
            .filter(|location| self.steps[location.index()] != Step::None)
    }

    /// The walk through `locations`, innermost first, that goes on as `outer`.
    #[inline]
    pub fn inside(&self, outer: RecentSteps, locations: &[LocationId]) -> RecentSteps {
        let mut steps = 0;
        let mut bits = 0;
        for location in self.walked(locations).take(3) {
            steps |= (self.steps[location.index()] as u8) << bits;
            bits += 2;
        }
        RecentSteps((steps | outer.0 << bits) & 0b11_11_11)
    }

    /// As [`RecentSteps::is_short`], for a whole stack.
    pub fn is_short(&self, stack: &[LocationId]) -> bool {
        self.inside(RecentSteps::default(), stack).is_short()
    }

    /// Whether the function sampled had made no frame, so that the walk left its caller out.
    pub fn hides_caller(&self, code: &Code, stack: &[LocationId]) -> bool {
        self.walked(stack)
            .next()
            .is_some_and(|leaf| framing(code, leaf) == FramePointerUse::Callers)
    }

    /// The module whose code is known to have led a short walk astray.
    fn culprit(&self, code: &Code, stack: &[LocationId]) -> Option<ModuleId> {
        // A leaf that leaves the frame pointer alone does no such harm, but a caller that does was built without any.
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
        .map_or(FramePointerUse::Unknown, |line| line.framing)
}

/// Counts of events, by how the walks of their stacks went.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Walks {
    pub events_with_stacks: u64,
    pub broken_walks: u64,
}

impl Walks {
    #[inline]
    pub fn add(&mut self, hits: u64, is_broken: bool) {
        self.events_with_stacks = self.events_with_stacks.saturating_add(hits);
        self.broken_walks = self
            .broken_walks
            .saturating_add(if is_broken { hits } else { 0 });
    }

    fn broken_percent(&self) -> Option<f64> {
        let percent = self.broken_walks as f64 * 100.0 / self.events_with_stacks as f64;
        (percent >= 50.0 && self.broken_walks >= 10).then_some(percent)
    }

    /// Says so if most walks are broken, and where. `rows` are those that were counted.
    pub fn warning_for<'a>(
        &self,
        recording: &Recording,
        rows: impl Iterator<Item = &'a Row>,
    ) -> Option<Warning> {
        let percent = self.broken_percent()?;
        let code = &*recording.code;
        let check = WalkCheck::new(code);
        let mut blame: Map<&str, u64> = Map::default();
        let mut gathered = Vec::new();
        for row in rows {
            let stack = recording.stacks.gather(row.stack, &mut gathered);
            if let Some(module) = check.culprit(code, stack).filter(|_| check.is_short(stack)) {
                let hits = blame.entry(code[module].short_name()).or_default();
                *hits = hits.saturating_add(row.hits);
            }
        }
        let culprit = blame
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
    pub walks: Walks,
    /// Events in a function that had made no frame, whose caller a walk by frame pointer leaves out.
    pub hidden_callers: u64,
    pub deepest_stack: usize,
    pub unnamed: Vec<UnnamedShare>,
}

impl StackHealth {
    /// Adds another input's. A module's share becomes that of both inputs together.
    pub fn merge(&mut self, mut other: Self) {
        let all = self
            .walks
            .events_with_stacks
            .saturating_add(other.walks.events_with_stacks);
        for side in [&mut *self, &mut other] {
            let part = side.walks.events_with_stacks as f64 / all.max(1) as f64;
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
        self.walks.events_with_stacks = all;
        self.walks.broken_walks = self
            .walks
            .broken_walks
            .saturating_add(other.walks.broken_walks);
        self.hidden_callers = self.hidden_callers.saturating_add(other.hidden_callers);
        self.deepest_stack = self.deepest_stack.max(other.deepest_stack);
    }
}
