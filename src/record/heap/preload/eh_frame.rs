//! Finds the unwind rule for an address in the `.eh_frame` of a loaded library, as far as x86-64
//! code needs.
//!
//! libgcc's unwinder would parse the tables anew for every frame, and gimli is not available to a
//! library that build.rs compiles alone.

use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::objects::{self, ElfSegment};
use crate::{PAGE, STATE, sandbox, system, thread};

// DWARF's numbers for the registers.
const FP: u64 = 6;
const SP: u64 = 7;
const RETURN_ADDRESS: u64 = 16;

/// How to find a frame's canonical frame address (CFA). The return address lies just below it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum CfaBase {
    /// The CFA is the stack pointer plus the rule's offset.
    StackPointer,
    /// The CFA is the frame pointer plus the rule's offset.
    FramePointer,
    /// The CFA is stored at the offset below the frame pointer, in a function that realigns the
    /// stack.
    Realigned,
    /// The frame is the trampoline that a signal handler returns to.
    Signal,
    /// The frame is the thread's first, and has no caller.
    Outermost,
    Unknown,
}

/// How to get from a frame to its caller's, at one address.
#[derive(Clone, Copy)]
pub struct CallerRule {
    pub base: CfaBase,
    pub offset: u64,
    /// How far below the CFA the caller's frame pointer is saved, or 0 if the register still holds
    /// it.
    pub saved_fp: u64,
}

/// Reads a library's tables, and nothing outside that library whatever lengths and offsets they
/// give.
#[derive(Clone, Copy)]
struct EhFrameReader {
    at: usize,
    /// The library's first address, and the one after its last.
    start: usize,
    end: usize,
}

impl EhFrameReader {
    /// # Safety
    ///
    /// `library` stays mapped while this and the readers that are made from it are in use.
    unsafe fn new(at: usize, library: Range<usize>) -> Self {
        Self {
            at,
            start: library.start,
            end: library.end,
        }
    }

    fn moved_to(self, at: usize) -> Self {
        Self { at, ..self }
    }

    fn bytes<const COUNT: usize>(&mut self) -> Option<[u8; COUNT]> {
        let after = self
            .at
            .checked_add(COUNT)
            .filter(|&after| self.at >= self.start && after <= self.end)?;
        // SAFETY: the bytes lie in the library.
        let bytes = unsafe { (self.at as *const [u8; COUNT]).read() };
        self.at = after;
        Some(bytes)
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes().map(|[byte]| byte)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Some(value)
    }

    fn signed(&mut self) -> Option<i64> {
        let start = self.at;
        let value = self.unsigned()? as i64;
        let spare_bits = 64usize.saturating_sub(7 * (self.at - start));
        Some(value << spare_bits >> spare_bits)
    }

    /// A number in one of the formats of `DW_EH_PE`, without what it is relative to.
    fn encoded(&mut self, encoding: u8) -> Option<u64> {
        match encoding & 0x0f {
            0x00 | 0x04 | 0x0c => self.bytes().map(u64::from_le_bytes),
            0x01 => self.unsigned(),
            0x03 => self.u32().map(u64::from),
            0x0b => self.u32().map(|number| i64::from(number as i32) as u64),
            _ => None,
        }
    }

    /// Passes over a block that starts with its length, and returns a reader of it.
    fn block(&mut self) -> Option<Self> {
        let length = self.unsigned()? as usize;
        let block = *self;
        self.at = self.at.checked_add(length)?;
        Some(block)
    }
}

/// The libraries that unwinding has seen, by the addresses of their tables. It is a direct-mapped
/// cache, so a library may be taken for new more than once.
static LIBRARIES: [AtomicUsize; 509] = [const { AtomicUsize::new(0) }; 509];

/// Notes the library whose `.eh_frame_hdr` is at `index`, and returns whether it is new.
fn mark_seen(index: usize) -> bool {
    LIBRARIES[index % LIBRARIES.len()].swap(index, Ordering::Relaxed) != index
}

pub fn forget_libraries() {
    LIBRARIES
        .iter()
        .for_each(|library| library.store(0, Ordering::Relaxed));
}

