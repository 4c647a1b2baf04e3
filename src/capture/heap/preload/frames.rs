//! Finds the rule for an address in the `.eh_frame` of a loaded library, as far as x86-64 code needs.
//!
//! libgcc's unwinder would parse the tables anew for every frame, and gimli cannot be had in a library that build.rs makes.

use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::{next, thread};

const FP: u64 = 6;
const SP: u64 = 7;
const RETURN_ADDRESS: u64 = 16;

/// How to find the end of a frame, just below which is its return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    /// The offset above that register.
    StackPointer,
    FramePointer,
    /// It is stored at the offset below the frame pointer, in a function that realigns the stack.
    Realigned,
    /// This is the code that a signal's handler returns to.
    Signal,
    Outermost,
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub base: Base,
    pub offset: u64,
    /// How far below the frame's end the caller's frame pointer is, or 0 if the register still has it.
    pub saved_fp: u64,
}

/// Reads tables that the loader has mapped.
struct Reader(usize);

impl Reader {
    fn fixed<T>(&mut self) -> T {
        // SAFETY: the tables say how long each of their parts is, and are trusted as they are when an exception is thrown.
        let value = unsafe { (self.0 as *const T).read_unaligned() };
        self.0 += size_of::<T>();
        value
    }

    fn unsigned(&mut self) -> u64 {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte: u8 = self.fixed();
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        value
    }

    fn signed(&mut self) -> i64 {
        let start = self.0;
        let value = self.unsigned() as i64;
        let spare_bits = 64usize.saturating_sub(7 * (self.0 - start));
        value << spare_bits >> spare_bits
    }

    /// A number in one of the formats of `DW_EH_PE`, without what it is relative to.
    fn encoded(&mut self, encoding: u8) -> Option<u64> {
        Some(match encoding & 0x0f {
            0x00 | 0x04 | 0x0c => self.fixed(),
            0x01 => self.unsigned(),
            0x03 => self.fixed::<u32>().into(),
            0x0b => i64::from(self.fixed::<i32>()) as u64,
            _ => return None,
        })
    }

    /// Passes over a block that starts with its length, and returns a reader of it.
    fn block(&mut self) -> Self {
        let length = self.unsigned() as usize;
        self.0 += length;
        Self(self.0 - length)
    }
}

/// The libraries that walks have met, by the addresses of their tables.
static LIBRARIES: [AtomicUsize; 509] = [const { AtomicUsize::new(0) }; 509];

pub fn forget_libraries() {
    LIBRARIES.iter().for_each(|library| library.store(0, Ordering::Relaxed));
}

/// `None` for an address outside every library.
pub fn rule_at(pc: u64) -> Option<Rule> {
    let index = index_of(pc as usize).filter(|&index| index != 0)?;
    if LIBRARIES[index % LIBRARIES.len()].swap(index, Ordering::Relaxed) != index {
        thread::current().met_library.set(true);
    }
    Some(rule_in(index, pc).unwrap_or(Rule { base: Base::Unknown, offset: 0, saved_fp: 0 }))
}

/// The address of the `.eh_frame_hdr` of the library that holds `pc`, or 0 if it has none.
fn index_of(pc: usize) -> Option<usize> {
    #[repr(C)]
    struct Library {
        bias: usize,
        name: usize,
        segments: *const Segment,
        count: u16,
    }
    #[repr(C)]
    struct Segment {
        kind: u32,
        flags_and_offset: [u32; 3],
        address: usize,
        physical_address_and_file_size: [usize; 2],
        size: usize,
        alignment: usize,
    }
    #[repr(C)]
    struct Search {
        pc: usize,
        index: usize,
    }
    extern "C" fn look(library: &Library, _: usize, search: &mut Search) -> c_int {
        const LOAD: u32 = 1;
        const EH_FRAME: u32 = 0x6474_e550;
        // SAFETY: the loader gives that many.
        let segments = unsafe { core::slice::from_raw_parts(library.segments, library.count.into()) };
        let start = |segment: &Segment| library.bias.wrapping_add(segment.address);
        let is_here = segments.iter().any(|one| one.kind == LOAD && search.pc.wrapping_sub(start(one)) < one.size);
        search.index = segments.iter().find(|one| is_here && one.kind == EH_FRAME).map_or(0, start);
        is_here.into()
    }
    unsafe extern "C" {
        safe fn dl_iterate_phdr(
            look: extern "C" fn(&Library, usize, &mut Search) -> c_int,
            search: &mut Search,
        ) -> c_int;
    }

    // Unlike the older way, this takes no lock.
    if let Some(find_object) = next::get()?.find_object {
        let mut found = [0; 12];
        // SAFETY: the call fills in a `dl_find_object`, whose fifth word is the address.
        return (unsafe { find_object(pc, &raw mut found) } == 0).then_some(found[4]);
    }
    let mut search = Search { pc, index: 0 };
    dl_iterate_phdr(look, &mut search);
    Some(search.index)
}

