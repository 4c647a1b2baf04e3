//! The executable and the libraries that the loader has mapped, and their dynamic symbols.
//!
//! `dlsym` cannot be used for this. It may call `malloc`, it changes what `dlerror` says, and
//! sanitizers replace it.

use core::arch::asm;
use core::ffi::{CStr, c_char, c_int};
use core::ops::Range;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::STATE;

/// The public part of C's `link_map`. Only the loader's own are ever seen, and those that it maps
/// at the start stay for good. So the tables that they point to are as sound as the loader takes
/// them to be.
#[repr(C)]
pub struct LinkMap {
    pub bias: usize,
    name: AtomicPtr<c_char>,
    /// Pairs of a tag and a value, up to the tag 0.
    dynamic: *const [usize; 2],
    next: Option<&'static LinkMap>,
}

/// One entry of the dynamic symbol table, laid out as `Elf64_Sym`.
#[repr(C)]
pub struct ElfSymbol {
    /// From the lowest bits up: the offset of its name in 32, its type in 4, 12 more, and its
    /// section in 16.
    pub info: AtomicUsize,
    pub value: AtomicUsize,
    size: usize,
}

/// One dynamic relocation, laid out as `Elf64_Rela`.
#[repr(C)]
pub struct ElfRelocation {
    pub offset: usize,
    pub kind: u32,
    pub symbol: u32,
    addend: isize,
}

/// One program header, laid out as `Elf64_Phdr`.
#[repr(C)]
pub struct ElfSegment {
    pub kind: u32,
    pub flags: u32,
    offset: usize,
    pub address: usize,
    physical_address: usize,
    pub file_size: usize,
    pub size: usize,
    pub alignment: usize,
}

impl ElfSegment {
    pub const LOAD: u32 = 1;
    const DYNAMIC: u32 = 2;
    pub const TLS: u32 = 7;
    pub const EH_FRAME: u32 = 0x6474_e550;
    pub const RELRO: u32 = 0x6474_e552;
    pub const EXECUTABLE: u32 = 1;
    pub const WRITABLE: u32 = 2;

    pub fn range(&self, bias: usize) -> Range<usize> {
        let start = bias.wrapping_add(self.address);
        start..start + self.size
    }
}

/// The `DT_` tags of the dynamic section.
mod tag {
    pub const PLT_RELOCATIONS_SIZE: usize = 2;
    pub const HASH: usize = 4;
    pub const STRINGS: usize = 5;
    pub const SYMBOLS: usize = 6;
    pub const RELOCATIONS: usize = 7;
    pub const RELOCATIONS_SIZE: usize = 8;
    pub const PLT_RELOCATIONS: usize = 23;
    pub const GNU_HASH: usize = 0x6fff_fef5;
    pub const VERSIONS: usize = 0x6fff_fff0;
    pub const RELATIVE_COUNT: usize = 0x6fff_fff9;
}

/// The loaded objects, in the order in which the loader searches them. The executable is first.
pub fn all() -> impl Iterator<Item = &'static LinkMap> {
    /// The start of C's `r_debug`.
    #[repr(C)]
    struct Rendezvous {
        version: c_int,
        first: Option<&'static LinkMap>,
    }
    let of_glibc: *const Rendezvous;
    let of_musl: *const *const Rendezvous;
    // SAFETY: the symbols are weak, so each is null or the loader's. A child of the program may
    // well use musl.
    let rendezvous = unsafe {
        asm!(
            ".weak _r_debug", "mov {}, qword ptr [rip + _r_debug@GOTPCREL]",
            ".weak _dl_debug_addr", "mov {}, qword ptr [rip + _dl_debug_addr@GOTPCREL]",
            out(reg) of_glibc, out(reg) of_musl, options(nostack, pure, readonly),
        );
        of_glibc.as_ref().or_else(|| of_musl.as_ref()?.as_ref())
    };
    core::iter::successors(
        rendezvous.and_then(|rendezvous| rendezvous.first),
        |object| object.next,
    )
}

/// The libraries that the loader searches after this one.
pub fn later_objects() -> impl Iterator<Item = &'static LinkMap> {
    all().skip_while(|object| !object.is_this_library()).skip(1)
}

/// The first object that defines `name`.
pub fn defining(name: &str) -> Option<&'static LinkMap> {
    all().find(|object| object.symbol(name).is_some())
}

/// The address that the program gets for `name`.
pub fn address_of(name: &str) -> Option<usize> {
    all().find_map(|object| object.address_of(name))
}

impl LinkMap {
    pub fn is(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }

    pub fn is_this_library(&self) -> bool {
        unsafe extern "C" {
            safe static _DYNAMIC: [usize; 2];
        }
        self.dynamic == &raw const _DYNAMIC
    }