/// The unwind rule for `pc`, or `None` for an address outside every library.
pub fn rule_at(pc: u64) -> Option<CallerRule> {
    let index = index_of(pc as usize).filter(|index| index.at != 0)?;
    if mark_seen(index.at) {
        thread::current().found_new_library.set(true);
    }
    Some(rule_in(index, pc).unwrap_or(CallerRule {
        base: CfaBase::Unknown,
        offset: 0,
        saved_fp: 0,
    }))
}

/// Prepares for unwinding, by finding the loader's lookup function and the executable's extent.
pub fn use_loader() {
    // The recorder has seen the libraries that the program starts with, so no fork need wait for
    // it.
    for object in objects::all() {
        mark_seen(index_among(object.segments(), object.bias));
    }
    let find_object = objects::address_of("_dl_find_object").unwrap_or(0);
    STATE.find_object.store(find_object, Ordering::Relaxed);
    // For an executable with gaps between its segments, the loader would give only one of them.
    if let Some(executable) = objects::all().next() {
        let Range { start, end } = executable.range();
        let index = index_among(executable.segments(), executable.bias);
        for (word, value) in STATE.objects[0].iter().zip([start, end, index]) {
            word.store(value, Ordering::Relaxed);
        }
    }
}

/// The address of an object's `.eh_frame_hdr`, or 0.
fn index_among(segments: &[ElfSegment], bias: usize) -> usize {
    let mut indices = segments
        .iter()
        .filter(|one| one.kind == ElfSegment::EH_FRAME);
    indices.next().map_or(0, |index| index.range(bias).start)
}

/// The `.eh_frame_hdr` of the library that holds `pc`. Its address is 0 if the library has none.
fn index_of(pc: usize) -> Option<EhFrameReader> {
    type FindObject = unsafe extern "C" fn(usize, *mut [usize; 12]) -> c_int;
    // SAFETY: the address is 0, or that of a function of this type.
    let find_object = unsafe {
        core::mem::transmute::<usize, Option<FindObject>>(STATE.find_object.load(Ordering::Relaxed))
    };
    let listed = STATE.objects.iter();
    let listed = listed
        .map(|words| words.each_ref().map(|word| word.load(Ordering::Relaxed)))
        .take_while(|&[_, end, ..]| end != 0)
        .find(|&[start, end, ..]| (start..end).contains(&pc))
        .filter(|&[_, _, index, mark]| mark == 0 || is_still_loaded(index, mark));
    let (index, library) = if let Some([start, end, index, _]) = listed {
        // An index that the recorder has made lies apart from its object, and is as sound as that.
        let is_apart = !(start..end).contains(&index);
        (index, if is_apart { 0..usize::MAX } else { start..end })
    } else if let Some(find_object) = find_object {
        let mut found = [0; 12];
        // SAFETY: the call fills in a `dl_find_object`.
        if unsafe { find_object(pc, &raw mut found) } != 0 {
            return None;
        }
        let [_flags, start, end, _link_map, index, ..] = found;
        (index, start..end)
    } else {
        let (bias, segments) = objects::find_segments(&|bias, segments| {
            objects::extent(bias, segments).contains(&pc)
        })?;
        (index_among(segments, bias), objects::extent(bias, segments))
    };
    // SAFETY: a library is not unloaded while a thread has a call into it.
    Some(unsafe { EhFrameReader::new(index, library) })
}

/// Whether the `.eh_frame_hdr` at `index` is still the one with this `mark`.
fn is_still_loaded(index: usize, mark: usize) -> bool {
    let is_readable = |address: usize| system::is_readable((address - address % PAGE) as u64);
    sandbox::allows_futex()
        && is_readable(index + 4)
        && is_readable(index + 11)
        // SAFETY: the kernel has just said that the word can be read, and a library is not unloaded
        // while a thread has a call into it.
        && unsafe { ((index + 4) as *const usize).read_unaligned() } == mark
}

/// A Common Information Entry: the part of `.eh_frame` that several functions' entries share.
struct Cie {
    code_factor: u64,
    data_factor: i64,
    encoding: u8,
    is_signal: bool,
    instructions: EhFrameReader,
    end: usize,
}

