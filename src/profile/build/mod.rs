//! Builds a profile from a recording and a view. `assemble.rs` drives these steps, in order:
//!
//!  1. Run the view's request on each input, or take the result that the recording kept. That gives
//!     *aggregate rows*: sums of events, each on a recorded stack (`assemble.rs`).
//!  2. Put each input's rows into one form (`source_weights.rs`). For the critical path, the rows
//!     are made here from the schedule (`critical.rs`).
//!  3. Turn stacks of locations into stacks of entries, and strip the tracer's and the allocator's
//!     frames (`symbolized.rs`). `view_stacks.rs` drives this step and the next two.
//!  4. If the view asks, add the wait reason and the waker's stack to each wait (`wait_stacks.rs`).
//!     For the weight `retained`, use chains of holders instead of stacks (`holder_stacks.rs`).
//!  5. Drop the stacks and the frames that the view's rules leave out (`filter.rs`).
//!  6. For a heap, mark the leaks that are suppressed (`suppression.rs`).
//!  7. Make a sample of each remaining row, with its thread and group (`assemble.rs`), and add up
//!     the samples that are now alike (`merger.rs`).
//!  8. Warn of missing symbols and broken frame-pointer walks (`stack_warnings.rs`, which uses
//!     `stack_quality.rs`).
//!
//! `heap_views.rs` shares steps 1 and 3 to 5 among the weights of one heap.

pub(crate) mod assemble;
pub(crate) mod critical;
pub(crate) mod filter;
pub(crate) mod heap_views;
mod holder_stacks;
mod merger;
mod source_weights;
pub(crate) mod stack_quality;
mod stack_warnings;
mod suppression;
mod symbolized;
mod view_stacks;
pub(crate) mod wait_stacks;