    /// The object's path, as the loader was given it.
    pub fn path(&self) -> &'static CStr {
        // SAFETY: the loader's names are C strings.
        unsafe { CStr::from_ptr(self.name.load(Ordering::Relaxed)) }
    }

    /// Blanks the object's name. Code that goes through the list of libraries then ignores it, as
    /// it does the nameless vdso.
    pub fn hide(&self) {
        self.name.store(c"".as_ptr().cast_mut(), Ordering::Relaxed);
    }

    /// The value of the dynamic section's entry with this tag.
    fn value(&self, wanted: usize) -> Option<usize> {
        // SAFETY: the section is read only as far as its last entry.
        let entries = (0..)
            .map_while(|index| unsafe { self.dynamic.as_ref().map(|_| *self.dynamic.add(index)) });
        entries
            .take_while(|&[tag, _]| tag != 0)
            .find(|&[tag, _]| tag == wanted)
            .map(|[_, value]| value)
    }

    /// The address of the table that the dynamic section's entry with this tag points to.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        // glibc adds the bias in place where the section can be written to, and musl never does.
        self.value(tag).map(|address| {
            let absolute = if address < self.bias {
                address + self.bias
            } else {
                address
            };
            absolute as *const T
        })
    }

    /// The symbol with this index, and its name.
    ///
    /// # Safety
    ///
    /// The index comes from one of this object's own tables.
    pub unsafe fn symbol_at(&self, index: u32) -> Option<(&'static ElfSymbol, &'static [u8])> {
        // SAFETY: the object has that symbol, and its name is an offset among the strings.
        unsafe {
            let symbol = &*self.table::<ElfSymbol>(tag::SYMBOLS)?.add(index as usize);
            Some((
                symbol,
                CStr::from_ptr(
                    self.table::<c_char>(tag::STRINGS)?
                        .add(symbol.info() as u32 as usize),
                )
                .to_bytes(),
            ))
        }
    }

    /// The indices of the symbols that may be called `name`.
    fn candidates(&self, name: &str) -> Option<Range<u32>> {
        // SAFETY: each hash table gives the lengths of its own parts, and each chain ends with an
        // odd number.
        unsafe {
            let Some(table) = self.table::<[u32; 4]>(tag::GNU_HASH) else {
                let [_buckets, symbols] = *self.table::<[u32; 2]>(tag::HASH)?;
                return Some(0..symbols);
            };
            let [bucket_count, first_hashed, filter_words, _] = *table;
            let buckets = table
                .add(1)
                .cast::<u64>()
                .add(filter_words as usize)
                .cast::<u32>();
            let hash = name.bytes().fold(5381u32, |hash, byte| {
                hash.wrapping_mul(33).wrapping_add(byte.into())
            });
            let first = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            let chain = buckets.add(
                bucket_count as usize
                    + first.checked_sub(first_hashed).filter(|_| first != 0)? as usize,
            );
            let mut length = 1;
            while *chain.add(length as usize - 1) & 1 == 0 {
                length += 1;
            }
            Some(first..first + length)
        }
    }

    /// The object's definition of `name`. If there are several versions, this is the default one.
    pub fn symbol(&self, name: &str) -> Option<&'static ElfSymbol> {
        const NOT_THE_DEFAULT: u16 = 1 << 15;
        let definitions = self.candidates(name)?.filter_map(|index| {
            // SAFETY: the index is from the hash table, and there is a version for each symbol.
            unsafe {
                let (symbol, own_name) = self.symbol_at(index)?;
                (symbol.info() >> 48 != 0 && own_name == name.as_bytes()).then(|| {
                    (
                        symbol,
                        self.table::<u16>(tag::VERSIONS)
                            .map_or(0, |versions| *versions.add(index as usize)),
                    )
                })
            }
        });
        definitions
            .min_by_key(|(_, version)| version & NOT_THE_DEFAULT)
            .map(|(symbol, _)| symbol)
    }

    /// Where its definition of `name` is.
    pub fn address_of(&self, name: &str) -> Option<usize> {
        let symbol = self.symbol(name)?;
        let address = self.bias.wrapping_add(symbol.value.load(Ordering::Relaxed));
        if !symbol.is_indirect() {
            return Some(address);
        }
        // SAFETY: such a symbol is a function without arguments that returns the real address.
        Some(unsafe {
            core::mem::transmute::<usize, extern "C" fn() -> usize>(address)
        }())
    }

    /// Calls its function `name`, if it has one.
    ///
    /// # Safety
    ///
    /// The function takes at most four words, and may be called with these.
    pub unsafe fn call(&self, name: &str, [a, b, c, d]: [usize; 4]) {
        type Signature = unsafe extern "C" fn(usize, usize, usize, usize);
        if let Some(function) = self.address_of(name) {
            // SAFETY: as the caller promised. A function ignores the registers that it does not
            // need.
            unsafe { core::mem::transmute::<usize, Signature>(function)(a, b, c, d) };
        }
    }

    /// The object's relocations that refer to a symbol.
    pub fn relocations(&self) -> impl Iterator<Item = &'static ElfRelocation> {
        let list = |start, size| match self.table::<ElfRelocation>(start).zip(self.value(size)) {
            // SAFETY: the object has that many bytes of them.
            Some((first, bytes)) => unsafe {
                core::slice::from_raw_parts(first, bytes / size_of::<ElfRelocation>())
            },
            None => &[],
        };
        let of_data = list(tag::RELOCATIONS, tag::RELOCATIONS_SIZE);
        let of_data = of_data
            .get(self.value(tag::RELATIVE_COUNT).unwrap_or(0)..)
            .unwrap_or_default();
        of_data
            .iter()
            .chain(list(tag::PLT_RELOCATIONS, tag::PLT_RELOCATIONS_SIZE))
            .filter(|one| one.symbol != 0)
    }

    /// The object's program headers. They are empty until [`use_c_library`] has been called.
    pub fn segments(&self) -> &'static [ElfSegment] {
        let is_its_section = |bias, segment: &ElfSegment| {
            segment.kind == ElfSegment::DYNAMIC
                && segment.range(bias).start == self.dynamic as usize
        };
        let is_it = |bias, segments: &[ElfSegment]| {
            segments.iter().any(|segment| is_its_section(bias, segment))
        };
        find_segments(&is_it).map_or(&[], |(_, segments)| segments)
    }

    /// The addresses that the object occupies.
    pub fn range(&self) -> Range<usize> {
        extent(self.bias, self.segments())
    }
}

