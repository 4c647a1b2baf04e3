//! Reads a stack as a person would: what it waited for, in whose code, and who woke it.

use super::wait_reasons::{WaitHint, WaitReason, WakerHint};
use super::{provenance, strip, wait_reasons};
use crate::analysis::{Phase, WaitKey, Waker};
use crate::model::{
    Addressing, Catalog, Code, CpuContext, FunctionId, GuestModule, LockKind, Map, StackId,
};
use crate::recording::Recording;

/// Whose a function is, from the least likely to be what the user looks for to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Kernel,
    System,
    /// A language's runtime, or a downloaded package.
    Runtime,
    User,
}

#[derive(Debug, Clone, Copy)]
struct Nature {
    owner: Owner,
    clue: Option<WaitHint>,
    wake_clue: Option<WakerHint>,
    has_name: bool,
}

/// What made a thread runnable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WakeSource {
    Thread,
    Timer,
    Interrupt,
    /// A thread that was not recorded.
    Outside,
    /// The thread that was running, or an interrupt of it.
    Unsure,
}

/// Works each thing out once.
pub struct StackClassifier<'r> {
    recording: &'r Recording,
    /// By function.
    natures: Vec<Option<Nature>>,
    causes: Map<StackId, WaitReason>,
    sources: Map<(StackId, Option<CpuContext>), WakeSource>,
}

impl<'r> StackClassifier<'r> {
    pub fn new(recording: &'r Recording) -> Self {
        let natures = vec![None; recording.code.functions.len()];
        Self {
            recording,
            natures,
            causes: Map::default(),
            sources: Map::default(),
        }
    }

    pub fn code(&self) -> &'r Code {
        &self.recording.code
    }

    fn nature(&mut self, function: FunctionId) -> Nature {
        *self.natures[function.index()]
            .get_or_insert_with(|| nature_of(&self.recording.code, function))
    }

    /// Innermost first.
    fn natures_on(&mut self, stack: StackId) -> Vec<Nature> {
        let code = &self.recording.code;
        let lines = self
            .recording
            .stacks
            .frames(stack)
            .flat_map(|location| code.lines_at(location));
        let lines = lines.filter(|line| !strip::is_logging(code, line));
        lines
            .map(|line| self.nature(code[line.symbol].function))
            .collect()
    }

    /// What the time of a row with this stack and link went on.
    pub fn cause(&mut self, stack: StackId, link: &WaitKey) -> WaitReason {
        let by_names = match link.phase {
            Phase::Running | Phase::Unsampled => return WaitReason::Running,
            Phase::Ready => return WaitReason::Ready,
            Phase::Waiting | Phase::Unknown => self.cause_by_names(stack),
        };
        match (by_names, link.lock) {
            (WaitReason::Futex | WaitReason::Unknown, Some(used)) => match used.sort {
                Some(LockKind::Mutex) => WaitReason::Mutex,
                Some(LockKind::Condition) => WaitReason::Condition,
                Some(LockKind::Join) => WaitReason::Join,
                None => WaitReason::Futex,
            },
            (WaitReason::Unknown, None)
                if link.phase == Phase::Waiting || stack != StackId::default() =>
            {
                WaitReason::Blocked
            }
            _ => by_names,
        }
    }

    /// `Blocked` if the kernel's frames show a wait of no kind that we know, and `Unknown` if there are none.
    fn cause_by_names(&mut self, stack: StackId) -> WaitReason {
        if let Some(&known) = self.causes.get(&stack) {
            return known;
        }
        let natures = self.natures_on(stack);
        let inside = || {
            natures
                .iter()
                .take_while(|nature| nature.owner != Owner::User)
        };
        let best = inside()
            .filter_map(|nature| nature.clue)
            .min_by_key(|clue| std::cmp::Reverse(clue.rank));
        let sees_kernel = inside().any(|nature| nature.owner == Owner::Kernel && nature.has_name);
        let cause = best.map_or(
            if sees_kernel {
                WaitReason::Blocked
            } else {
                WaitReason::Unknown
            },
            |clue| clue.cause,
        );
        self.causes.insert(stack, cause);
        cause
    }

    /// Of `functions`, innermost first, the last of the user's own code to be called, or the nearest thing to it.
    pub fn own_frame(
        &mut self,
        functions: impl Iterator<Item = Option<FunctionId>>,
    ) -> Option<usize> {
        let owners = functions
            .enumerate()
            .filter_map(|(at, function)| Some((at, self.nature(function?).owner)));
        owners
            .min_by_key(|&(_, owner)| std::cmp::Reverse(owner))
            .map(|(at, _)| at)
    }

    pub fn is_interrupt_entry(&mut self, function: FunctionId) -> bool {
        self.nature(function).wake_clue == Some(WakerHint::InterruptEntry)
    }

    pub fn wake_source(&mut self, catalog: &Catalog, waker: &Waker) -> WakeSource {
        let key = (waker.stack, waker.context);
        let source = self.sources.get(&key).copied().unwrap_or_else(|| {
            let source = source_by_names(&self.natures_on(waker.stack), waker.context);
            self.sources.insert(key, source);
            source
        });
        match source {
            // The idle task does nothing but serve interrupts.
            WakeSource::Thread | WakeSource::Unsure if catalog.is_idle_task(waker.thread) => {
                WakeSource::Interrupt
            }
            WakeSource::Thread | WakeSource::Unsure if catalog.is_stranger(waker.thread) => {
                WakeSource::Outside
            }
            _ => source,
        }
    }
}

