//! Events that mean something other than their phase says, in the traces of one program.

use super::raw::Event;

/// Whether a complete event describes the trace rather than any work.
#[inline]
pub fn is_summary(event: &Event<'_>) -> bool {
    // clang ends its trace with the sum for each name, as spans on threads that never were.
    let is_total =
        event.name.bare().starts_with("Total ") && event.args.json().contains("\"avg ms\"");
    // PyTorch's Kineto draws the whole session as one span on a track of its own, whose `pid` varies with its version.
    is_total || (event.cat.bare() == "Trace" && event.args.json().contains("\"Op count\""))
}

/// Whether an asynchronous event is an edge of the time that clang spent in a header.
///
/// That is time of the thread, and was a complete event until clang 19. It became asynchronous because the parser
/// looks one token ahead, and so leaves a header before it has finished the last declaration there.
#[inline]
pub fn is_clang_header(event: &Event<'_>) -> bool {
    event.cat.bare() == "Source" && event.name.bare() == "Source" && event.id.json() == "0"
}
