//! Reads a binary's call-frame information (CFI), from `.eh_frame` and `.debug_frame`, and
//! for Go from its line table.
//!
//! The unwinder uses it to find callers. The symbolizer uses it to tell where a stack that was
//! walked by frame pointer cannot be trusted.

mod go;
mod row;
mod rule;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, UnwindContext,
    UnwindSection, Vendor,
};
pub use go::OUTERMOST_FUNCTIONS as GO_OUTERMOST_FUNCTIONS;
use object::{Architecture, Object, ObjectSection};
pub use row::{CfiRow, CfiSlice};
pub use rule::{PlainRule, UnwindRule};

use super::SymbolOptions;
use super::formats::plt;
use super::locate::binary::Binary;
use super::locate::search::DebugFile;
use super::mapped::SharedBytes;
use crate::input::InstructionSet;
use crate::model::{Addressing, FramePointerUse};

/// A function's start address, and the offset of its frame description entry (FDE) in the section.
struct FdeStart {
    start: u64,
    offset: usize,
}

/// An `.eh_frame` or `.debug_frame` section, with an index by address that is built on first use.
#[derive(Default)]
struct CfiSection {
    bytes: SharedBytes,
    index: OnceLock<Vec<FdeStart>>,
}

/// The call-frame information of one binary.
pub struct CallFrameInfo {
    pub binary: Arc<Binary>,
    options: SymbolOptions,
    pub cpu: InstructionSet,
    bases: BaseAddresses,
    eh_frame: CfiSection,
    /// The linker's own index of `eh_frame`.
    eh_frame_hdr: Option<SharedBytes>,
    /// Code that was built without unwind tables has its rows here, perhaps in a separate debug
    /// file.
    debug_frame: OnceLock<CfiSection>,
    /// The address ranges of the PLT sections.
    pub stubs: Vec<Range<u64>>,
}

/// A callback that takes a row, and returns whether it wants the next.
type RowVisitor<'a> = dyn FnMut(&CfiRow<'_>) -> bool + 'a;

impl CallFrameInfo {
    /// `None` unless the binary is for x86-64 or AArch64.
    pub fn new(binary: Arc<Binary>, options: &SymbolOptions) -> Option<Self> {
        let cpu = match binary.file.arch {
            Architecture::X86_64 => InstructionSet::X86_64,
            Architecture::Aarch64 => InstructionSet::Aarch64,
            _ => return None,
        };
        let object = binary.file.object()?;
        let start = |name| {
            object
                .section_by_name(name)
                .map_or(0, |section| section.address())
        };
        let bases = BaseAddresses::default()
            .set_eh_frame(start(".eh_frame"))
            .set_eh_frame_hdr(start(".eh_frame_hdr"))
            .set_text(start(".text"))
            .set_got(start(".got"));
        let stubs = plt::SECTIONS
            .iter()
            .filter_map(|name| object.section_by_name(name));
        let stubs = stubs
            .map(|section| section.address()..section.address().saturating_add(section.size()))
            .collect();
        let section = |name| binary.file.bytes.section(&object, name);
        Some(Self {
            options: options.clone(),
            cpu,
            bases,
            eh_frame: CfiSection {
                bytes: section(".eh_frame").unwrap_or_default(),
                ..CfiSection::default()
            },
            eh_frame_hdr: section(".eh_frame_hdr"),
            debug_frame: OnceLock::new(),
            stubs,
            binary: binary.clone(),
        })
    }

    /// Converts a file offset to an address as linked.
    pub fn linked(&self, offset: u64) -> Option<u64> {
        self.binary.file.linked(offset, Addressing::FileOffset)
    }

    /// The rule at an offset in the file, if Go code is there.
    pub fn go_rule(&self, offset: u64) -> Option<UnwindRule> {
        let address = self.linked(offset)?;
        Some(go::rule(
            self.cpu,
            &self.binary.go_function(address)?,
            address,
        ))
    }

    /// How the frame pointer is used at each of `addresses`, which are as linked. It is fastest if
    /// they are sorted.
    pub fn frame_pointer_uses(&self, addresses: &[u64]) -> Vec<FramePointerUse> {
        // AArch64's tables go by the stack pointer even where there is a frame pointer.
        if self.cpu != InstructionSet::X86_64 {
            return vec![FramePointerUse::Unknown; addresses.len()];
        }
        let mut uses = Vec::with_capacity(addresses.len());
        while let Some(&first) = addresses.get(uses.len()) {
            if let Some(function) = self.binary.go_function(first) {
                uses.push(go::frame_pointer_use(&function, first));
                continue;
            }
            let known = uses.len();
            self.each_row(first, &mut |row| {
                let inside = addresses[uses.len()..]
                    .iter()
                    .take_while(|&&address| row.rules.contains(address));
                uses.resize(
                    uses.len() + inside.count(),
                    rule::frame_pointer_use(self.cpu, row),
                );
                uses.len() < addresses.len()
            });
            if uses.len() == known {
                uses.push(FramePointerUse::Unknown);
            }
        }
        uses
    }