impl Cie {
    fn read(mut reader: EhFrameReader) -> Option<Self> {
        let end = reader.u32()? as usize + reader.at;
        let _id_and_version: [u8; 5] = reader.bytes()?;
        let mut augmentation = reader;
        while reader.byte()? != 0 {}
        let code_factor = reader.unsigned()?;
        let data_factor = reader.signed()?;
        if reader.unsigned()? != RETURN_ADDRESS || augmentation.byte()? != b'z' {
            return None;
        }
        let mut data = reader.block()?;
        let mut cie = Self {
            code_factor,
            data_factor,
            encoding: 0,
            is_signal: false,
            instructions: reader,
            end,
        };
        loop {
            match augmentation.byte()? {
                0 => return Some(cie),
                b'R' => cie.encoding = data.byte()?,
                b'S' => cie.is_signal = true,
                b'L' => _ = data.byte()?,
                b'P' => {
                    let encoding = data.byte()?;
                    data.encoded(encoding)?;
                }
                _ => return None,
            }
        }
    }
}

/// The start of the last function that starts at or before `pc`, and its Frame Description Entry.
fn nearest_fde(index: EhFrameReader, pc: u64) -> Option<(u64, EhFrameReader)> {
    /// A version, and the encodings that every linker uses: of a pointer, a count, and a table of
    /// offsets.
    const USUAL_INDEX: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let mut table = index;
    if table.bytes()? != USUAL_INDEX {
        return None;
    }
    let _section = table.u32()?;
    let mut rows = 0..table.u32()? as usize;
    let address = |row: usize, column: usize| {
        let offset = table.moved_to(table.at + 8 * row + 4 * column).u32()?;
        Some(index.at.wrapping_add_signed(offset as i32 as isize))
    };
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        rows = if address(middle, 0)? as u64 <= pc {
            middle + 1..rows.end
        } else {
            rows.start..middle
        };
    }
    let row = rows.start.checked_sub(1)?;
    Some((address(row, 0)? as u64, index.moved_to(address(row, 1)?)))
}

/// Evaluates the call frame information for `pc`, in the library whose `.eh_frame_hdr` is `index`.
fn rule_in(index: EhFrameReader, pc: u64) -> Option<CallerRule> {
    let (start, mut reader) = nearest_fde(index, pc)?;
    let end = reader.u32()? as usize + reader.at;
    let pointer_at = reader.at;
    let cie = Cie::read(index.moved_to(pointer_at.wrapping_sub(reader.u32()? as usize)))?;
    let _start = reader.encoded(cie.encoding)?;
    let distance = pc - start;
    if distance >= reader.encoded(cie.encoding)? {
        return None;
    }
    if cie.is_signal {
        return Some(CallerRule {
            base: CfaBase::Signal,
            offset: 0,
            saved_fp: 0,
        });
    }
    reader.block()?;
    let mut row = EhFrameRow::default();
    row.follow(cie.instructions, cie.end, &cie, u64::MAX)?;
    row.follow(reader, end, &cie, distance)?;
    row.rule()
}

/// One row of DWARF's call frame table, with only the columns that we need.
#[derive(Clone, Copy, Default)]
struct EhFrameRow {
    /// The CFA is at `offset` from this register. With `is_stored`, it is the value stored there.
    register: u64,
    offset: i64,
    is_stored: bool,
    fp: RegisterRule,
    return_address: RegisterRule,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum RegisterRule {
    #[default]
    Unchanged,
    Undefined,
    /// At this offset from the CFA.
    At(i64),
    /// Where the frame pointer points.
    AtFramePointer,
    Elsewhere,
}

impl EhFrameRow {
    fn save(&mut self, register: u64, saved: RegisterRule) {
        match register {
            FP => self.fp = saved,
            RETURN_ADDRESS => self.return_address = saved,
            _ => {}
        }
    }

    fn restore(&mut self, register: u64, first: &Self) {
        self.save(
            register,
            if register == FP {
                first.fp
            } else {
                first.return_address
            },
        );
    }

