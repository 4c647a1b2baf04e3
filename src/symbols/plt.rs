//! Names for the stubs through which an ELF file calls other libraries.

use object::{Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::table::{Alias, SymbolTable};
use crate::model::Map;

/// Adds `NAME@plt` for each stub, by following its jump to a slot and the slot's relocation to a name.
pub fn add_stubs(object: &object::File<'_>, table: &mut SymbolTable) {
    let (Some(relocations), Some(symbols)) = (object.dynamic_relocations(), object.dynamic_symbol_table()) else {
        return;
    };
    let mut stubs: Map<u64, Vec<(u64, u64)>> = Map::default();
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some(section) = object.section_by_name(name) else { continue };
        let code = section.data().unwrap_or_default();
        let is_short = object.architecture() == Architecture::X86_64 && code.get(6..8) == Some(&[0x66, 0x90]);
        let size = if is_short { 8 } else { 16 };
        for (index, stub) in code.chunks_exact(size).enumerate() {
            let start = section.address().wrapping_add((index * size) as u64);
            let slot = match object.architecture() {
                Architecture::X86_64 => x86_64_slot(stub, start),
                Architecture::Aarch64 => aarch64_slot(stub, start),
                _ => None,
            };
            slot.into_iter()
                .for_each(|slot| stubs.entry(slot).or_default().push((start, start.saturating_add(size as u64))));
        }
    }
    let exported = std::cell::LazyCell::new(|| {
        let mut exported = SymbolTable::default();
        exported.add_object(object, object.dynamic_symbols());
        exported.sorted(Alias::First)
    });
    for (slot, relocation) in relocations {
        let Some(stubs) = stubs.get(&slot) else { continue };
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => symbols.symbol_by_index(index).and_then(|symbol| symbol.name()).ok(),
            // An indirect function: the addend is its resolver, which carries the function's name.
            _ => exported.find(relocation.addend() as u64).map(|(name, _)| name),
        };
        for &(start, end) in stubs {
            table.add(&format!("{}@plt", name.unwrap_or("*ABS*")), start, end);
        }
    }
}

/// `jmp *slot(%rip)`, perhaps after `endbr64` and a `bnd` prefix.
fn x86_64_slot(stub: &[u8], start: u64) -> Option<u64> {
    let jump = stub.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(stub);
    let operand = jump.strip_prefix(&[0xf2]).unwrap_or(jump).strip_prefix(&[0xff, 0x25])?;
    let next = start.wrapping_add((stub.len() - operand.len() + 4) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*operand.first_chunk()?).into()))
}

/// `adrp x16, page` then `ldr x17, [x16, offset]`.
fn aarch64_slot(stub: &[u8], start: u64) -> Option<u64> {
    let words: Vec<_> = stub.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let pair =
        words.windows(2).find(|pair| pair[0] & 0x9f00_001f == 0x9000_0010 && pair[1] & 0xffc0_03ff == 0xf940_0211)?;
    let pages = ((pair[0] >> 5 & 0x7ffff) << 2 | pair[0] >> 29 & 3) << 11;
    let page = (start & !0xfff).wrapping_add_signed(i64::from(pages as i32) << 1);
    Some(page.wrapping_add(u64::from(pair[1] >> 10 & 0xfff) * 8))
}
