//! The code through which a patched function reaches its hook, and the patches themselves.
//!
//! A jump of five bytes goes no further than 2 GiB. So each patched binary gets an area of stubs
//! near it. That has one slot for each function, or one empty slot, and then any unwind index:
//!
//! | Offset | What |
//! |---|---|
//! | 0 | A [`HookedFunction`] |
//! | 48 | [`MAGIC`], and the address of the ring. By these, a later recorder knows the patch |
//! | 64 | The stub, to which the function jumps |
//! | 80 | The [trampoline](super::detour) |
//!
//! An area is never changed or unmapped, since a thread may be in it or hold an address in it.

use std::mem::offset_of;
use std::ops::Range;

use super::detour::{self, JUMP_BYTES};
use super::image::{self, LibraryImage};
use super::object::{PAGE, PatchSite, SiteRole};
use super::refusal::Refusal;
use super::remote::RemoteThread;
use super::stopped::StoppedProcess;
use super::survey::LoadedObject;
use crate::record::heap::protocol::functions::HookedFunction;
use crate::record::heap::protocol::{HeapRing, TOKEN_BYTES};

const MAGIC: u64 = u64::from_le_bytes(*b"tracehk1");
const MAGIC_OFFSET: u64 = 48;
const STUB_OFFSET: u64 = 64;
const TRAMPOLINE_OFFSET: u64 = 80;
const SLOT_BYTES: u64 = 128;
/// How far from the start of its binary an area may be. The rest of a jump's reach is for the
/// binary.
const MAX_DISTANCE: u64 = 1 << 30;
/// How much of a mapping is searched for an area. A JIT compiler's can be very large.
const MAX_PAGES: usize = 256;

const _: () = assert!(size_of::<HookedFunction>() <= MAGIC_OFFSET as usize);

/// What the start of a function holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SiteState {
    Original,
    /// A patch of a recorder that has finished or died.
    Abandoned,
    /// A patch of the running recorder whose ring has this token.
    InUse([u8; TOKEN_BYTES]),
    /// Bytes that are neither the file's nor a patch of ours.
    Foreign,
}

pub fn state_of(process: &StoppedProcess, object: &LoadedObject, site: &PatchSite) -> SiteState {
    let address = object.at(site.detour.address);
    let bytes = process.read::<[u8; JUMP_BYTES]>(address);
    if bytes == Some(site.detour.original) {
        return SiteState::Original;
    }
    let stub = bytes.and_then(|bytes| detour::jump_target(address, bytes));
    let label = stub.and_then(|stub| process.read(stub.wrapping_sub(STUB_OFFSET - MAGIC_OFFSET)));
    let Some([MAGIC, ring]): Option<[u64; 2]> = label else {
        return SiteState::Foreign;
    };
    let field = |offset: usize| ring.wrapping_add(offset as u64);
    let is_open = process
        .read(field(offset_of!(HeapRing, recorder)))
        .is_some_and(HeapRing::is_held);
    match process
        .read(field(offset_of!(HeapRing, token)))
        .filter(|_| is_open)
    {
        Some(token) => SiteState::InUse(token),
        None => SiteState::Abandoned,
    }
}

/// Takes a patch away. No thread can be in the middle of a jump, so any moment is safe.
pub fn restore(
    process: &StoppedProcess,
    object: &LoadedObject,
    site: &PatchSite,
) -> Result<(), Refusal> {
    process.write(object.at(site.detour.address), &site.detour.original)
}

fn slot_count(object: &LoadedObject) -> usize {
    object.plan.sites.len().max(1)
}

/// The stubs of one binary in one process.
pub struct StubArea {
    pub object: LoadedObject,
    pub range: Range<u64>,
}

impl StubArea {
    /// Finds the area that an earlier recorder made for the same `library` and `ring`, or else maps
    /// one. `taken` are the areas that were mapped since the process was surveyed.
    pub fn place(
        process: &StoppedProcess,
        remote: &mut RemoteThread<'_>,
        object: &LoadedObject,
        (library, ring): (LibraryImage, u64),
        taken: &[Range<u64>],
    ) -> Result<Self, Refusal> {
        let start = object.image().start;
        let bytes = object.plan.unwind_index.bytes() + SLOT_BYTES * slot_count(object) as u64;
        let bytes = bytes.next_multiple_of(PAGE);
        let at = |address: u64| Self {
            object: object.clone(),
            range: address..address + bytes,
        };
        // The kernel joins neighbouring areas into one mapping.
        let is_near = |address: u64| address.abs_diff(start) < MAX_DISTANCE;
        let anonymous = process.survey.mappings.iter();
        let anonymous = anonymous.filter(|one| one.is_code && one.path.is_empty());
        let mut earlier = anonymous
            .filter(|mapping| is_near(mapping.range.start))
            .flat_map(|mapping| mapping.range.clone().step_by(PAGE as usize).take(MAX_PAGES))
            .filter(|page| process.read(page + MAGIC_OFFSET) == Some(MAGIC))
            .map(at);
        let is_same = |area: &Self| {
            let content = area.content(library, ring);
            content.is_some_and(|content| process.holds(area.range.start, &content))
        };
        if let Some(area) = earlier.find(is_same) {
            return Ok(area);
        }
        let below = process
            .survey
            .room_below(start, bytes, taken)
            .filter(|&room| is_near(room));
        let room = below.or_else(|| process.survey.room_above(object.image().end, bytes, taken));
        let area = at(room.ok_or(Refusal::NoRoom)?);
        let content = area.content(library, ring).ok_or(Refusal::NoRoom)?;
        image::map_code(remote, area.range.clone())?;
        process.write(area.range.start, &content)?;
        Ok(area)
    }