/// What the entries of several functions share.
struct Common {
    code_factor: u64,
    data_factor: i64,
    encoding: u8,
    is_signal: bool,
    instructions: Reader,
    end: usize,
}

impl Common {
    fn read(mut reader: Reader) -> Option<Self> {
        let length: u32 = reader.fixed();
        let end = reader.0 + length as usize;
        let _id_and_version: [u8; 5] = reader.fixed();
        let mut letters = Reader(reader.0);
        while reader.fixed::<u8>() != 0 {}
        let code_factor = reader.unsigned();
        let data_factor = reader.signed();
        if reader.unsigned() != RETURN_ADDRESS || letters.fixed::<u8>() != b'z' {
            return None;
        }
        let mut data = reader.block();
        let mut common = Self { code_factor, data_factor, encoding: 0, is_signal: false, instructions: reader, end };
        loop {
            match letters.fixed::<u8>() {
                0 => return Some(common),
                b'R' => common.encoding = data.fixed(),
                b'S' => common.is_signal = true,
                b'L' => _ = data.fixed::<u8>(),
                b'P' => {
                    let encoding = data.fixed();
                    data.encoded(encoding)?;
                }
                _ => return None,
            }
        }
    }
}

fn rule_in(index: usize, pc: u64) -> Option<Rule> {
    /// A version, and the encodings that every linker uses: of a pointer, a count, and a table of offsets.
    const USUAL_INDEX: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let mut reader = Reader(index);
    if reader.fixed::<[u8; 4]>() != USUAL_INDEX {
        return None;
    }
    let [_, count]: [u32; 2] = reader.fixed();
    // SAFETY: the table follows, with the start of each function and the place of its entry.
    let table = unsafe { core::slice::from_raw_parts(reader.0 as *const [i32; 2], count as usize) };
    let absolute = |offset: i32| index.wrapping_add_signed(offset as isize);
    let &[start, entry] = table.get(table.partition_point(|row| absolute(row[0]) as u64 <= pc).checked_sub(1)?)?;

    let mut reader = Reader(absolute(entry));
    let length: u32 = reader.fixed();
    let end = reader.0 + length as usize;
    let back: u32 = reader.fixed();
    let common = Common::read(Reader(reader.0 - 4 - back as usize))?;
    let _start = reader.encoded(common.encoding)?;
    let distance = pc - absolute(start) as u64;
    if distance >= reader.encoded(common.encoding)? {
        return None;
    }
    if common.is_signal {
        return Some(Rule { base: Base::Signal, offset: 0, saved_fp: 0 });
    }
    reader.block();
    let mut row = Row::default();
    row.follow(Reader(common.instructions.0), common.end, &common, u64::MAX)?;
    row.follow(reader, end, &common, distance)?;
    row.rule()
}

#[derive(Clone, Copy, Default)]
struct Row {
    /// The frame ends at this offset from this register, or at the address that is stored there.
    register: u64,
    offset: i64,
    is_stored: bool,
    fp: Saved,
    return_address: Saved,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Saved {
    #[default]
    Unchanged,
    Undefined,
    /// At this offset from the frame's end.
    At(i64),
    /// Where the frame pointer points.
    AtFramePointer,
    Elsewhere,
}

impl Row {
    fn save(&mut self, register: u64, saved: Saved) {
        match register {
            FP => self.fp = saved,
            RETURN_ADDRESS => self.return_address = saved,
            _ => {}
        }
    }

