//! A row of call-frame information, with the facts about its function that are needed to apply it.

use gimli::{EndianSlice, LittleEndian, Register, UnwindTableRow};

pub type CfiSlice<'a> = EndianSlice<'a, LittleEndian>;

/// One row of call-frame information: how to find the caller from a range of addresses.
pub struct CfiRow<'a> {
    pub rules: &'a UnwindTableRow<usize>,
    /// The register, or the pseudo-register, whose rule gives the return address.
    pub return_address: Register,
    /// Whether the function is the trampoline that a signal handler returns to.
    pub is_signal: bool,
    /// The distance in bytes from the start of the function to the address that was looked up.
    pub offset_in_function: u64,
    /// The section that its expressions are in.
    pub section: &'a [u8],
    pub encoding: gimli::Encoding,
}
