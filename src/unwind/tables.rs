//! One binary's call-frame information, from `.eh_frame` and `.debug_frame`.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Register,
    UnwindContext, UnwindSection, UnwindTableRow, Vendor,
};
use object::{Architecture, Object, ObjectSection, ObjectSymbol};

use super::rule::Rule;
use super::{instructions, rule};
use crate::input::Cpu;
use crate::model::{Addressing, FramePointerUse};
use crate::symbols::SymbolOptions;
use crate::symbols::binary::Binary;
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::formats::{kernel, plt};
use crate::symbols::locate::search::DebugFile;
use crate::symbols::mapped::Bytes;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// What the tables say of one address.
pub struct Row<'a> {
    pub rules: &'a UnwindTableRow<usize>,
    pub return_address: Register,
    pub is_signal: bool,
    /// How far into its function the address is that was asked for.
    pub into_function: u64,
    /// The section that its expressions are in.
    pub section: &'a [u8],
    pub encoding: gimli::Encoding,
}

/// Where a function starts, and where in the section its entry is.
struct Indexed {
    start: u64,
    offset: usize,
}

/// A section of entries, with an index that is made if it is needed.
#[derive(Default)]
struct Entries {
    bytes: Bytes,
    index: OnceLock<Vec<Indexed>>,
}

struct FileTables {
    binary: Arc<Binary>,
    options: SymbolOptions,
    cpu: Cpu,
    bases: BaseAddresses,
    eh_frame: Entries,
    /// The linker's own index of `eh_frame`.
    eh_frame_hdr: Option<Bytes>,
    /// Code built without unwind tables has its own here, perhaps in a separate file.
    debug_frame: OnceLock<Entries>,
    stubs: Vec<Range<u64>>,
    is_python: OnceLock<bool>,
}

/// How to unwind the code of one module. Every process that maps it can share this.
pub struct UnwindTables {
    /// Tells these from all others, for caches.
    pub(super) id: u64,
    file: Option<FileTables>,
}

impl UnwindTables {
    fn new(file: Option<FileTables>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            file,
        }
    }

    /// For generated code, which has no tables.
    pub fn frame_pointers() -> Self {
        Self::new(None)
    }

    pub(crate) fn of(binary: Arc<Binary>, options: &SymbolOptions) -> Self {
        Self::new(FileTables::new(binary, options))
    }

    pub(super) fn is_generated(&self) -> bool {
        self.file.is_none()
    }

    /// The rule at an offset in the file.
    #[cold]
    pub(super) fn rule(&self, offset: u64) -> Rule {
        let Some(file) = &self.file else {
            return Rule::Uncovered;
        };
        // The offset of a return address is that of the byte before it. Rows for this code, if any, are not all whole.
        if instructions::returns_from_signal(file.cpu, self.code_from(offset.wrapping_add(1))) {
            return Rule::BareSignal;
        }
        let rule = self.with_row(offset, |row| Rule::of(file.cpu, row));
        let bare = || {
            instructions::returns_from_signal(file.cpu, self.code_from(offset))
                .then_some(Rule::BareSignal)
        };
        rule.or_else(bare).unwrap_or(if self.is_stub(offset) {
            Rule::at_entry(file.cpu)
        } else {
            Rule::Uncovered
        })
    }

    /// Whether an offset in the file is in the stubs through which it calls other libraries.
    pub(super) fn is_stub(&self, offset: u64) -> bool {
        let Some(file) = &self.file else { return false };
        file.linked(offset)
            .is_some_and(|address| file.stubs.iter().any(|stubs| stubs.contains(&address)))
    }

    /// What the frame pointer is at each of `addresses`, which are as linked. Sorted ones share the most work.
    pub(crate) fn framings(&self, addresses: &[u64]) -> Vec<FramePointerUse> {
        let mut framings = Vec::with_capacity(addresses.len());
        // AArch64's tables go by the stack pointer even where there is a frame pointer.
        let file = self.file.as_ref().filter(|file| file.cpu == Cpu::X86_64);
        while let Some(&first) = addresses.get(framings.len()) {
            let known = framings.len();
            if let Some(file) = file {
                file.each_row(first, &mut |row| {
                    let inside = addresses[framings.len()..]
                        .iter()
                        .take_while(|&&address| row.rules.contains(address));
                    framings.resize(
                        framings.len() + inside.count(),
                        rule::framing(file.cpu, row),
                    );
                    framings.len() < addresses.len()
                });
            }
            if framings.len() == known {
                framings.push(FramePointerUse::Unknown);
            }
        }
        framings
    }

    /// Whether this is CPython's interpreter.
    pub(super) fn is_python(&self) -> bool {
        let Some(file) = &self.file else { return false };
        let is_the_interpreter = |symbol: object::Symbol<'_, '_>| {
            symbol.is_definition() && symbol.name() == Ok("_PyEval_EvalFrameDefault")
        };
        let look = || {
            file.binary
                .file
                .object()
                .is_some_and(|object| object.dynamic_symbols().any(is_the_interpreter))
        };
        *file.is_python.get_or_init(look)
    }

    /// The file's bytes from `offset` on.
    pub(super) fn code_from(&self, offset: u64) -> &[u8] {
        let bytes = || {
            self.file
                .as_ref()?
                .binary
                .file
                .bytes
                .get(usize::try_from(offset).ok()?..)
        };
        bytes().unwrap_or_default()
    }

    /// Shows `look` the row for an offset in the file, if there is one.
    pub(super) fn with_row<T>(
        &self,
        offset: u64,
        mut look: impl FnMut(&Row<'_>) -> T,
    ) -> Option<T> {
        let file = self.file.as_ref()?;
        let address = file.linked(offset)?;
        let mut found = None;
        file.each_row(address, &mut |row| {
            if row.rules.contains(address) {
                found = Some(look(row));
            }
            found.is_none()
        });
        found
    }
}

