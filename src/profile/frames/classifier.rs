//! Classifies recorded stacks by their function names: what a thread waited for, which frame is the
//! user's own, and whether a thread, a timer or an interrupt woke it.

use super::wait_reasons::{WaitHint, WaitReason, WakerHint};
use super::{provenance, strip, wait_reasons};
use crate::analysis::{ThreadPhase, WaitKey};

use crate::model::{
    Addressing, Catalog, Code, CpuContext, FunctionId, GuestModule, LockKind, Map, StackId, Waker,
};
use crate::recording::Recording;

/// Whose code a function is, ordered from the least likely to interest the user to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CodeOwner {
    Kernel,
    System,
    /// A language's runtime, or a downloaded package.
    Runtime,
    User,
}

/// What a function's name and module say about the stacks that it is on.
#[derive(Debug, Clone, Copy)]
struct FunctionTraits {
    owner: CodeOwner,
    hint: Option<WaitHint>,
    waker_hint: Option<WakerHint>,
    /// Whether it has a symbol, rather than an address or a placeholder in brackets.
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
    /// Either the thread that was running or an interrupt of it. The recording does not say which.
    Unsure,
}

/// Classifies the stacks of one recording, and caches the result for each function and stack.
pub struct StackClassifier<'r> {
    recording: &'r Recording,
    /// The traits of each function that has been seen, indexed by [`FunctionId`].
    function_traits: Vec<Option<FunctionTraits>>,
    reasons: Map<StackId, WaitReason>,
    wake_sources: Map<(StackId, Option<CpuContext>), WakeSource>,
}

impl<'r> StackClassifier<'r> {
    pub fn new(recording: &'r Recording) -> Self {
        let function_traits = vec![None; recording.code.functions.len()];
        Self {
            recording,
            function_traits,
            reasons: Map::default(),
            wake_sources: Map::default(),
        }
    }

    pub fn code(&self) -> &'r Code {
        &self.recording.code
    }

    fn traits(&mut self, function: FunctionId) -> FunctionTraits {
        *self.function_traits[function.index()]
            .get_or_insert_with(|| traits_of(&self.recording.code, function))
    }

    /// The traits of the functions on `stack`, innermost first, without the tracer's logging.
    fn traits_on_stack(&mut self, stack: StackId) -> Vec<FunctionTraits> {
        let code = &self.recording.code;
        let lines = self
            .recording
            .stacks
            .frames(stack)
            .flat_map(|location| code.lines_at(location));
        let lines = lines.filter(|line| !strip::is_tracepoint_logging(code, line));
        lines
            .map(|line| self.traits(code[line.symbol].function))
            .collect()
    }

    /// The reason for the time of an aggregate row with this stack. `link` adds what the events
    /// say: whether the thread was running, and which kind of lock it used.
    pub fn wait_reason(&mut self, stack: StackId, link: &WaitKey) -> WaitReason {
        let by_names = match link.phase {
            ThreadPhase::Running | ThreadPhase::Unsampled => return WaitReason::Running,
            ThreadPhase::Ready => return WaitReason::Ready,
            ThreadPhase::Waiting | ThreadPhase::Unknown => self.reason_by_names(stack),
        };
        match (by_names, link.lock) {
            (WaitReason::Futex | WaitReason::Unknown, Some(used)) => match used.kind {
                Some(LockKind::Mutex) => WaitReason::Mutex,
                Some(LockKind::Condition) => WaitReason::Condition,
                Some(LockKind::Join) => WaitReason::Join,
                None => WaitReason::Futex,
            },
            (WaitReason::Unknown, None)
                if link.phase == ThreadPhase::Waiting || stack != StackId::default() =>
            {
                WaitReason::Blocked
            }
            _ => by_names,
        }
    }

    /// The reason that the frames inside the user's code suggest. Without any hint it is `Blocked`
    /// if there are symbolized kernel frames, and otherwise `Unknown`.
    fn reason_by_names(&mut self, stack: StackId) -> WaitReason {
        if let Some(&known) = self.reasons.get(&stack) {
            return known;
        }
        let function_traits = self.traits_on_stack(stack);
        let inside = || {
            function_traits
                .iter()
                .take_while(|traits| traits.owner != CodeOwner::User)
        };
        let best = inside()
            .filter_map(|traits| traits.hint)
            .min_by_key(|hint| std::cmp::Reverse(hint.confidence));
        let sees_kernel =
            inside().any(|traits| traits.owner == CodeOwner::Kernel && traits.has_name);
        let reason = best.map_or(
            if sees_kernel {
                WaitReason::Blocked
            } else {
                WaitReason::Unknown
            },
            |hint| hint.reason,
        );
        self.reasons.insert(stack, reason);
        reason
    }

    /// The position in `functions`, which are innermost first, of the innermost function that is
    /// the user's. If none is, a runtime's is taken, then a system library's, then the kernel's.
    pub fn innermost_user_frame(
        &mut self,
        functions: impl Iterator<Item = Option<FunctionId>>,
    ) -> Option<usize> {
        let owners = functions
            .enumerate()
            .filter_map(|(at, function)| Some((at, self.traits(function?).owner)));
        owners
            .min_by_key(|&(_, owner)| std::cmp::Reverse(owner))
            .map(|(at, _)| at)
    }

    pub fn is_interrupt_entry(&mut self, function: FunctionId) -> bool {
        self.traits(function).waker_hint == Some(WakerHint::InterruptEntry)
    }

    /// Whether a wake-up was the act of the thread that it was recorded on, or of something else.
    pub fn wake_source(&mut self, catalog: &Catalog, waker: &Waker) -> WakeSource {
        let key = (waker.stack, waker.context);
        let source = self.wake_sources.get(&key).copied().unwrap_or_else(|| {
            let source = source_by_names(&self.traits_on_stack(waker.stack), waker.context);
            self.wake_sources.insert(key, source);
            source
        });
        match source {
            // The idle task does nothing but serve interrupts.
            WakeSource::Thread | WakeSource::Unsure if catalog.is_idle_task(waker.thread) => {
                WakeSource::Interrupt
            }
            WakeSource::Thread | WakeSource::Unsure
                if catalog.is_known_only_by_id(waker.thread) =>
            {
                WakeSource::Outside
            }
            _ => source,
        }
    }
}