    /// Follows the `DW_CFA` instructions before `end` as far as `distance` bytes into the function.
    fn follow(
        &mut self,
        mut reader: EhFrameReader,
        end: usize,
        cie: &Cie,
        distance: u64,
    ) -> Option<()> {
        const FRAME_POINTER_PLUS: u8 = 0x76;
        const DEREFERENCE: u8 = 0x06;
        let first = *self;
        let mut remembered = [first; 4];
        let mut depth = 0;
        let mut steps = 0;
        while reader.at < end && steps * cie.code_factor <= distance {
            let code = reader.byte()?;
            let small = u64::from(code & 0x3f);
            match code {
                0x40..=0x7f => steps += small,
                0x80..=0xbf => self.save(
                    small,
                    RegisterRule::At(reader.unsigned()? as i64 * cie.data_factor),
                ),
                0xc0..=0xff => self.restore(small, &first),
                0x00 => {}
                0x02 => steps += u64::from(reader.byte()?),
                0x03 => steps += u64::from(u16::from_le_bytes(reader.bytes()?)),
                0x04 => steps += u64::from(reader.u32()?),
                0x05 => self.save(
                    reader.unsigned()?,
                    RegisterRule::At(reader.unsigned()? as i64 * cie.data_factor),
                ),
                0x11 => self.save(
                    reader.unsigned()?,
                    RegisterRule::At(reader.signed()? * cie.data_factor),
                ),
                0x06 => self.restore(reader.unsigned()?, &first),
                0x07 => self.save(reader.unsigned()?, RegisterRule::Undefined),
                0x08 => self.save(reader.unsigned()?, RegisterRule::Unchanged),
                0x09 | 0x14 | 0x15 => {
                    self.save(reader.unsigned()?, RegisterRule::Elsewhere);
                    reader.unsigned()?;
                }
                0x0a => {
                    *remembered.get_mut(depth)? = *self;
                    depth += 1;
                }
                0x0b => {
                    depth = depth.checked_sub(1)?;
                    *self = *remembered.get(depth)?;
                }
                0x0c | 0x0d | 0x12 => {
                    self.register = reader.unsigned()?;
                    self.is_stored = false;
                    match code {
                        0x0c => self.offset = reader.unsigned()? as i64,
                        0x12 => self.offset = reader.signed()? * cie.data_factor,
                        _ => {}
                    }
                }
                0x0e => self.offset = reader.unsigned()? as i64,
                0x13 => self.offset = reader.signed()? * cie.data_factor,
                0x0f => {
                    let mut expression = reader.block()?;
                    let is_from_fp = expression.byte()? == FRAME_POINTER_PLUS;
                    self.offset = expression.signed()?;
                    self.is_stored = is_from_fp
                        && expression.byte()? == DEREFERENCE
                        && expression.at == reader.at;
                    self.register = if self.is_stored { FP } else { u64::MAX };
                }
                0x10 | 0x16 => {
                    let register = reader.unsigned()?;
                    let is_at_fp =
                        reader.block()?.bytes()? == [FRAME_POINTER_PLUS, 0] && code == 0x10;
                    self.save(
                        register,
                        if is_at_fp {
                            RegisterRule::AtFramePointer
                        } else {
                            RegisterRule::Elsewhere
                        },
                    );
                }
                0x2e => _ = reader.unsigned()?,
                _ => return None,
            }
        }
        Some(())
    }

    /// Reduces the row to a [`CallerRule`], if it has one of the shapes that compilers emit.
    fn rule(&self) -> Option<CallerRule> {
        let rule = |base, offset: i64, saved_fp: i64| {
            Some(CallerRule {
                base,
                offset: offset.try_into().ok()?,
                saved_fp: saved_fp.try_into().ok()?,
            })
        };
        let base = match (self.return_address, self.register) {
            (RegisterRule::Undefined, _) => return rule(CfaBase::Outermost, 0, 0),
            (RegisterRule::At(-8), FP) if self.is_stored => {
                return rule(CfaBase::Realigned, -self.offset, 0)
                    .filter(|_| self.fp == RegisterRule::AtFramePointer);
            }
            (RegisterRule::At(-8), FP) => CfaBase::FramePointer,
            (RegisterRule::At(-8), SP) => CfaBase::StackPointer,
            _ => return None,
        };
        match self.fp {
            RegisterRule::Unchanged | RegisterRule::Undefined => rule(base, self.offset, 0),
            RegisterRule::At(offset) => rule(base, self.offset, -offset),
            RegisterRule::AtFramePointer | RegisterRule::Elsewhere => None,
        }
    }
}
