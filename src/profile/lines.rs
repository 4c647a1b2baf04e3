//! The weights of a function's lines and addresses.
