//! Delays the end of a process until the recorder has looked at its memory.
//!
//! The recorder scans that memory for pointers, to tell lost blocks from reachable ones. It also
//! finds an allocator that no hook sees, by resident memory that no block explains. A process that
//! lives for milliseconds is gone before its size is read, and its huge pages cause too few faults
//! to be sampled. So even without a scan, a process waits if it has enough static or mapped memory
//! to hide an allocator.

pub mod interrupt;
pub mod layout;

use core::arch::naked_asm;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::exports::{Decision, ExportedFunction, SavedCall, hook_address};
use crate::objects::LinkMap;
use crate::protocol::MIN_UNEXPLAINED_BYTES;
use crate::ring::{self, PROCESS, RingSender};
use crate::thread;

/// The general registers in perf's order: `rax`, `rbx`, `rcx`, `rdx`, `rsi`, `rdi`, `rbp`, `rsp`,
/// `rip`, the flags, `cs`, `ss`, and `r8` to `r15`.
type Registers = [usize; 20];

/// The `exit` that the program would have called without us, for [`clear_stack_and_exit`].
static NEXT_EXIT: AtomicUsize = AtomicUsize::new(0);

/// Hooks the functions that end a process. `static_bytes` is the size of the executable's zeroed
/// variables.
pub fn install(static_bytes: usize) {
    note_own_memory(static_bytes);
    ExportedFunction::_exit.send_to(hook_address!(exit_at_once::<false>));
    ExportedFunction::_Exit.send_to(hook_address!(exit_at_once::<true>));
    ExportedFunction::exit.send_to(hook_address!(exit));
    ExportedFunction::daemon.send_to(hook_address!(daemon));
}

/// Registers the handlers that `exit` and `quick_exit` run. Being the first, they run last: after
/// the program's own, and after every library's destructors.
pub fn register_handlers(c_library: &LinkMap) {
    for name in ["on_exit", "__cxa_at_quick_exit"] {
        // SAFETY: each takes a function and one more word. The first few handlers need no memory.
        unsafe { c_library.call(name, [hook_address!(after_handlers), 0, 0, 0]) };
    }
}

/// Notes memory that the process has got other than from a hooked allocator. A forked child starts
/// without any.
pub fn note_own_memory(bytes: usize) {
    PROCESS.own_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
}

/// Tells the recorder that the process ends, and waits for it. `vector_registers` is an address, or
/// 0 if those hold nothing of the program's.
fn announce(registers: &Registers, vector_registers: usize) {
    let is_wanted =
        ring::is_scanned() || PROCESS.own_bytes.load(Ordering::Relaxed) >= MIN_UNEXPLAINED_BYTES;
    if let Some(sender) = ring::existing_sender().filter(|_| is_wanted) {
        let registers = core::hint::black_box(registers).as_ptr() as u64;
        let words = [
            registers,
            thread::control_block(),
            vector_registers as u64,
            0,
        ];
        sender.yield_to_ending();
        sender.announce_ending(words);
    }
}

/// Announces an end that `call` brings about. The recorder is given the caller's state, without the
/// registers that a call may overwrite, so neither those nor our own frames can hide a leak.
pub fn announce_exit(call: &SavedCall) {
    let [rbx, rbp, r12, r13, r14, r15] = call.preserved;
    let sp = core::ptr::from_ref(call) as usize + size_of::<SavedCall>();
    // A call that does not return may be the last instruction of its function.
    let pc = call.return_address - 1;
    announce(
        &[
            0, rbx, 0, 0, 0, 0, rbp, sp, pc, 0, 0, 0, 0, 0, 0, 0, r12, r13, r14, r15,
        ],
        0,
    );
}

extern "C" fn after_handlers(call: &SavedCall) -> Decision {
    announce_exit(call);
    Decision::returning(0)
}

extern "C" fn exit_at_once<const IS_ISO: bool>(call: &SavedCall) -> Decision {
    announce_exit(call);
    let export = if IS_ISO {
        ExportedFunction::_Exit
    } else {
        ExportedFunction::_exit
    };
    Decision::jumping_to(export.next())
}

extern "C" fn exit(_: &SavedCall) -> Decision {
    // Our handler runs only once, so a second `exit` would not wait in that.
    ring::existing_sender()
        .into_iter()
        .for_each(RingSender::yield_to_ending);
    NEXT_EXIT.store(ExportedFunction::exit.next(), Ordering::Relaxed);
    Decision::jumping_to(clear_stack_and_exit as *const () as usize)
}

extern "C" fn daemon(_: &SavedCall) -> Decision {
    PROCESS.is_daemonizing.store(true, Ordering::Relaxed);
    Decision::jumping_to(ExportedFunction::daemon.next())
}

/// Zeroes the dead stack where the frames of `exit` are about to lie. They have slots that are
/// never written, and a stale pointer in one would hide a leak.
#[unsafe(naked)]
unsafe extern "C" fn clear_stack_and_exit() {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, -256",
        "2: mov qword ptr [rsp + rax], 0",
        "add rax, 8",
        "jnz 2b",
        "jmp qword ptr [rip + {next}]",
        ".cfi_endproc",
        next = sym NEXT_EXIT,
    )
}
