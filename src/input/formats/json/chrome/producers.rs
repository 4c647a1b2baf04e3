//! Recognises the events of clang and PyTorch that mean something other than their phase says.

use super::raw_event::ChromeEvent;

/// Whether a complete event describes the trace rather than any work.
#[inline]
pub fn is_summary(event: &ChromeEvent<'_>) -> bool {
    // clang ends its trace with the total for each name, as spans on threads that never existed.
    let is_total =
        event.name.unquoted().starts_with("Total ") && event.args.json().contains("\"avg ms\"");
    // PyTorch's Kineto draws the whole session as one span on a track of its own, whose `pid`
    // varies with its version.
    is_total || (event.cat.unquoted() == "Trace" && event.args.json().contains("\"Op count\""))
}

/// Whether an asynchronous event is an edge of the time that clang spent in a header.
///
/// That is time of the thread, and was a complete event until clang 19. It became asynchronous
/// because the parser looks one token ahead, and so leaves a header before it has finished the last
/// declaration there.
#[inline]
pub fn is_clang_header(event: &ChromeEvent<'_>) -> bool {
    event.cat.unquoted() == "Source" && event.name.unquoted() == "Source" && event.id.json() == "0"
}
