//! Walks copied stacks with each binary's call-frame information.

use std::cell::RefCell;
use std::path::Path;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as Framehop};
use object::{Architecture, Object, ObjectSection};

use super::Locator;
use super::binary::Binary;
use super::mapped::Bytes;
use super::search::DebugFile;
use crate::input::{Cpu, Unwind, UserState};
use crate::model::{AddressSpace, Addressing, Catalog, ModuleId, limits};

/// One module's unwinding data, at its linked addresses, so that every process shares it and its cached rules.
#[derive(Default)]
struct Tables {
    /// `None` for generated code, which is walked by frame pointer.
    binary: Option<Arc<Binary>>,
    x86_64: UnwinderX86_64<Bytes>,
    aarch64: UnwinderAarch64<Bytes>,
}

type Slot = Arc<OnceLock<Option<Tables>>>;

/// Unwinds the stacks of one input.
pub struct Unwinder<'a> {
    locator: &'a Locator,
    recording: Option<&'a Path>,
    by_module: RwLock<Vec<Slot>>,
}

thread_local! {
    static X86_64_CACHE: RefCell<CacheX86_64> = RefCell::default();
    static AARCH64_CACHE: RefCell<CacheAarch64> = RefCell::default();
}

impl<'a> Unwinder<'a> {
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self { locator, recording, by_module: RwLock::default() }
    }

    fn slot(&self, module: ModuleId) -> Slot {
        if let Some(slot) = self.by_module.read().unwrap_or_else(PoisonError::into_inner).get(module.index()) {
            return slot.clone();
        }
        let mut slots = self.by_module.write().unwrap_or_else(PoisonError::into_inner);
        let count = slots.len().max(module.index() + 1);
        slots.resize_with(count, Slot::default);
        slots[module.index()].clone()
    }

    fn load(&self, catalog: &Catalog, module: ModuleId) -> Option<Tables> {
        let mut tables = Tables::default();
        if let Addressing::Jit(_) = catalog[module].addressing {
            return Some(tables);
        }
        let binary = self.locator.find(&catalog[module], &catalog.host, self.recording).ok()?;
        let object = binary.file.object()?;
        let range = |name| {
            object
                .section_by_name(name)
                .map(|section| section.address()..section.address().saturating_add(section.size()))
        };
        let section = |name| binary.file.bytes.section(&object, name);
        let separate = || match binary.debug_file(&self.locator.options)? {
            DebugFile::Dwarf(_, bytes) => bytes.section(&object::File::parse(&**bytes).ok()?, ".debug_frame"),
            DebugFile::Pdb(_) => None,
        };
        // Code built without unwind tables leaves `.eh_frame` to the start-up files alone, and its own to `.debug_frame`.
        let (eh_frame, debug_frame) = match (section(".eh_frame"), section(".debug_frame")) {
            (Some(eh_frame), Some(debug_frame)) if debug_frame.len() > eh_frame.len() => (None, Some(debug_frame)),
            (None, debug_frame) => (None, debug_frame.or_else(separate)),
            (eh_frame, _) => (eh_frame, None),
        };
        let sections = ExplicitModuleSectionInfo {
            base_svma: binary.file.image.start,
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: section(".eh_frame_hdr"),
            eh_frame,
            debug_frame,
            ..ExplicitModuleSectionInfo::default()
        };
        let module = framehop::Module::new(String::new(), binary.file.image.clone(), binary.file.image.start, sections);
        match binary.file.arch {
            Architecture::X86_64 => tables.x86_64.add_module(module),
            Architecture::Aarch64 => tables.aarch64.add_module(module),
            _ => return None,
        }
        Some(Tables { binary: Some(binary.clone()), ..tables })
    }

    fn walk<U: Framehop>(
        &self,
        (catalog, space, state): (&Catalog, &AddressSpace, &UserState<'_>),
        pick: impl Fn(&Tables) -> &U,
        (mut registers, cache): (U::UnwindRegs, &mut U::Cache),
        chain: &mut Vec<u64>,
    ) -> bool {
        let ran_out = std::cell::Cell::new(false);
        let mut read_stack = |address: u64| {
            let offset = usize::try_from(address.checked_sub(state.sp).ok_or(())?).map_err(drop)?;
            let word = state.stack.get(offset..).and_then(<[u8]>::first_chunk);
            ran_out.set(word.is_none());
            word.map(|&word| u64::from_le_bytes(word)).ok_or(())
        };
        let mut address = state.pc;
        let mut current = None::<(crate::model::Mapping, Slot)>;
        // Every frame but the first takes room on the stack, so a longer chain is a loop.
        for depth in 0..(state.stack.len() / 8 + 2).min(limits::STACK_DEPTH / 2) {
            if current.as_ref().is_none_or(|(mapping, _)| !(mapping.start..mapping.end).contains(&address)) {
                current = space.find(address).map(|&mapping| (mapping, self.slot(mapping.module)));
            }
            if current.is_some() || depth == 0 {
                chain.push(address);
            }
            let Some((mapping, slot)) = &current else { break };
            let Some(tables) = slot.get_or_init(|| self.load(catalog, mapping.module)) else { break };
            let linked = tables
                .binary
                .as_ref()
                .map_or(Some(address), |b| b.file.linked(mapping.relative(address), Addressing::FileOffset));
            let frame = linked.and_then(|at| {
                if depth == 0 {
                    Some(FrameAddress::from_instruction_pointer(at))
                } else {
                    FrameAddress::from_return_address(at)
                }
            });
            match frame.map(|frame| pick(tables).unwind_frame(frame, &mut registers, cache, &mut read_stack)) {
                Some(Ok(Some(caller))) => address = caller,
                Some(Err(_)) => return ran_out.get(),
                _ => break,
            }
        }
        false
    }
}

impl Unwind for Unwinder<'_> {
    fn unwind(&self, catalog: &Catalog, space: &AddressSpace, state: &UserState<'_>, chain: &mut Vec<u64>) -> bool {
        let sample = (catalog, space, state);
        let &UserState { pc, sp, fp, lr, .. } = state;
        match state.cpu {
            Cpu::X86_64 => X86_64_CACHE.with_borrow_mut(|cache| {
                self.walk(sample, |tables| &tables.x86_64, (UnwindRegsX86_64::new(pc, sp, fp), cache), chain)
            }),
            Cpu::Aarch64 => AARCH64_CACHE.with_borrow_mut(|cache| {
                // Signed return addresses carry their signature above the 48 bits of a user address.
                let registers = UnwindRegsAarch64::new_with_ptr_auth_mask(PtrAuthMask(u64::MAX >> 16), lr, sp, fp);
                self.walk(sample, |tables| &tables.aarch64, (registers, cache), chain)
            }),
        }
    }
}
