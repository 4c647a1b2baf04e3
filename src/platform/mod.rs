//! What the command needs of the operating system and of the network, whichever layer asks.

#[cfg(feature = "download")]
pub(crate) mod http;
pub(crate) mod signals;
