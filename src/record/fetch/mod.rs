//! Recordings that a running OSv guest or game already holds, and that only have to be fetched.

#[cfg(feature = "download")]
pub(crate) mod download;
pub(crate) mod extract;
pub(crate) mod host_profile;