#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "only the Linux recorder uses these")
)]
impl UnwindTables {
    /// The tables of the binary at `path`.
    pub fn open(path: &Path) -> std::io::Result<Self> {
        let file = ObjectFile::open(path, None).map_err(std::io::Error::other)?;
        Ok(Self::of(Arc::new(file.into()), &SymbolOptions::default()))
    }

    /// Those of the vdso that the running kernel gives each 64-bit process.
    pub fn own_vdso() -> Option<Self> {
        Some(Self::of(
            Arc::new(kernel::running_vdso()?.into()),
            &SymbolOptions::default(),
        ))
    }

    /// Empty without one.
    pub fn build_id(&self) -> &[u8] {
        self.file
            .as_ref()
            .map_or(&[], |file| &file.binary.file.build_id)
    }
}

/// Takes a row, and says whether it wants the next.
type Visit<'a> = dyn FnMut(&Row<'_>) -> bool + 'a;

impl FileTables {
    fn new(binary: Arc<Binary>, options: &SymbolOptions) -> Option<Self> {
        let cpu = match binary.file.arch {
            Architecture::X86_64 => Cpu::X86_64,
            Architecture::Aarch64 => Cpu::Aarch64,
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
            eh_frame: Entries {
                bytes: section(".eh_frame").unwrap_or_default(),
                ..Entries::default()
            },
            eh_frame_hdr: section(".eh_frame_hdr"),
            debug_frame: OnceLock::new(),
            stubs,
            is_python: OnceLock::new(),
            binary: binary.clone(),
        })
    }

    fn linked(&self, offset: u64) -> Option<u64> {
        self.binary.file.linked(offset, Addressing::FileOffset)
    }

    fn load_debug_frame(&self) -> Entries {
        let section_of =
            |bytes: &Bytes| bytes.section(&object::File::parse(&**bytes).ok()?, ".debug_frame");
        let separate = || match self.binary.debug_file(&self.options)? {
            DebugFile::Dwarf(_, bytes) => section_of(bytes),
            _ => None,
        };
        let bytes = section_of(&self.binary.file.bytes).or_else(separate);
        Entries {
            bytes: bytes.unwrap_or_default(),
            ..Entries::default()
        }
    }

    /// Visits the rows of the function at `address`, as linked.
    fn each_row(&self, address: u64, visit: &mut Visit<'_>) {
        let vendor = if self.cpu == Cpu::Aarch64 {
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

    /// Where in `.eh_frame` the linker's index says that the entry nearest to `address` is.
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

impl Entries {
    /// Where the entry nearest to `address` is.
    fn offset<'a, S: UnwindSection<Slice<'a>>>(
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
                    index.push(Indexed {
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
    fn visit<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        offset: usize,
        address: u64,
        visit: &mut Visit<'_>,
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
                let row = Row {
                    rules,
                    return_address: entry.cie().return_address_register(),
                    is_signal: entry.is_signal_trampoline(),
                    into_function: address - entry.initial_address(),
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
