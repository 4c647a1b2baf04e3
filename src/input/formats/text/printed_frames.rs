//! Frames as perf, bpftrace and DTrace print them: a symbol, often followed by an offset.

use crate::input::shared::text::{decimal, hex};
use crate::model::{Addressing, Catalog, Module, NamedFrame};

/// `symbol` without the `+0x1f` or `+31` after it.
pub fn without_offset(symbol: &[u8], allow_decimal: bool) -> &[u8] {
    let is_offset = |text: &[u8]| {
        (text.starts_with(b"0x") && hex(text).is_some())
            || (allow_decimal && decimal(text).is_some())
    };
    memchr::memrchr(b'+', symbol)
        .filter(|&at| at > 0 && is_offset(&symbol[at + 1..]))
        .map_or(symbol, |at| &symbol[..at])
}

/// The frame for a `symbol` as bpftrace and DTrace print it: a name with an offset, or an address
/// that they could not symbolize.
pub fn printed_frame(catalog: &mut Catalog, module: &[u8], symbol: &[u8]) -> NamedFrame {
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
