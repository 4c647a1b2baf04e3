//! What is wrong with the source text or the code that a report shows.

use super::notices;

notices! {
    /// What is wrong with the source text or the code that a report shows.
    SourceNotice {}
}
