//! A module's binary, opened for a report that shows its source lines or instructions.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::locate::binary::Binary;
use super::locate::search::DebugFile;
use super::{LineAndColumn, Locator, ResolvedFrame, SymbolOptions, guest};
use crate::diagnostics::WhyUnnamed;
use crate::model::{Addressing, Catalog, Module};

/// A binary with its debug data. All the addresses that its methods take and return are as linked.
#[derive(Clone)]
pub struct BinaryImage {
    binary: Arc<Binary>,
    options: SymbolOptions,
}

impl Locator {
    /// Opens the binary that `address` in `module` was symbolized from. `recording` is the path of
    /// the input.
    pub fn image(
        &self,
        module: &Module,
        address: u64,
        catalog: &Catalog,
        recording: Option<&Path>,
    ) -> Result<BinaryImage, WhyUnnamed> {
        let locator = self.for_host(&catalog.host);
        let binary = if module.addressing == Addressing::Guest {
            guest::image(locator, catalog, module, address)?
        } else {
            locator.find(module, &catalog.host, recording)?
        };
        Ok(BinaryImage {
            binary,
            options: SymbolOptions {
                reads_debug_data: true,
                ..locator.options.clone()
            },
        })
    }
}

#[cfg_attr(
    not(feature = "asm"),
    allow(dead_code, reason = "only instructions need its symbols")
)]
impl BinaryImage {
    pub fn path(&self) -> &Path {
        &self.binary.file.path
    }

    pub fn object(&self) -> Option<object::File<'_>> {
        self.binary.file.object()
    }

    /// The linker name and the address range of the symbol that contains `address`.
    pub fn symbol(&self, address: u64) -> Option<(&str, Range<u64>)> {
        match self.binary.go_function(address) {
            Some(function) => Some((function.name(), function.code())),
            None => self.binary.table(&self.options).find_range(address),
        }
    }

    /// The address range of the unwind table entry that contains `address`.
    pub fn unwind_entry(&self, address: u64) -> Option<Range<u64>> {
        self.binary.function_range(address)
    }

    /// The functions and lines at each address, innermost first.
    pub fn frames_at(&self, addresses: &[u64]) -> Vec<Vec<ResolvedFrame>> {
        self.binary.lookup(addresses, &self.options)
    }

    /// The lines and columns of `file` that the code at `addresses` was compiled from. Only DWARF
    /// has these.
    pub fn positions(&self, addresses: Range<u64>, file: &str) -> Vec<LineAndColumn> {
        self.binary
            .dwarf_index(&self.options)
            .map(|index| index.positions(addresses, file))
            .unwrap_or_default()
    }

    /// A section of the file that holds its DWARF, decompressed.
    pub fn debug_section(&self, name: &str) -> Option<impl std::ops::Deref<Target = [u8]> + use<>> {
        let DebugFile::Dwarf(_, bytes) = self.binary.debug_file(&self.options)? else {
            return None;
        };
        bytes.section(&object::File::parse(&**bytes).ok()?, name)
    }
}