fn source_by_names(natures: &[Nature], context: Option<CpuContext>) -> WakeSource {
    let has = |clue| natures.iter().any(|nature| nature.wake_clue == Some(clue));
    match context {
        Some(CpuContext::Thread) => WakeSource::Thread,
        _ if has(WakerHint::Timer) => WakeSource::Timer,
        _ if has(WakerHint::InterruptEntry) => WakeSource::Interrupt,
        Some(CpuContext::SoftInterrupt) if has(WakerHint::OwnSoftWork) => WakeSource::Thread,
        Some(CpuContext::SoftInterrupt | CpuContext::Interrupt) => WakeSource::Interrupt,
        // An interrupt would be among the innermost frames.
        None if natures.first().is_some_and(|nature| nature.has_name) => WakeSource::Thread,
        None => WakeSource::Unsure,
    }
}

fn nature_of(code: &Code, function: FunctionId) -> Nature {
    let identity = code[function];
    let details = code.details(function);
    let module = &code[details.module];
    let bare = &code.strings[identity.name];
    let name = match &code.strings[identity.scope] {
        "" => bare.to_owned(),
        scope => format!("{scope}::{bare}"),
    };
    let names = || {
        [name.as_str()]
            .into_iter()
            .chain(details.aliases.iter().map(|&alias| &code.strings[alias]))
    };
    let has_name = !bare.starts_with('[') && !bare.starts_with("0x");
    if module.is_kernel() {
        let clue = names().find_map(wait_reasons::in_linux);
        return Nature {
            owner: Owner::Kernel,
            clue,
            wake_clue: names().find_map(wait_reasons::of_waker),
            has_name,
        };
    }
    let is_guest = module.addressing == Addressing::Guest;
    let is_mine = provenance::is_mine(code, function);
    // A program may call its own functions what it likes. Without a source file, they may be a static library's.
    let is_surely_mine = is_mine && !is_guest && !code.strings[details.file].is_empty();
    let clue = names()
        .find_map(wait_reasons::in_library)
        .filter(|_| !is_surely_mine);
    let owner = match is_mine {
        _ if is_surely_mine => Owner::User,
        _ if !has_name
            && (module.path.is_empty() || (is_guest && module.path == GuestModule::KERNEL)) =>
        {
            Owner::Kernel
        }
        _ if clue.is_some()
            || wait_reasons::is_plumbing(&name)
            || provenance::is_system_library(&module.path) =>
        {
            Owner::System
        }
        true => Owner::User,
        false => Owner::Runtime,
    };
    Nature {
        owner,
        clue,
        wake_clue: names()
            .find_map(wait_reasons::of_waker)
            .filter(|_| is_guest),
        has_name,
    }
}
