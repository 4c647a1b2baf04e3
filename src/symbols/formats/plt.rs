//! Names the stubs of the procedure linkage table (PLT), through which an ELF file calls other
//! libraries. They have no symbols of their own.

use std::ops::Range;

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};

use super::table::{AliasChoice, SymbolTable};
use crate::model::Map;

/// The sections that hold stubs.
pub const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// Adds `NAME@plt` for each stub. The stub jumps through a slot of the global offset table, and the
/// relocation of that slot gives the name.
pub fn add_stubs(object: &object::File<'_>, table: &mut SymbolTable) {
    let (Some(relocations), Some(symbols)) =
        (object.dynamic_relocations(), object.dynamic_symbol_table())
    else {
        return;
    };
    let mut stubs: Map<u64, Vec<Range<u64>>> = Map::default();
    for section in SECTIONS
        .iter()
        .filter_map(|name| object.section_by_name(name))
    {
        let code = section.data().unwrap_or_default();
        let found = match object.architecture() {
            Architecture::X86_64 => x86_64_stubs(code, section.address()),
            Architecture::Aarch64 => aarch64_stubs(code, section.address()),
            _ => Vec::new(),
        };
        for stub in found {
            stubs.entry(stub.slot).or_default().push(stub.code);
        }
    }
    let exported = std::cell::LazyCell::new(|| {
        let mut exported = SymbolTable::default();
        exported.add_object(object, object.dynamic_symbols());
        exported.sorted(AliasChoice::First)
    });
    for (slot, relocation) in relocations {
        let Some(stubs) = stubs.get(&slot) else {
            continue;
        };
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => symbols
                .symbol_by_index(index)
                .and_then(|symbol| symbol.name())
                .ok(),
            // An indirect function: the addend is its resolver, which carries the function's name.
            _ => exported
                .find(relocation.addend() as u64)
                .map(|(name, _)| name),
        };
        for code in stubs {
            table.add(
                &format!("{}@plt", name.unwrap_or("*ABS*")),
                code.start,
                code.end,
            );
        }
    }
}

/// One stub of the PLT.
struct PltStub {
    code: Range<u64>,
    /// The address of the slot that it jumps through.
    slot: u64,
}

/// Decodes the stubs in `code`, which is at `address`. They have 16 bytes each, or 8 if the first
/// jump is followed by a two-byte `nop`.
fn x86_64_stubs(code: &[u8], address: u64) -> Vec<PltStub> {
    let size = if code.get(6..8) == Some(&[0x66, 0x90]) {
        8
    } else {
        16
    };
    let stub = |(index, bytes): (usize, &[u8])| {
        let start = address.wrapping_add((index * size) as u64);
        Some(PltStub {
            code: start..start.saturating_add(size as u64),
            slot: x86_64_slot(bytes, start)?,
        })
    };
    code.chunks_exact(size)
        .enumerate()
        .filter_map(stub)
        .collect()
}

/// Decodes `jmp *slot(%rip)`, perhaps after `endbr64` and a `bnd` prefix, and returns the slot.
fn x86_64_slot(stub: &[u8], start: u64) -> Option<u64> {
    let jump = stub.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(stub);
    let operand = jump
        .strip_prefix(&[0xf2])
        .unwrap_or(jump)
        .strip_prefix(&[0xff, 0x25])?;
    let next = start.wrapping_add((stub.len() - operand.len() + 4) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*operand.first_chunk()?).into()))
}

/// Decodes the stubs in `code`, which is at `address`. Each has `adrp x16, page` and `ldr x17,
/// [x16, offset]`. Branch protection puts instructions before and after those, so a stub is taken
/// to run to the start of the next.
fn aarch64_stubs(code: &[u8], address: u64) -> Vec<PltStub> {
    const BTI_C: u32 = 0xd503_245f;
    let words: Vec<_> = code
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .collect();
    let address_of = |index: usize| address.wrapping_add(4 * index as u64);
    let mut stubs: Vec<PltStub> = Vec::new();
    for (index, &[page, load]) in words.array_windows().enumerate() {
        if page & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
            continue;
        }
        let pages = ((page >> 5 & 0x7ffff) << 2 | page >> 29 & 3) << 11;
        let page = (address_of(index) & !0xfff).wrapping_add_signed(i64::from(pages as i32) << 1);
        let start = address_of(index - usize::from(words[..index].last() == Some(&BTI_C)));
        if let Some(previous) = stubs.last_mut() {
            previous.code.end = start;
        }
        let slot = page.wrapping_add(u64::from(load >> 10 & 0xfff) * 8);
        stubs.push(PltStub {
            code: start..address_of(words.len()),
            slot,
        });
    }
    stubs
}
