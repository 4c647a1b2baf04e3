//! From a recording and a view to a profile.

pub(crate) mod assemble;
mod checks;
pub(crate) mod critical;
pub(crate) mod filter;
pub(crate) mod health;
pub(crate) mod joins;
mod merger;
mod naming;
pub(crate) mod narrowing;
mod shaping;
mod source_weights;
mod suppression;
