//! What the Windows sampler has to say.

use super::notices;

notices! {
    /// What the Windows sampler has to say.
    WindowsNotice {}
}
