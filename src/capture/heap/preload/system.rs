//! System calls, made directly: the C library's would set `errno`, and could cancel the thread.

use core::arch::asm;
use core::ffi::{c_char, c_int};

#[link(name = "c")]
unsafe extern "C" {
    pub safe fn abort() -> !;
    fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    static environ: *const *const c_char;
}

pub const CLOSE: usize = 3;
pub const MMAP: usize = 9;
pub const MUNMAP: usize = 11;
pub const MREMAP: usize = 25;
pub const MADVISE: usize = 28;
const NANOSLEEP: usize = 35;
pub const SOCKET: usize = 41;
pub const CONNECT: usize = 42;
pub const SENDMSG: usize = 46;
pub const FCNTL: usize = 72;
pub const FTRUNCATE: usize = 77;
pub const GETRLIMIT: usize = 97;
const GETTID: usize = 186;
pub const MEMFD_CREATE: usize = 319;

pub const INTERRUPTED: usize = 4;
pub const REFUSED: usize = 111;

/// The result, or the number of the error. Any pointers among `given` must be as the call wants them.
pub unsafe fn call<const COUNT: usize>(number: usize, given: [usize; COUNT]) -> Result<usize, usize> {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: the kernel changes no other registers, and only the memory that the caller vouches for.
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
    if result.wrapping_neg() < 4096 && result != 0 { Err(result.wrapping_neg()) } else { Ok(result) }
}

pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { call(GETTID, []) }.unwrap_or(0) as u32
}

pub fn nap() {
    let time: [u64; 2] = [0, 200_000];
    // SAFETY: the call only reads the time.
    unsafe { call(NANOSLEEP, [time.as_ptr() as usize]) }.ok();
}

/// This one goes through the C library, which needs no system call for it, and cannot fail.
#[inline(always)]
pub fn now() -> u64 {
    const MONOTONIC: c_int = 1;
    let mut time = [0; 2];
    // SAFETY: the call writes two numbers.
    unsafe { clock_gettime(MONOTONIC, &raw mut time) };
    time[0] * 1_000_000_000 + time[1]
}

/// Whether the C library has started far enough to have an environment.
pub fn has_environment() -> bool {
    // SAFETY: this reads one pointer.
    !unsafe { environ }.is_null()
}

/// Not through `getenv`, which a shell replaces with one of its own.
pub fn variable(name: &[u8]) -> Option<&'static [u8]> {
    // SAFETY: the environment is an array of C strings that ends with a null pointer.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            let text = core::ffi::CStr::from_ptr(*entry).to_bytes();
            if let Some(value) = text.strip_prefix(name).and_then(|rest| rest.strip_prefix(b"=")) {
                return Some(value);
            }
            entry = entry.add(1);
        }
    }
    None
}

/// Closed when it is dropped.
pub struct Descriptor(pub usize);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(CLOSE, [self.0]) }.ok();
    }
}
