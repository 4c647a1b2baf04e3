//! What the command needs of the operating system and of the network, whichever layer asks.

#[cfg(feature = "download")]
pub(crate) mod http;
#[cfg(feature = "cli")]
pub(crate) mod signals;
