//! Redirects to our hooks the calls that would bypass our exports.
//!
//! Those are the calls of a plug-in that is loaded with `RTLD_DEEPBIND`, all calls where an
//! allocator comes before us in `LD_PRELOAD`, and calls to an allocator's own `operator new`. Two
//! changes, made once, catch them all:
//!
//! 1. Each allocator's dynamic symbols are given the addresses of its hooks. Whatever the loader
//!    looks up from then on, for a lazy binding, a plug-in or `dlsym`, is the hook. So nothing need
//!    be done after a `dlopen`, whose wrapper would change where it searches.
//! 2. Each reference that the loader has bound already is changed likewise.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::PAGE;
use crate::allocator::{self, MAX_ALLOCATORS};
use crate::exports::ExportedFunction;
use crate::objects::{self, ElfSegment, LinkMap};
use crate::system::{self, PROT_EXEC, PROT_READ, PROT_WRITE};

/// Redirects every allocator's functions. Returns whether every call now reaches a hook.
pub fn all_allocators() -> bool {
    let mut is_complete = allocator::libraries().count() <= MAX_ALLOCATORS;
    for (index, library) in allocator::libraries().enumerate() {
        is_complete &= symbols_of(index, library).is_some();
        let is_later = objects::later_objects().any(|object| object.is(library));
        let mut redirections = allocator::redirections(index);
        if !is_later || redirections.any(|redirection| !redirection.is_exported) {
            for object in objects::all().filter(|object| !object.is_this_library()) {
                is_complete &= references_in(object, index, library.range()).is_some();
            }
        }
    }
    is_complete
}

/// Points the dynamic symbols of `library` at the hooks. `None` if one could not be written.
fn symbols_of(allocator: usize, library: &'static LinkMap) -> Option<()> {
    let mut editor = TableEditor::new(library);
    for redirection in allocator::redirections(allocator) {
        let symbol = library.symbol(redirection.name)?;
        // The loader would call the hook of an IFUNC to learn an address. tcmalloc's sized `delete`
        // can be one.
        editor.store(&symbol.info, symbol.info_as_function())?;
        editor.store(&symbol.value, redirection.hook.wrapping_sub(library.bias))?;
    }
    // A plug-in that finds the C library first may also unmap what its host has mapped.
    for export in [
        ExportedFunction::mmap,
        ExportedFunction::mmap64,
        ExportedFunction::munmap,
        ExportedFunction::mremap,
    ] {
        if library.address_of(export.name()) == Some(export.next()) {
            editor.store(
                &library.symbol(export.name())?.value,
                export.address().wrapping_sub(library.bias),
            )?;
        }
    }
    Some(())
}

/// Points the references that `object` has already bound to an allocator at its hooks. `code` is
/// the allocator's address range. `None` if one could not be written.
fn references_in(object: &'static LinkMap, allocator: usize, code: Range<usize>) -> Option<()> {
    /// `R_X86_64_64`, `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
    const OF_AN_ADDRESS: [u32; 3] = [1, 6, 7];
    let mut editor = TableEditor::new(object);
    for relocation in object
        .relocations()
        .filter(|relocation| OF_AN_ADDRESS.contains(&relocation.kind))
    {
        let address = object.bias.wrapping_add(relocation.offset);
        if !address.is_multiple_of(align_of::<usize>()) {
            continue;
        }
        // SAFETY: the loader has written a word there, and it is aligned.
        let reference = unsafe { &*(address as *const AtomicUsize) };
        let target = reference.load(Ordering::Relaxed);
        if !code.contains(&target) {
            continue;
        }
        // SAFETY: the index is from the object's own relocation.
        let (_, name) = unsafe { object.symbol_at(relocation.symbol) }?;
        let mut redirections = allocator::redirections(allocator);
        if let Some(redirection) =
            redirections.find(|one| one.real == target && one.name.as_bytes() == name)
        {
            editor.store(reference, redirection.hook)?;
        }
    }
    Some(())
}

/// Writes to an object's tables, which are mostly read-only. It gives them their protection back
/// when it is dropped.
struct TableEditor {
    object: &'static LinkMap,
    /// The pages that it has made writable, and the protection that they had.
    unlocked: Option<(Range<usize>, usize)>,
}

impl TableEditor {
    fn new(object: &'static LinkMap) -> Self {
        Self {
            object,
            unlocked: None,
        }
    }

    /// `None` if the system does not let the word be written.
    fn store(&mut self, word: &AtomicUsize, value: usize) -> Option<()> {
        let address = word.as_ptr() as usize;
        if !self
            .unlocked
            .as_ref()
            .is_some_and(|(pages, _)| pages.contains(&address))
        {
            let (pages, protection) = self.protection_at(address)?;
            if protection & PROT_WRITE == 0 {
                self.lock();
                // SAFETY: this only adds a right.
                unsafe {
                    system::call(
                        system::MPROTECT,
                        [pages.start, pages.len(), protection | PROT_WRITE],
                    )
                }
                .ok()?;
                self.unlocked = Some((pages, protection));
            }
        }
        word.store(value, Ordering::Relaxed);
        Some(())
    }

    /// The whole mapping around `address`, so that changing it does not split it, and what the
    /// loader left it as.
    fn protection_at(&self, address: usize) -> Option<(Range<usize>, usize)> {
        let bias = self.object.bias;
        let of_kind = |kind| {
            self.object
                .segments()
                .iter()
                .filter(move |segment| segment.kind == kind)
        };
        let round_down = |address: usize| address - address % PAGE;
        let mut locked = of_kind(ElfSegment::RELRO)
            .map(|one| round_down(one.range(bias).start)..round_down(one.range(bias).end));
        if let Some(pages) = locked.find(|pages| pages.contains(&address)) {
            return Some((pages, PROT_READ));
        }
        let segment =
            of_kind(ElfSegment::LOAD).find(|segment| segment.range(bias).contains(&address))?;
        let right = |flag, right| if segment.flags & flag == 0 { 0 } else { right };
        let pages =
            round_down(segment.range(bias).start)..segment.range(bias).end.next_multiple_of(PAGE);
        Some((
            pages,
            PROT_READ
                | right(ElfSegment::WRITABLE, PROT_WRITE)
                | right(ElfSegment::EXECUTABLE, PROT_EXEC),
        ))
    }

    /// Gives the pages that were made writable their protection back.
    fn lock(&mut self) {
        if let Some((pages, protection)) = self.unlocked.take() {
            // SAFETY: the pages get the protection that they had.
            unsafe { system::call(system::MPROTECT, [pages.start, pages.len(), protection]) }.ok();
        }
    }
}

impl Drop for TableEditor {
    fn drop(&mut self) {
        self.lock();
    }
}
