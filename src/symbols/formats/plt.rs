//! Names for the stubs through which an ELF file calls other libraries.

use std::ops::Range;

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};

use super::table::{Alias, SymbolTable};
use crate::model::Map;

pub const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// Adds `NAME@plt` for each stub, by following its jump to a slot and the slot's relocation to a name.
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
        exported.sorted(Alias::First)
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

struct Stub {
    code: Range<u64>,
    /// Where the address that it jumps to is kept.
    slot: u64,
}

fn x86_64_stubs(code: &[u8], address: u64) -> Vec<Stub> {
    let size = if code.get(6..8) == Some(&[0x66, 0x90]) {
        8
    } else {
        16
    };
    let stub = |(index, bytes): (usize, &[u8])| {
        let start = address.wrapping_add((index * size) as u64);
        Some(Stub {
            code: start..start.saturating_add(size as u64),
            slot: x86_64_slot(bytes, start)?,
        })
    };
    code.chunks_exact(size)
        .enumerate()
        .filter_map(stub)
        .collect()
}

/// `jmp *slot(%rip)`, perhaps after `endbr64` and a `bnd` prefix.
fn x86_64_slot(stub: &[u8], start: u64) -> Option<u64> {
    let jump = stub.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(stub);
    let operand = jump
        .strip_prefix(&[0xf2])
        .unwrap_or(jump)
        .strip_prefix(&[0xff, 0x25])?;
    let next = start.wrapping_add((stub.len() - operand.len() + 4) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*operand.first_chunk()?).into()))
}

/// Each has `adrp x16, page` and `ldr x17, [x16, offset]`. Branch protection puts instructions before and after those,
/// so a stub runs to the start of the next.
fn aarch64_stubs(code: &[u8], address: u64) -> Vec<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    let words: Vec<_> = code
        .as_chunks()
        .0
        .iter()
        .map(|&word| u32::from_le_bytes(word))
        .collect();
    let address_of = |index: usize| address.wrapping_add(4 * index as u64);
    let mut stubs: Vec<Stub> = Vec::new();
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
        stubs.push(Stub {
            code: start..address_of(words.len()),
            slot,
        });
    }
    stubs
}
