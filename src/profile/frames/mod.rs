//! Frames as a view shows them: which are the same, how they are labelled, which are stripped, and
//! whose code they are.

pub(crate) mod classifier;
pub(crate) mod entries;
#[cfg(feature = "explore")]
pub(crate) mod fingerprint;
pub(crate) mod format;
pub(crate) mod labels;
pub(crate) mod matching;
pub(crate) mod pattern;
pub(crate) mod provenance;
pub(crate) mod strip;
pub(crate) mod wait_reasons;