    fn load_debug_frame(&self) -> CfiSection {
        let section_of = |bytes: &SharedBytes| {
            bytes.section(&object::File::parse(&**bytes).ok()?, ".debug_frame")
        };
        let separate = || match self.binary.debug_file(&self.options)? {
            DebugFile::Dwarf(_, bytes) => section_of(bytes),
            _ => None,
        };
        let bytes = section_of(&self.binary.file.bytes).or_else(separate);
        CfiSection {
            bytes: bytes.unwrap_or_default(),
            ..CfiSection::default()
        }
    }

    /// Visits the rows of the function at `address`, as linked. `.eh_frame` is tried before
    /// `.debug_frame`.
    pub fn each_row(&self, address: u64, visit: &mut RowVisitor<'_>) {
        let vendor = if self.cpu == InstructionSet::Aarch64 {
            Vendor::AArch64
        } else {
            Vendor::Default
        };
        let mut eh_frame = EhFrame::new(&self.eh_frame.bytes, LittleEndian);
        eh_frame.set_address_size(8);
        eh_frame.set_vendor(vendor);
        let offset = self
            .listed_offset(address)
            .or_else(|| self.eh_frame.offset(&eh_frame, &self.bases, address));
        if offset
            .and_then(|offset| {
                self.eh_frame
                    .visit(&eh_frame, &self.bases, offset, address, visit)
            })
            .is_some()
        {
            return;
        }
        let entries = self.debug_frame.get_or_init(|| self.load_debug_frame());
        let mut debug_frame = DebugFrame::new(&entries.bytes, LittleEndian);
        debug_frame.set_address_size(8);
        debug_frame.set_vendor(vendor);
        if let Some(offset) = entries.offset(&debug_frame, &self.bases, address) {
            entries.visit(&debug_frame, &self.bases, offset, address, visit);
        }
    }

    /// The offset in `.eh_frame` of the last entry that starts at or before `address`, according to
    /// the linker's index.
    fn listed_offset(&self, address: u64) -> Option<usize> {
        let header = EhFrameHdr::new(self.eh_frame_hdr.as_ref()?, LittleEndian)
            .parse(&self.bases, 8)
            .ok()?;
        let entry = header
            .table()?
            .lookup(address, &self.bases)
            .ok()?
            .direct()
            .ok()?;
        entry
            .checked_sub(header.eh_frame_ptr().direct().ok()?)?
            .try_into()
            .ok()
    }
}

impl CfiSection {
    /// The offset of the last entry that starts at or before `address`.
    fn offset<'a, S: UnwindSection<CfiSlice<'a>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        address: u64,
    ) -> Option<usize> {
        let index = self.index.get_or_init(|| {
            let mut index = Vec::new();
            let mut entries = section.entries(bases);
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(entry) = partial.parse(S::cie_from_offset)
                    && entry.len() > 0
                {
                    index.push(FdeStart {
                        start: entry.initial_address(),
                        offset: entry.offset(),
                    });
                }
            }
            index.sort_unstable_by_key(|entry| entry.start);
            index
        });
        index[..index.partition_point(|entry| entry.start <= address)]
            .last()
            .map(|entry| entry.offset)
    }

    /// Visits the rows of the entry at `offset`. `None` if that does not cover `address`.
    fn visit<'a, S: UnwindSection<CfiSlice<'a>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        offset: usize,
        address: u64,
        visit: &mut RowVisitor<'_>,
    ) -> Option<()> {
        thread_local! {
            static CONTEXT: RefCell<UnwindContext<usize>> = RefCell::default();
        }
        let entry = section
            .fde_from_offset(bases, offset.into(), S::cie_from_offset)
            .ok()?;
        if !entry.contains(address) {
            return None;
        }
        CONTEXT.with_borrow_mut(|context| {
            let mut rows = entry.rows(section, bases, context).ok()?;
            while let Ok(Some(rules)) = rows.next_row() {
                let row = CfiRow {
                    rules,
                    return_address: entry.cie().return_address_register(),
                    is_signal: entry.is_signal_trampoline(),
                    offset_in_function: address - entry.initial_address(),
                    section: &self.bytes,
                    encoding: entry.cie().encoding(),
                };
                if !visit(&row) {
                    break;
                }
            }
            Some(())
        })
    }
}
