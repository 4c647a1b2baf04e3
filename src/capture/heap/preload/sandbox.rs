//! Notices when the program restricts itself. From then on, it and its forks make no system call at all on our behalf.
//!
//! A filter that is installed by an inline system call goes unnoticed. That is why the only call that recording ever makes
//! is `futex`, which `malloc` needs too.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::exports::{Call, Decision, Export, deciding};
use crate::protocol::Ring;

static IS_FILTERED: AtomicBool = AtomicBool::new(false);
/// The last reading of the time-stamp counter before the program had it made a fault to read, or 0.
static LAST_CYCLES: AtomicU64 = AtomicU64::new(0);

pub fn install() {
    Export::prctl.send_to(deciding!(prctl));
    Export::syscall.send_to(deciding!(syscall));
}

pub fn allows_system_calls() -> bool {
    !IS_FILTERED.load(Ordering::Relaxed)
}

/// The time-stamp counter, or the recorder's latest reading of it.
#[inline(always)]
pub fn cycles(ring: &Ring) -> u64 {
    match LAST_CYCLES.load(Ordering::Relaxed) {
        0 => read_counter(),
        last => last.max(ring.cycles.0.load(Ordering::Relaxed)),
    }
}

#[inline(always)]
fn read_counter() -> u64 {
    // SAFETY: every x86-64 processor has this counter, and the loader has read it in this process already.
    unsafe { core::arch::x86_64::_rdtsc() }
}

fn give_up_counter() {
    if LAST_CYCLES.load(Ordering::Relaxed) == 0 {
        LAST_CYCLES.store(read_counter(), Ordering::Relaxed);
    }
}

/// Strict mode also turns the time-stamp counter off.
fn note_seccomp(is_strict: bool) {
    IS_FILTERED.store(true, Ordering::Relaxed);
    if is_strict {
        give_up_counter();
    }
}

fn note_prctl(option: usize, value: usize) {
    const PR_SET_SECCOMP: u32 = 22;
    const SECCOMP_MODE_STRICT: u32 = 1;
    const PR_SET_TSC: u32 = 26;
    const PR_TSC_SIGSEGV: u32 = 2;
    match (option as u32, value as u32) {
        (PR_SET_SECCOMP, mode) => note_seccomp(mode == SECCOMP_MODE_STRICT),
        (PR_SET_TSC, PR_TSC_SIGSEGV) => give_up_counter(),
        _ => {}
    }
}

extern "C" fn prctl(call: &Call) -> Decision {
    note_prctl(call.arguments[0], call.arguments[1]);
    Decision::jumping_to(Export::prctl.next())
}

extern "C" fn syscall(call: &Call) -> Decision {
    const PRCTL: u32 = 157;
    const SECCOMP: u32 = 317;
    const SET_MODE_STRICT: u32 = 0;
    const SET_MODE_FILTER: u32 = 1;
    let [number, first, second, ..] = call.arguments;
    match (number as u32, first as u32, second as u32) {
        (PRCTL, ..) => note_prctl(first, second),
        // libseccomp asks for strict mode with a bad flag, only to learn whether the call exists.
        (SECCOMP, SET_MODE_STRICT, 0) => note_seccomp(true),
        (SECCOMP, SET_MODE_FILTER, _) => note_seccomp(false),
        _ => {}
    }
    Decision::jumping_to(Export::syscall.next())
}
