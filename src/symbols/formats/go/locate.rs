//! Finds the line table in a binary, and the two addresses that its offsets count from.
//!
//! The table has a section of its own in most binaries, but not in PE files, nor where an external
//! linker has merged it into `.data.rel.ro`. The two addresses are in the runtime's `moduledata`, a
//! variable that has no symbol in a stripped binary. It is recognised by its first two fields,
//! which point at the table's header and at its names.

use object::{Object, ObjectSection, RelocationTarget};

use super::image::GoImage;
use super::{GoTable, Layout, MAGIC_NUMBERS};
use crate::model::Map;
use crate::symbols::formats::object_file::ObjectFile;

const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", "__gopclntab"];

/// The index among the words of `moduledata` of `text`, the start of Go's code.
pub(super) const TEXT_FIELD: u64 = 22;
/// The indexes at which to look for `gofunc`, the start of the functions' data. It is word 38 in Go
/// 1.18 and word 40 in Go 1.20. Fields may be added before it with no change to the table's magic
/// number, so each candidate is tried on some inline trees.
const DATA_FIELDS: std::ops::Range<u64> = 38..50;

/// The value that the dynamic linker gives each pointer, as linked, by the pointer's address.
pub(super) type Relocations = Map<u64, u64>;

impl GoTable {
    /// The table of `file`. `None` if it has no Go code, which only its section headers are read to
    /// tell.
    pub fn of(file: &ObjectFile) -> Option<Self> {
        let object = file.object()?;
        let section = |name: &&str| object.section_by_name(name);
        let own_section = TABLE_SECTIONS.iter().find_map(section);
        // Go's linker gives even a stripped PE file a `.symtab` section, which no other does.
        let marks: &[&str] = match object.format() {
            object::BinaryFormat::Pe => &[".symtab"],
            _ => &[".go.buildinfo", ".note.go.buildid", "__go_buildinfo"],
        };
        if own_section.is_none() && marks.iter().find_map(section).is_none() {
            return None;
        }
        let relocations = || {
            let all = object.dynamic_relocations().into_iter().flatten();
            all.filter(|(_, one)| one.target() == RelocationTarget::Absolute)
                .map(|(address, one)| (address, one.addend() as u64))
                .collect()
        };
        let image = GoImage::new(&file.bytes, &object);
        Self::find(&image, own_section.map(|one| one.address()), relocations)
    }

    /// Finds the table at `address`, or anywhere in `image` if that is not known.
    pub(super) fn find(
        image: &GoImage,
        address: Option<u64>,
        relocations: impl Fn() -> Relocations,
    ) -> Option<Self> {
        /// A program may embed other Go programs, whose tables no `moduledata` points at.
        const MAX_TABLES: usize = 16;
        let parse = |address| Some((address, Self::parse(image, address)?));
        if let Some(address) = address {
            let (_, mut table) = parse(address)?;
            // Until Go 1.26 the header has the start of the code, which is enough for all but
            // inlined frames.
            let is_usable = table.find_bases(address, &relocations) || table.start_of(0)? != 0;
            return is_usable.then_some(table);
        }
        let mut tables = possible_headers(image).filter_map(parse).take(MAX_TABLES);
        tables.find_map(|(address, mut table)| {
            table.find_bases(address, &relocations).then_some(table)
        })
    }

    /// Takes the bases from the `moduledata` that points at `header`. Returns whether there is one.
    fn find_bases(&mut self, header: u64, relocations: impl Fn() -> Relocations) -> bool {
        let image = self.image.clone();
        let size = image.words.size as u64;
        let header_bytes = image.bytes_from(header).map_or(0, |bytes| bytes.len());
        let names = header.wrapping_add((header_bytes - self.names.len()) as u64);
        let mut relocated = Relocations::default();
        let mut module = pointers_to(&image, header)
            .find(|&address| image.word_at(address.wrapping_add(size)) == Some(names));
        if module.is_none() {
            // lld leaves zeros in a position-independent file's pointers.
            relocated = relocations();
            let is_module = |address: &u64| {
                relocated[address] == header
                    && relocated.get(&address.wrapping_add(size)) == Some(&names)
            };
            module = relocated.keys().copied().filter(is_module).min();
        }
        let Some(module) = module else { return false };
        if self.layout == Layout::Go116 {
            return self.start_of(0) != Some(0);
        }
        let field = |index: u64| {
            let address = module.wrapping_add(index * size);
            let pointer = relocated.get(&address).copied();
            pointer.or_else(|| image.word_at(address))
        };
        let Some(text) = field(TEXT_FIELD) else {
            return false;
        };
        self.text_base = text;
        self.data_base = DATA_FIELDS
            .filter_map(field)
            .find(|&base| self.has_inline_trees_at(base));
        true
    }

    /// Whether most of the first few inline trees make sense if their offsets count from `base`.
    /// Not all need to: a call of the very first function has the name 0, as blank memory does.
    fn has_inline_trees_at(&self, base: u64) -> bool {
        const TREES_TO_CHECK: usize = 16;
        let functions = (0..self.function_count).filter_map(|index| self.function(index));
        let (good, bad): (Vec<_>, Vec<_>) = functions
            .filter(|function| function.inline_tree_offset().is_some())
            .take(TREES_TO_CHECK)
            .partition(|function| function.has_inline_tree_at(base));
        good.len() > 2 * bad.len()
    }
}

/// The addresses of everything that looks like the magic number of a table.
fn possible_headers(image: &GoImage) -> impl Iterator<Item = u64> {
    MAGIC_NUMBERS.into_iter().flat_map(move |(magic, _)| {
        let [a, b, c, d] = match image.words.is_little_endian {
            true => magic.to_le_bytes(),
            false => magic.to_be_bytes(),
        };
        image.sections.iter().flat_map(move |section| {
            memchr::memmem::find_iter(&section.bytes, &[a, b, c, d, 0, 0])
                .into_owned()
                .map(|at| section.address.wrapping_add(at as u64))
        })
    })
}

/// The addresses of the variables that hold `target`.
fn pointers_to(image: &GoImage, target: u64) -> impl Iterator<Item = u64> {
    let words = image.words;
    let writable = image.sections.iter().filter(|section| section.is_writable);
    // Variables come last in a file, after the large read-only data that only the loader writes.
    writable.rev().flat_map(move |section| {
        (0..section.bytes.len())
            .step_by(words.size)
            .filter(move |&at| words.word(&section.bytes, at) == Some(target))
            .map(|at| section.address.wrapping_add(at as u64))
    })
}