    fn restore(&mut self, register: u64, first: &Self) {
        self.save(register, if register == FP { first.fp } else { first.return_address });
    }

    /// Follows the `DW_CFA` instructions before `end` as far as `distance` bytes into the function.
    fn follow(&mut self, mut reader: Reader, end: usize, common: &Common, distance: u64) -> Option<()> {
        const FRAME_POINTER_PLUS: u8 = 0x76;
        const DEREFERENCE: u8 = 0x06;
        let first = *self;
        let mut remembered = [first; 4];
        let mut depth = 0;
        let mut steps = 0;
        while reader.0 < end && steps * common.code_factor <= distance {
            let code: u8 = reader.fixed();
            let small = u64::from(code & 0x3f);
            match code {
                0x40..=0x7f => steps += small,
                0x80..=0xbf => self.save(small, Saved::At(reader.unsigned() as i64 * common.data_factor)),
                0xc0..=0xff => self.restore(small, &first),
                0x00 => {}
                0x02 => steps += u64::from(reader.fixed::<u8>()),
                0x03 => steps += u64::from(reader.fixed::<u16>()),
                0x04 => steps += u64::from(reader.fixed::<u32>()),
                0x05 => self.save(reader.unsigned(), Saved::At(reader.unsigned() as i64 * common.data_factor)),
                0x11 => self.save(reader.unsigned(), Saved::At(reader.signed() * common.data_factor)),
                0x06 => self.restore(reader.unsigned(), &first),
                0x07 => self.save(reader.unsigned(), Saved::Undefined),
                0x08 => self.save(reader.unsigned(), Saved::Unchanged),
                0x09 | 0x14 | 0x15 => {
                    self.save(reader.unsigned(), Saved::Elsewhere);
                    reader.unsigned();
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
                    self.register = reader.unsigned();
                    self.is_stored = false;
                    match code {
                        0x0c => self.offset = reader.unsigned() as i64,
                        0x12 => self.offset = reader.signed() * common.data_factor,
                        _ => {}
                    }
                }
                0x0e => self.offset = reader.unsigned() as i64,
                0x13 => self.offset = reader.signed() * common.data_factor,
                0x0f => {
                    let mut expression = reader.block();
                    let is_from_fp = expression.fixed::<u8>() == FRAME_POINTER_PLUS;
                    self.offset = expression.signed();
                    self.is_stored = is_from_fp && expression.fixed::<u8>() == DEREFERENCE && expression.0 == reader.0;
                    self.register = if self.is_stored { FP } else { u64::MAX };
                }
                0x10 | 0x16 => {
                    let register = reader.unsigned();
                    let is_at_fp = reader.block().fixed::<[u8; 2]>() == [FRAME_POINTER_PLUS, 0] && code == 0x10;
                    self.save(register, if is_at_fp { Saved::AtFramePointer } else { Saved::Elsewhere });
                }
                0x2e => _ = reader.unsigned(),
                _ => return None,
            }
        }
        Some(())
    }

    fn rule(&self) -> Option<Rule> {
        let rule = |base, offset: i64, saved_fp: i64| {
            Some(Rule { base, offset: offset.try_into().ok()?, saved_fp: saved_fp.try_into().ok()? })
        };
        let base = match (self.return_address, self.register) {
            (Saved::Undefined, _) => return rule(Base::Outermost, 0, 0),
            (Saved::At(-8), FP) if self.is_stored => {
                return rule(Base::Realigned, -self.offset, 0).filter(|_| self.fp == Saved::AtFramePointer);
            }
            (Saved::At(-8), FP) => Base::FramePointer,
            (Saved::At(-8), SP) => Base::StackPointer,
            _ => return None,
        };
        match self.fp {
            Saved::Unchanged | Saved::Undefined => rule(base, self.offset, 0),
            Saved::At(offset) => rule(base, self.offset, -offset),
            Saved::AtFramePointer | Saved::Elsewhere => None,
        }
    }
}
