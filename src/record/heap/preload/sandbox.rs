//! Notices when the program restricts itself with seccomp. From then on, it and its forks make only
//! those of our few system calls that the filter allows.
//!
//! A filter that is installed by an inline system call goes unnoticed. That is why the only call
//! that recording ever makes is `futex`, which `malloc` needs too.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::exports::{Decision, ExportedFunction, SavedCall, hook_address};
use crate::protocol::{HeapRing, TOKEN_BYTES};
use crate::seccomp_filter::{self, BpfInstruction, SeccompVerdict};
use crate::system::{self, RawFile};
use crate::{PAGE, ending};

static FORBIDS_FUTEX: AtomicBool = AtomicBool::new(false);
static FORBIDS_STARTING: AtomicBool = AtomicBool::new(false);
/// The last reading of the time-stamp counter before the program disabled it, or 0 while it may be
/// read.
static LAST_CYCLES: AtomicU64 = AtomicU64::new(0);

pub fn install() {
    ExportedFunction::prctl.send_to(hook_address!(prctl));
    ExportedFunction::syscall.send_to(hook_address!(syscall));
}

pub fn allows_futex() -> bool {
    !FORBIDS_FUTEX.load(Ordering::Relaxed)
}

/// Whether the calls that the library makes around an `exec` would at worst fail.
pub fn allows_starting() -> bool {
    !FORBIDS_STARTING.load(Ordering::Relaxed)
}

/// The time-stamp counter, or the recorder's latest reading of it.
#[inline(always)]
pub fn cycles(ring: &HeapRing) -> u64 {
    match LAST_CYCLES.load(Ordering::Relaxed) {
        0 => read_counter(),
        last => last.max(ring.cycles.0.load(Ordering::Relaxed)),
    }
}

#[inline(always)]
fn read_counter() -> u64 {
    // SAFETY: every x86-64 processor has this counter, and the loader has read it in this process
    // already.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Stops reading the time-stamp counter, since that is about to fault.
fn give_up_counter() {
    if LAST_CYCLES.load(Ordering::Relaxed) == 0 {
        LAST_CYCLES.store(read_counter(), Ordering::Relaxed);
    }
}

/// Strict mode also turns the time-stamp counter off.
fn note_strict_mode() {
    ending::interrupt::give_up();
    FORBIDS_FUTEX.store(true, Ordering::Relaxed);
    FORBIDS_STARTING.store(true, Ordering::Relaxed);
    give_up_counter();
}

/// Tries a filter that is about to be installed on each system call that the library makes.
///
/// # Safety
///
/// `program` is null, as when libseccomp only asks whether filters exist, or the address of a
/// `sock_fprog`.
unsafe fn note_filter(program: usize) {
    #[repr(C)]
    struct SockFprog {
        count: u16,
        instructions: *const BpfInstruction,
    }
    const ADDRESS: usize = 0x7f00_0000_0000;
    const DESCRIPTOR: usize = 3;
    const STARTING: [(usize, [usize; 4]); 9] = [
        (
            system::OPENAT,
            [RawFile::WORKING_FOLDER, ADDRESS, RawFile::READ, 0],
        ),
        (
            system::OPENAT,
            [RawFile::WORKING_FOLDER, ADDRESS, RawFile::READ_WRITE, 0],
        ),
        (system::PREAD, [DESCRIPTOR, ADDRESS, TOKEN_BYTES, 0]),
        (system::CLOSE, [DESCRIPTOR, 0, 0, 0]),
        (
            system::MMAP,
            [
                0,
                size_of::<HeapRing>(),
                system::PROT_READ | system::PROT_WRITE,
                system::MAP_SHARED,
            ],
        ),
        (system::MADVISE, [ADDRESS, PAGE, system::MADV_WIPEONFORK, 0]),
        (system::MADVISE, [ADDRESS, PAGE, system::MADV_DONTDUMP, 0]),
        (
            system::MPROTECT,
            [ADDRESS, PAGE, system::PROT_READ | system::PROT_WRITE, 0],
        ),
        // `futex` is needed at start-up too, since the new program will not know of the filter.
        (
            system::FUTEX,
            [ADDRESS, system::FUTEX_WAIT_PRIVATE, 0, ADDRESS],
        ),
    ];
    // SAFETY: as the caller promised, and the program has that many instructions.
    let filter = unsafe {
        let Some(program) = (program as *const SockFprog)
            .as_ref()
            .filter(|program| !program.instructions.is_null())
        else {
            return;
        };
        core::slice::from_raw_parts(program.instructions, program.count.into())
    };
    ending::interrupt::give_up();
    let verdicts @ [.., of_futex] =
        STARTING.map(|(number, arguments)| seccomp_filter::verdict(filter, number, arguments));
    FORBIDS_FUTEX.fetch_or(of_futex != SeccompVerdict::Allowed, Ordering::Relaxed);
    FORBIDS_STARTING.fetch_or(verdicts.contains(&SeccompVerdict::Fatal), Ordering::Relaxed);
}

/// Notes a `prctl` that turns on seccomp or turns off the time-stamp counter.
///
/// # Safety
///
/// These are the arguments of a call to `prctl`.
unsafe fn note_prctl(option: usize, value: usize, program: usize) {
    const PR_SET_SECCOMP: u32 = 22;
    const SECCOMP_MODE_STRICT: u32 = 1;
    const SECCOMP_MODE_FILTER: u32 = 2;
    const PR_SET_TSC: u32 = 26;
    const PR_TSC_SIGSEGV: u32 = 2;
    match (option as u32, value as u32) {
        (PR_SET_SECCOMP, SECCOMP_MODE_STRICT) => note_strict_mode(),
        // SAFETY: that is what this call takes.
        (PR_SET_SECCOMP, SECCOMP_MODE_FILTER) => unsafe { note_filter(program) },
        (PR_SET_TSC, PR_TSC_SIGSEGV) => give_up_counter(),
        _ => {}
    }
}

unsafe extern "C" fn prctl(call: &SavedCall) -> Decision {
    let [option, value, third, ..] = call.arguments;
    // SAFETY: the caller's arguments.
    unsafe { note_prctl(option, value, third) };
    Decision::jumping_to(ExportedFunction::prctl.next())
}

unsafe extern "C" fn syscall(call: &SavedCall) -> Decision {
    const PRCTL: u32 = 157;
    const EXIT_GROUP: u32 = 231;
    const SECCOMP: u32 = 317;
    const SET_MODE_STRICT: u32 = 0;
    const SET_MODE_FILTER: u32 = 1;
    let [number, first, second, third, ..] = call.arguments;
    // SAFETY: the caller's arguments, each to what that system call takes it for.
    unsafe {
        match (number as u32, first as u32, second as u32) {
            (EXIT_GROUP, ..) => ending::announce_exit(call),
            (PRCTL, ..) => note_prctl(first, second, third),
            // libseccomp asks for strict mode with a bad flag, only to learn whether the call
            // exists.
            (SECCOMP, SET_MODE_STRICT, 0) => note_strict_mode(),
            (SECCOMP, SET_MODE_FILTER, _) => note_filter(third),
            _ => {}
        }
    }
    Decision::jumping_to(ExportedFunction::syscall.next())
}
