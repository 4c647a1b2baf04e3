//! Stacks as text: `perf script` output, folded stacks, and what bpftrace and DTrace print.

mod bpftrace;
pub(crate) mod chunks;
mod dtrace;
mod fields;
mod folded;
mod known_lines;
mod script;
mod script_headings;
mod script_line;
mod script_shape;
mod script_worker;

pub use bpftrace::FORMAT as BPFTRACE;
pub use dtrace::FORMAT as DTRACE;
pub use fields::TextFields;
pub use folded::FORMAT as FOLDED;
pub use script::FORMAT as PERF_SCRIPT;

use crate::diagnostics::ReadingNotice;
use crate::model::{Addressing, Catalog, Module, NamedFrame};

/// The lines of `head` that are neither blank nor comments, without their line endings.
pub fn content_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let lines = head
        .split(|&byte| byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.filter(|line| !line.trim_ascii().is_empty() && !line.starts_with(b"#"))
}

/// The lines that could not be parsed.
#[derive(Debug, Default)]
pub struct BadLines {
    count: u64,
    first: Vec<u64>,
}

impl BadLines {
    const LISTED: usize = 5;

    pub fn add(&mut self, number: u64) {
        self.count += 1;
        if self.first.len() < Self::LISTED {
            self.first.push(number);
        }
    }

    /// Adds those of a later piece of the text, which starts after line `base`.
    fn append(&mut self, later: &Self, base: u64) {
        later
            .first
            .iter()
            .for_each(|number| self.add(base + number));
        self.count += later.count - later.first.len() as u64;
    }

    pub fn report(&self, catalog: &mut Catalog, format: &'static str) {
        if self.count > 0 {
            catalog.warn(ReadingNotice::BadLines {
                format,
                count: self.count,
                first: self.first.clone(),
            });
        }
    }
}

/// The hexadecimal number that is all of `digits`, with or without `0x`.
#[inline]
pub fn hex(digits: &[u8]) -> Option<u64> {
    let digits = digits.strip_prefix(b"0x").unwrap_or(digits);
    let fits = (1..=16).contains(&digits.len());
    digits
        .iter()
        .try_fold(0, |value, &digit| {
            Some(value << 4 | u64::from(char::from(digit).to_digit(16)?))
        })
        .filter(|_| fits)
}

/// The decimal number that is all of `digits`.
#[inline]
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let value = digits.iter().try_fold(0u64, |value, &digit| {
        value
            .checked_mul(10)?
            .checked_add(char::from(digit).to_digit(10)?.into())
    });
    value.filter(|_| !digits.is_empty())
}

/// `symbol` without the `+0x1f` or `+31` after it.
fn without_offset(symbol: &[u8], allow_decimal: bool) -> &[u8] {
    let is_offset = |text: &[u8]| {
        (text.starts_with(b"0x") && hex(text).is_some())
            || (allow_decimal && decimal(text).is_some())
    };
    memchr::memrchr(b'+', symbol)
        .filter(|&at| at > 0 && is_offset(&symbol[at + 1..]))
        .map_or(symbol, |at| &symbol[..at])
}

/// A frame as bpftrace and DTrace print it: a name with an offset, or an address that they could not name.
fn printed_frame(catalog: &mut Catalog, module: &[u8], symbol: &[u8]) -> NamedFrame {
    let module = catalog.module(Module::new(
        String::from_utf8_lossy(module),
        Addressing::Opaque,
    ));
    let address = hex(symbol).filter(|_| symbol.starts_with(b"0x"));
    let name = catalog.frame_strings.intern_lossy(if address.is_some() {
        b""
    } else {
        without_offset(symbol, true)
    });
    NamedFrame {
        name,
        module,
        address: address.unwrap_or(0),
        ..NamedFrame::default()
    }
}
