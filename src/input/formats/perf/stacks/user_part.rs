//! The user-space half of a sample's stack.

use crate::input::WalkedStack;

/// The user-space frames of a sample, when they are not in its own call chain.
#[derive(Default)]
pub enum UserPart {
    /// The call chain has all the frames that there are.
    #[default]
    None,
    /// The addresses of a `CALLCHAIN_DEFERRED` record, which came later.
    Deferred(Vec<u64>),
    /// The frames that were unwound from the sample's copy of the user stack
    /// (`PERF_SAMPLE_STACK_USER`, from `--call-graph dwarf`).
    Unwound(WalkedStack),
    /// A stack copy that we cannot unwind, such as one from another architecture.
    CannotUnwind,
}