    fn slot(&self, index: usize) -> u64 {
        self.range.start + SLOT_BYTES * index as u64
    }

    /// The address at which the function of site `index` can be called without its hook.
    pub fn trampoline(&self, index: usize) -> u64 {
        self.slot(index) + TRAMPOLINE_OFFSET
    }

    /// The address of the binary's `.eh_frame_hdr`, if this area has it.
    pub fn unwind_index(&self) -> Option<u64> {
        let plan = &self.object.plan;
        plan.unwind_index
            .is_made()
            .then(|| self.slot(slot_count(&self.object)))
    }

    /// `None` if the area is too far from the binary.
    fn content(&self, library: LibraryImage, ring: u64) -> Option<Vec<u8>> {
        let (object, sites) = (&self.object, &self.object.plan.sites);
        let unhooked = |linked: u64| {
            let site = sites.iter().position(|site| site.detour.address == linked);
            site.map_or(object.at(linked), |index| self.trampoline(index))
        };
        let mut content = Vec::new();
        for (index, site) in sites.iter().enumerate() {
            let mut slot = [0; SLOT_BYTES as usize];
            let mut put = |offset: usize, bytes: &[u8]| {
                slot.get_mut(offset..offset + bytes.len())?
                    .copy_from_slice(bytes);
                Some(())
            };
            let mut put_word = |offset, word: u64| put(offset, &word.to_le_bytes());
            put_word(MAGIC_OFFSET as usize, MAGIC)?;
            put_word(MAGIC_OFFSET as usize + 8, ring)?;
            // Both forms of the stub refer to the start of the slot.
            let to_slot = |end: u64| detour::displacement(STUB_OFFSET + end, 0);
            let stub = match site.role {
                SiteRole::Allocator {
                    signature,
                    called,
                    usable_size,
                } => {
                    put_word(
                        offset_of!(HookedFunction, hook),
                        library.hook(signature.action),
                    )?;
                    put_word(offset_of!(HookedFunction, original), self.trampoline(index))?;
                    put_word(
                        offset_of!(HookedFunction, called),
                        called.map_or(0, unhooked),
                    )?;
                    let usable_size = usable_size.map_or(0, unhooked);
                    put_word(offset_of!(HookedFunction, usable_size), usable_size)?;
                    put(offset_of!(HookedFunction, signature), &signature.bytes())?;
                    // lea r9, [slot]; jmp [r9]
                    [&[0x4c, 0x8d, 0x0d][..], &to_slot(7)?, &[0x41, 0xff, 0x21]].concat()
                }
                SiteRole::Process(function) => {
                    put_word(0, library.export(function))?;
                    // jmp [slot]
                    [&[0xff, 0x25][..], &to_slot(6)?].concat()
                }
            };
            put(STUB_OFFSET as usize, &stub)?;
            let trampoline = site
                .detour
                .trampoline(object.bias, self.trampoline(index))?;
            put(TRAMPOLINE_OFFSET as usize, &trampoline)?;
            content.extend(slot);
        }
        content.resize(SLOT_BYTES as usize * slot_count(object), 0);
        content[MAGIC_OFFSET as usize..][..8].copy_from_slice(&MAGIC.to_le_bytes());
        content.extend(
            object
                .plan
                .unwind_index
                .encode(object.bias, self.slot(slot_count(object)))?,
        );
        Some(content)
    }

    /// Makes each function jump to its stub. A hook does no harm without the others, so it does not
    /// matter if we are killed in between.
    pub fn patch(&self, process: &StoppedProcess) -> Result<(), Refusal> {
        for (index, site) in self.object.plan.sites.iter().enumerate() {
            let address = self.object.at(site.detour.address);
            let jump = detour::jump(address, self.slot(index) + STUB_OFFSET);
            process.write(address, &jump.ok_or(Refusal::NoRoom)?)?;
        }
        Ok(())
    }
}
