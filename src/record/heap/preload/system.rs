//! What the C library would otherwise provide. Its own functions would set `errno`, could cancel
//! the thread, and may have been replaced by the program or by another preloaded library.

use core::arch::{asm, global_asm};
use core::ffi::{CStr, c_char};

pub const CLOSE: usize = 3;
pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const SIGACTION: usize = 13;
pub const SIGPROCMASK: usize = 14;
pub const PREAD: usize = 17;
pub const MADVISE: usize = 28;
pub const GETPID: usize = 39;
pub const KILL: usize = 62;
pub const FUTEX: usize = 202;
pub const OPENAT: usize = 257;

pub const FUTEX_WAIT_PRIVATE: usize = 128;
pub const PROT_READ: usize = 1;
pub const PROT_WRITE: usize = 2;
pub const PROT_EXEC: usize = 4;
pub const MAP_SHARED: usize = 1;
pub const MADV_DONTDUMP: usize = 16;
pub const MADV_WIPEONFORK: usize = 18;

// The compiler calls these for copies and comparisons. They are hidden, so the program keeps its
// own.
global_asm!(
    ".macro trace_heap_function name",
    ".globl \\name; .hidden \\name; .type \\name, @function; \\name: .cfi_startproc",
    ".endm",
    "trace_heap_function memcpy",
    "mov rax, rdi; mov rcx, rdx; rep movsb; ret; .cfi_endproc",
    "trace_heap_function memset",
    "mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret; .cfi_endproc",
    "trace_heap_function bcmp",
    "xor eax, eax; mov rcx, rdx; repe cmpsb; setne al; ret; .cfi_endproc",
    "trace_heap_function strlen",
    "mov rax, -1; 2: inc rax; cmp byte ptr [rdi + rax], 0; jne 2b; ret; .cfi_endproc",
);

pub fn abort() -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { asm!("ud2", options(noreturn, nomem, nostack)) }
}

/// The result of a system call, or the number of its error.
///
/// # Safety
///
/// Any pointers among `arguments` are as the call wants them, and what it does to memory harms
/// nothing in use.
pub unsafe fn call<const COUNT: usize>(
    number: usize,
    arguments: [usize; COUNT],
) -> Result<usize, usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: the kernel changes no other registers, and only the memory that the caller vouches
    // for.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if result.wrapping_neg() < 4096 && result != 0 {
        Err(result.wrapping_neg())
    } else {
        Ok(result)
    }
}

/// Sleeps in `futex`, which `malloc` itself uses for its locks.
pub fn sleep(nanoseconds: u64) {
    let word = 0u32;
    let time = [0, nanoseconds];
    // SAFETY: the call only reads the two variables.
    unsafe {
        call(
            FUTEX,
            [
                &raw const word as usize,
                FUTEX_WAIT_PRIVATE,
                0,
                time.as_ptr() as usize,
            ],
        )
    }
    .ok();
}

/// Whether the page that starts at `page` can be read, which `futex` tells without a fault.
pub fn is_readable(page: u64) -> bool {
    const UNLIKELY_VALUE: usize = 0x9e37_79b9;
    const EAGAIN: usize = 11;
    let no_time = [0u64; 2];
    // SAFETY: the kernel checks the address, and only reads it and the time.
    let outcome = unsafe {
        call(
            FUTEX,
            [
                page as usize,
                FUTEX_WAIT_PRIVATE,
                UNLIKELY_VALUE,
                no_time.as_ptr() as usize,
            ],
        )
    };
    outcome == Err(EAGAIN)
}

/// An open file, which is closed when this is dropped.
pub struct RawFile(pub usize);

impl RawFile {
    pub const WORKING_FOLDER: usize = -100isize as usize;
    /// `O_NOCTTY`, `O_NONBLOCK` and `O_CLOEXEC`.
    pub const READ: usize = 0o400 | 0o4000 | 0o2_000_000;
    pub const READ_WRITE: usize = Self::READ | 2;

    /// Opens the path that `parts` make up. Whatever is there, that neither blocks nor gives the
    /// process a terminal.
    #[inline(never)]
    pub fn open(parts: &[&[u8]], access: usize) -> Result<Self, usize> {
        const NAME_TOO_LONG: usize = 36;
        let mut buffer = [0; 1024];
        let path = join(&mut buffer, parts).ok_or(NAME_TOO_LONG)?;
        // SAFETY: the path ends with a zero.
        unsafe { call(OPENAT, [Self::WORKING_FOLDER, path as usize, access]) }.map(Self)
    }

    /// The first bytes of a regular file, if it has that many.
    pub fn start<const BYTES: usize>(&self) -> Option<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        // SAFETY: the call writes at most that many bytes.
        let count = unsafe { call(PREAD, [self.0, bytes.as_mut_ptr() as usize, BYTES, 0]) };
        (count == Ok(BYTES)).then_some(bytes)
    }
}

impl Drop for RawFile {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(CLOSE, [self.0]) }.ok();
    }
}

/// Puts `parts` and a zero in `buffer`, if they fit, and returns that C string.
pub fn join(buffer: &mut [u8], parts: &[&[u8]]) -> Option<*const c_char> {
    let mut rest = &mut *buffer;
    for part in parts.iter().chain([&&b"\0"[..]]) {
        rest.split_off_mut(..part.len())?.copy_from_slice(part);
    }
    Some(buffer.as_ptr().cast())
}

/// A list of C strings that ends with a null pointer, as `argv` and `envp` are.
#[derive(Clone, Copy)]
pub struct CStringList(*const *const c_char);

impl CStringList {
    /// # Safety
    ///
    /// `list` is null or such a list, and nothing changes it while the result or its strings are in
    /// use.
    pub unsafe fn new(list: *const *const c_char) -> Self {
        Self(list)
    }

    pub fn iter(self) -> impl Iterator<Item = &'static CStr> {
        // SAFETY: as `new` was promised, and no entry past the null one is read.
        (0..).map_while(move |index| unsafe {
            let entry = *self.0.as_ref().map(|_| self.0.add(index))?;
            (!entry.is_null()).then(|| CStr::from_ptr(entry))
        })
    }

    /// The path that `exec` was given.
    ///
    /// # Safety
    ///
    /// This is the environment that the kernel put on the stack, which pairs of a type and a value
    /// follow.
    pub unsafe fn executed_path(self) -> &'static [u8] {
        const AT_EXECFN: usize = 31;
        // SAFETY: the pairs are read up to the type 0, and the value of this type is a C string.
        unsafe {
            // The loader leaves further null pointers where it removes variables.
            let start = (self.iter().count()..)
                .map(|index| self.0.add(index))
                .find(|entry| !(**entry).is_null());
            let pairs = (0..).map_while(|index| {
                Some(*start?.cast::<[usize; 2]>().add(index)).filter(|pair| pair[0] != 0)
            });
            let mut paths = pairs.filter(|pair| pair[0] == AT_EXECFN);
            paths.next().map_or(b"", |[_, path]| {
                CStr::from_ptr(path as *const c_char).to_bytes()
            })
        }
    }

    /// The value of an environment variable. Of several, the loader heeds the last.
    pub fn variable(self, name: &str) -> Option<&'static [u8]> {
        self.iter().filter_map(|entry| value_of(entry, name)).last()
    }
}

/// What follows `NAME=`, if `entry` starts so.
pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry
        .to_bytes()
        .strip_prefix(name.as_bytes())?
        .strip_prefix(b"=")
}
