//! Names the targets of calls, whether direct or through a GOT, an import table or a stub.

use std::cell::OnceCell;

use object::read::macho::{MachOFile64, Nlist, Section};
use object::read::pe::{Import, PeFile64};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SymbolIndex,
};

use crate::model::Map;
use crate::symbols::{BinaryImage, demangle};

/// What an import slot or a stub resolves to.
enum ImportTarget {
    Name(String),
    Address(u64),
}

/// Looks up the names of call targets in one binary.
pub struct CallTargets<'a> {
    image: &'a BinaryImage,
    object: &'a object::File<'a>,
    /// Keyed by the address of a slot or a stub, and read on first use.
    imported: OnceCell<Map<u64, ImportTarget>>,
}

impl<'a> CallTargets<'a> {
    pub fn new(image: &'a BinaryImage, object: &'a object::File<'a>) -> Self {
        Self {
            image,
            object,
            imported: OnceCell::new(),
        }
    }

    /// The name of the function that contains `address`.
    pub fn at(&self, address: u64) -> Option<String> {
        if let Some((name, range)) = self.image.symbol(address) {
            let offset = if range.start == address {
                String::new()
            } else {
                format!("+{:#x}", address - range.start)
            };
            return Some(format!("{}{offset}", demangle(name)));
        }
        if let Some(ImportTarget::Name(name)) = self.imported().get(&address) {
            return Some(demangle(name).into_owned());
        }
        let outermost = self.image.frames_at(&[address]).pop()?.pop()?;
        Some(demangle(&outermost.name).into_owned()).filter(|name| !name.is_empty())
    }

    /// The function whose address the loader puts at `slot`.
    pub fn through_slot(&self, slot: u64) -> Option<String> {
        match self.imported().get(&slot)? {
            ImportTarget::Name(name) => Some(demangle(name).into_owned()),
            ImportTarget::Address(address) => self.at(*address),
        }
    }

    fn imported(&self) -> &Map<u64, ImportTarget> {
        self.imported.get_or_init(|| {
            let mut imported = Map::default();
            // If a table is damaged, the entries read before the damage are still used.
            match self.object {
                object::File::Pe64(file) => add_pe(file, &mut imported),
                object::File::MachO64(file) => add_mach_o(file, &mut imported),
                other => add_elf(other, &mut imported),
            };
            imported
        })
    }
}

fn add_elf(object: &object::File<'_>, imported: &mut Map<u64, ImportTarget>) -> Option<()> {
    let symbols = object.dynamic_symbol_table()?;
    for (slot, relocation) in object.dynamic_relocations()? {
        let target = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                ImportTarget::Name(symbols.symbol_by_index(index).ok()?.name().ok()?.into())
            }
            _ => ImportTarget::Address(relocation.addend() as u64),
        };
        imported.insert(slot, target);
    }
    Some(())
}

fn add_pe(file: &PeFile64<'_>, imported: &mut Map<u64, ImportTarget>) -> Option<()> {
    type Headers = object::pe::ImageNtHeaders64;
    let table = file.import_table().ok()??;
    let mut libraries = table.descriptors().ok()?;
    while let Some(library) = libraries.next().ok()? {
        let slots = library.first_thunk.get(LittleEndian);
        let names = Some(library.original_first_thunk.get(LittleEndian))
            .filter(|&names| names > 0)
            .unwrap_or(slots);
        let mut thunks = table.thunks(names).ok()?;
        let mut slot = file.relative_address_base().wrapping_add(slots.into());
        while let Some(thunk) = thunks.next::<Headers>().ok()? {
            if let Import::Name(_, name) = table.import::<Headers>(thunk).ok()? {
                imported.insert(
                    slot,
                    ImportTarget::Name(String::from_utf8_lossy(name).into_owned()),
                );
            }
            slot = slot.wrapping_add(8);
        }
    }
    Some(())
}

fn add_mach_o(file: &MachOFile64<'_>, imported: &mut Map<u64, ImportTarget>) -> Option<()> {
    let order = file.endian();
    let mut commands = file.macho_load_commands().ok()?;
    let dynamic = std::iter::from_fn(|| commands.next().ok()?)
        .find_map(|command| command.dysymtab().ok()?)?;
    let indirect = dynamic.indirect_symbols(order, file.data()).ok()?;
    let symbols = file.macho_symbol_table();
    for section in file.sections() {
        let raw = section.macho_section();
        let step = Some(raw.symbol_stub_size(order))
            .filter(|&size| size > 0)
            .unwrap_or(8);
        for (index, entry) in (0..).zip(raw.indirect_symbols(order, indirect).ok()?) {
            let Ok(symbol) = symbols.symbol(SymbolIndex(entry.get(order).0 as usize)) else {
                continue;
            };
            let name = String::from_utf8_lossy(symbol.name(order, symbols.strings()).ok()?);
            let address = section.address().wrapping_add(index * u64::from(step));
            imported.insert(
                address,
                ImportTarget::Name(name.strip_prefix('_').unwrap_or(&name).to_owned()),
            );
        }
    }
    Some(())
}