impl ElfSymbol {
    const TYPE: usize = 0xf << 32;
    const FUNCTION: usize = 2 << 32;
    const INDIRECT: usize = 10 << 32;

    fn info(&self) -> usize {
        self.info.load(Ordering::Relaxed)
    }

    /// Whether it is an IFUNC.
    fn is_indirect(&self) -> bool {
        self.info() & Self::TYPE == Self::INDIRECT
    }

    /// The symbol's first word, with its type changed to that of a plain function.
    pub fn info_as_function(&self) -> usize {
        self.info() & !Self::TYPE | Self::FUNCTION
    }
}

/// The addresses from the first loaded segment to the last.
pub fn extent(bias: usize, segments: &[ElfSegment]) -> Range<usize> {
    let loaded = segments
        .iter()
        .filter(|segment| segment.kind == ElfSegment::LOAD)
        .map(|segment| segment.range(bias));
    loaded
        .reduce(|first, last| first.start..last.end)
        .unwrap_or(0..0)
}

pub fn use_c_library(c_library: &LinkMap) {
    STATE.iterate_objects.store(
        c_library.address_of("dl_iterate_phdr").unwrap_or(0),
        Ordering::Relaxed,
    );
}

/// The bias and the segments of the first library that `is_wanted`. They last for as long as it
/// stays loaded.
pub fn find_segments(
    is_wanted: &dyn Fn(usize, &[ElfSegment]) -> bool,
) -> Option<(usize, &'static [ElfSegment])> {
    /// The start of C's `dl_phdr_info`.
    #[repr(C)]
    struct PhdrInfo {
        bias: usize,
        name: usize,
        segments: *const ElfSegment,
        count: u16,
    }
    struct Search<'a> {
        is_wanted: &'a dyn Fn(usize, &[ElfSegment]) -> bool,
        found: Option<(usize, &'static [ElfSegment])>,
    }
    type PhdrCallback = unsafe extern "C" fn(&PhdrInfo, usize, *mut Search<'_>) -> c_int;
    type Iterate = unsafe extern "C" fn(PhdrCallback, *mut Search<'_>) -> c_int;
    unsafe extern "C" fn visit(library: &PhdrInfo, _: usize, search: *mut Search<'_>) -> c_int {
        // SAFETY: the loader gives that many segments, and hands our own pointer back.
        let (segments, search) = unsafe {
            (
                core::slice::from_raw_parts(library.segments, library.count.into()),
                &mut *search,
            )
        };
        search.found =
            (search.is_wanted)(library.bias, segments).then_some((library.bias, segments));
        search.found.is_some().into()
    }
    let mut search = Search {
        is_wanted,
        found: None,
    };
    // SAFETY: the address is 0, or that of a function of this type.
    unsafe {
        core::mem::transmute::<usize, Option<Iterate>>(
            STATE.iterate_objects.load(Ordering::Relaxed),
        )?(visit, &raw mut search)
    };
    search.found
}