/// The source of a wake-up, from the functions on the waker's stack and from the CPU's context if
/// that was recorded.
fn source_by_names(function_traits: &[FunctionTraits], context: Option<CpuContext>) -> WakeSource {
    let has = |hint| {
        function_traits
            .iter()
            .any(|traits| traits.waker_hint == Some(hint))
    };
    match context {
        Some(CpuContext::Thread) => WakeSource::Thread,
        _ if has(WakerHint::Timer) => WakeSource::Timer,
        _ if has(WakerHint::InterruptEntry) => WakeSource::Interrupt,
        Some(CpuContext::SoftInterrupt) if has(WakerHint::OwnSoftirq) => WakeSource::Thread,
        Some(CpuContext::SoftInterrupt | CpuContext::Interrupt) => WakeSource::Interrupt,
        // An interrupt would be among the innermost frames.
        None if function_traits
            .first()
            .is_some_and(|traits| traits.has_name) =>
        {
            WakeSource::Thread
        }
        None => WakeSource::Unsure,
    }
}

fn traits_of(code: &Code, function: FunctionId) -> FunctionTraits {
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
        let hint = names().find_map(wait_reasons::kernel_hint);
        return FunctionTraits {
            owner: CodeOwner::Kernel,
            hint,
            waker_hint: names().find_map(wait_reasons::waker_hint),
            has_name,
        };
    }
    let is_guest = module.addressing == Addressing::Guest;
    let is_mine = provenance::is_mine(code, function);
    // A program may give its own functions names like `read`, so they give no hint. But a function
    // without a source file may be a static library's.
    let is_surely_mine = is_mine && !is_guest && !code.strings[details.file].is_empty();
    let hint = names()
        .find_map(wait_reasons::library_hint)
        .filter(|_| !is_surely_mine);
    let owner = match is_mine {
        _ if is_surely_mine => CodeOwner::User,
        _ if !has_name
            && (module.path.is_empty() || (is_guest && module.path == GuestModule::KERNEL)) =>
        {
            CodeOwner::Kernel
        }
        _ if hint.is_some()
            || wait_reasons::is_wait_wrapper(&name)
            || (provenance::is_system_library(&module.path)
                && !provenance::is_runtime_library(&module.path)) =>
        {
            CodeOwner::System
        }
        true => CodeOwner::User,
        false => CodeOwner::Runtime,
    };
    FunctionTraits {
        owner,
        hint,
        waker_hint: names()
            .find_map(wait_reasons::waker_hint)
            .filter(|_| is_guest),
        has_name,
    }
}
