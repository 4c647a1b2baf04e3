//! How far a recording's stacks can be trusted: which modules lack names, and whether the walk looks broken.

use serde::Serialize;

use crate::analysis::Row;
use crate::model::{Catalog, Frame, ModuleId, StackId, Warning, counted};
use crate::symbols::Namer;

/// The weight of the stacks that have an unnamed frame of each module.
#[derive(Debug, Default)]
pub struct Unnamed {
    total: u128,
    /// By module: the weight, and the last stack that added to it.
    modules: Vec<(u128, u64)>,
    stacks: u64,
}

/// One module with frames that have no names.
#[derive(Debug, Clone, Serialize)]
pub struct UnnamedModule {
    pub module: String,
    /// Of all stacks, by weight, the percentage with such a frame.
    pub percent: f64,
    /// The cause and the cure.
    pub reason: String,
    #[serde(skip)]
    pub is_mismatch: bool,
}

impl Unnamed {
    pub fn add(&mut self, weight: u64, modules: impl Iterator<Item = ModuleId>) {
        self.total += u128::from(weight);
        self.stacks += 1;
        for module in modules {
            self.modules.resize(self.modules.len().max(module.index() + 1), (0, 0));
            let (sum, last) = &mut self.modules[module.index()];
            if std::mem::replace(last, self.stacks) != self.stacks {
                *sum += u128::from(weight);
            }
        }
    }

    /// The modules, worst first.
    pub fn modules(&self, catalog: &Catalog, namer: &Namer<'_>) -> Vec<UnnamedModule> {
        let affected = (0..).map(ModuleId).zip(&self.modules).filter(|(_, sum)| sum.0 > 0 && !namer.options().no_names);
        let describe = |(id, sum): (ModuleId, &(u128, u64))| {
            let (reason, is_mismatch) = namer.why_unnamed(catalog, id);
            let module = if catalog.guest.is_some() { "the guest".to_owned() } else { catalog[id].placeholder() };
            let percent = (sum.0 as f64 * 10_000.0 / self.total as f64).round() / 100.0;
            UnnamedModule { module, percent, reason, is_mismatch }
        };
        let mut modules: Vec<_> = affected.map(describe).collect();
        modules.sort_by(|a, b| b.is_mismatch.cmp(&a.is_mismatch).then(b.percent.total_cmp(&a.percent)));
        modules
    }

    /// Warnings about the wrong binaries, and about the few modules whose missing names matter most.
    pub fn warnings(&self, catalog: &Catalog, namer: &Namer<'_>) -> Vec<Warning> {
        const SHOWN: usize = 3;
        let mut modules = self.modules(catalog, namer);
        modules.retain(|module| module.is_mismatch || module.percent >= 1.0);
        let shown = modules.iter().filter(|module| module.is_mismatch).count().max(SHOWN).min(modules.len());
        let mut warnings: Vec<_> = modules.drain(..shown).map(|module| module.warning()).collect();
        if !modules.is_empty() {
            warnings.push(Warning::new(format!(
                "names are also missing in {}; `trace summary` lists them all",
                counted(modules.len() as u64, "more module")
            )));
        }
        warnings
    }
}

impl UnnamedModule {
    pub fn warning(&self) -> Warning {
        let Self { module, percent, reason, .. } = self;
        Warning::new(format!("{percent:.1}% of stacks have unnamed frames in {module}: {reason}"))
    }
}

/// What `summary` says of an input's stacks.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Health {
    pub events_with_stacks: u64,
    pub deepest_stack: usize,
    /// Frame-pointer stacks that end after a frame or two, or that wander outside every mapping.
    pub broken_walks: u64,
    pub unnamed: Vec<UnnamedModule>,
}

impl Health {
    /// Looks at the shape of the stacks in `rows`; names are for the caller to add.
    pub fn of(catalog: &Catalog, rows: &[Row]) -> Self {
        let mut health = Self::default();
        // By frame: whether it is placed, for those that a walk of the user's stack found.
        let found = |frame: &Frame| {
            let is_walked =
                !catalog[frame.module()].is_kernel() && !matches!(frame, Frame::Named(named) if named.inlined);
            is_walked.then(|| frame.module() != ModuleId::default())
        };
        let is_placed: Vec<_> = catalog.frames.iter().map(found).collect();
        let mut hits = vec![0u64; catalog.stacks.len()];
        rows.iter().for_each(|row| hits[row.stack.index()] = hits[row.stack.index()].saturating_add(row.hits));
        let stacks = &catalog.stacks;
        for (stack, hits) in (0..).map(StackId).zip(hits).filter(|&(stack, hits)| hits > 0 && stacks.depth(stack) > 0) {
            stacks.expect_next(stack);
            health.events_with_stacks = health.events_with_stacks.saturating_add(hits);
            health.deepest_stack = health.deepest_stack.max(stacks.depth(stack));
            // A sound walk passes through the function sampled, its caller and the start of the thread.
            let mut walked = stacks.frames(stack).filter_map(|frame| is_placed[frame.index()]).peekable();
            if catalog.frame_pointer_walk
                && walked.peek().is_some()
                && walked.take(3).filter(|&placed| placed).count() < 3
            {
                health.broken_walks = health.broken_walks.saturating_add(hits);
            }
        }
        health
    }

    /// Adds another input's. A module's share becomes that of both inputs together.
    pub fn merge(&mut self, mut other: Self) {
        let all = self.events_with_stacks.saturating_add(other.events_with_stacks);
        for side in [&mut *self, &mut other] {
            let part = side.events_with_stacks as f64 / all.max(1) as f64;
            side.unnamed.iter_mut().for_each(|module| module.percent *= part);
        }
        for module in other.unnamed {
            match self.unnamed.iter_mut().find(|known| known.module == module.module && known.reason == module.reason) {
                Some(known) => known.percent += module.percent,
                None => self.unnamed.push(module),
            }
        }
        self.events_with_stacks = all;
        self.deepest_stack = self.deepest_stack.max(other.deepest_stack);
        self.broken_walks = self.broken_walks.saturating_add(other.broken_walks);
    }

    pub fn warning(&self) -> Option<Warning> {
        let percent = self.broken_walks as f64 * 100.0 / self.events_with_stacks as f64;
        (percent >= 50.0 && self.broken_walks >= 10).then(|| {
            Warning::new(format!(
                "{percent:.0}% of stacks end within two frames, so the code was likely built without frame pointers; \
                 rebuild with -fno-omit-frame-pointer, or record with --call-graph dwarf"
            ))
        })
    }
}
