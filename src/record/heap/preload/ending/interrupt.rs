//! Lets a process be scanned before Ctrl-C kills it.
//!
//! A terminal sends SIGINT to the program at the same moment as to the recorder. A program that has
//! no handler would be gone before the recorder could stop it. So while SIGINT has its default
//! action, a handler of ours stands in. It waits for the scan, and then dies of the same signal.
//!
//! The program must not see that handler: Python, for one, installs its own only over the default.
//! So ours is taken away for the length of each call that reads or sets the action.
//!
//! This takes `rt_sigaction` at the start and around those calls, and `rt_sigprocmask`, `getpid`
//! and `kill` as the process dies. None of it happens unless the recorder has a terminal, and it
//! ends for good when a seccomp filter is installed.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::exports::{Decision, ExportedFunction, SavedCall, hook_address};
use crate::{ring, system, thread};

const SIGINT: usize = 2;
const SIG_DFL: usize = 0;
const MASK_BYTES: usize = 8;

static IS_ON: AtomicBool = AtomicBool::new(false);

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct SignalAction {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// The start of the kernel's `ucontext`.
#[repr(C)]
struct SignalContext {
    header: [usize; 5],
    general: [usize; 17],
    others: [usize; 6],
    /// The address of an `fxsave` area.
    floating_point: usize,
}

pub fn install() {
    macro_rules! hook {
        ($($name:ident)*) => {
            $(ExportedFunction::$name.send_to(
                hook_address!(access_action::<{ ExportedFunction::$name as usize }>)
            );)*
        };
    }
    hook!(sigaction __sigaction signal bsd_signal sysv_signal __sysv_signal sigset);
    ExportedFunction::kill.send_to(hook_address!(kill));
    IS_ON.store(true, Ordering::Relaxed);
    arm();
}

/// Gives SIGINT its default action back before a seccomp filter is installed. Programs that start
/// later get no handler either, since they cannot tell whether they have inherited the filter.
pub fn give_up() {
    disarm();
    IS_ON.store(false, Ordering::Relaxed);
    ring::stop_delaying_interrupts();
}

fn arm() {
    const SA_SIGINFO: u64 = 4;
    const SA_RESTORER: u64 = 0x0400_0000;
    const SA_ONSTACK: u64 = 0x0800_0000;
    const SA_RESTART: u64 = 0x1000_0000;
    let ours = SignalAction {
        handler: die_after_scan as *const () as usize,
        flags: SA_SIGINFO | SA_RESTORER | SA_ONSTACK | SA_RESTART,
        restorer: return_from_handler as *const () as usize,
        mask: u64::MAX,
    };
    replace_action(SIG_DFL, &ours);
}

fn disarm() {
    replace_action(
        die_after_scan as *const () as usize,
        &SignalAction::default(),
    );
}

/// Sets the action of SIGINT, if its handler is `expected`.
fn replace_action(expected: usize, new: &SignalAction) {
    let swap = |new: Option<&SignalAction>| {
        let mut old = SignalAction::default();
        let new = new.map_or(0, |new| core::ptr::from_ref(new) as usize);
        let arguments = [SIGINT, new, &raw mut old as usize, MASK_BYTES];
        // SAFETY: both pointers are null or those of actions.
        unsafe { system::call(system::SIGACTION, arguments) }.ok()?;
        Some(old)
    };
    if IS_ON.load(Ordering::Relaxed)
        && swap(None).is_some_and(|action| action.handler == expected)
        && let Some(old) = swap(Some(new))
        && old.handler != expected
    {
        // Another thread has set it in between.
        swap(Some(&old));
    }
}

unsafe extern "C" fn access_action<const EXPORT: usize>(call: &SavedCall) -> Decision {
    let export = ExportedFunction::ALL[EXPORT];
    if call.arguments[0] as u32 as usize != SIGINT {
        return Decision::jumping_to(export.next());
    }
    // SAFETY: the program's call.
    unsafe { call_disarmed(export, call) }
}

/// Makes a call while our handler is out of the way.
///
/// # Safety
///
/// The program has made `call` to `export`.
unsafe fn call_disarmed(export: ExportedFunction, call: &SavedCall) -> Decision {
    disarm();
    // SAFETY: the program's arguments go unchanged to the function that it called.
    let result = unsafe { export.call_next(call.arguments) };
    arm();
    Decision::returning(result)
}

/// A thread that interrupts its own process does not expect the call to return. The handler would
/// run on the main thread, so for any other the signal is left to act at once.
unsafe extern "C" fn kill(call: &SavedCall) -> Decision {
    let is_from_other_thread = || {
        // SAFETY: the call takes no arguments.
        unsafe { system::call(system::GETPID, []) }.is_ok_and(|pid| pid != thread::id() as usize)
    };
    let is_sigint = call.arguments[1] as u32 as usize == SIGINT;
    if !(is_sigint && IS_ON.load(Ordering::Relaxed) && is_from_other_thread()) {
        return Decision::jumping_to(ExportedFunction::kill.next());
    }
    // SAFETY: the program's call.
    unsafe { call_disarmed(ExportedFunction::kill, call) }
}

extern "C" fn die_after_scan(_: usize, _: usize, context: &SignalContext) {
    const SIG_UNBLOCK: usize = 1;
    const XMM_OFFSET: usize = 160;
    // SAFETY: the call takes no arguments.
    let pid = unsafe { system::call(system::GETPID, []) }.unwrap_or(1);
    // The default action does nothing to the first process of a pid namespace.
    if pid == 1 {
        return;
    }
    let [
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        di,
        si,
        bp,
        bx,
        dx,
        ax,
        cx,
        sp,
        pc,
    ] = context.general;
    super::announce(
        &[
            ax, bx, cx, dx, si, di, bp, sp, pc, 0, 0, 0, r8, r9, r10, r11, r12, r13, r14, r15,
        ],
        context.floating_point + XMM_OFFSET,
    );
    let default = SignalAction::default();
    let only_sigint = 1u64 << (SIGINT - 1);
    // SAFETY: the calls read only those two variables.
    unsafe {
        system::call(
            system::SIGACTION,
            [SIGINT, &raw const default as usize, 0, MASK_BYTES],
        )
        .ok();
        let mask = &raw const only_sigint as usize;
        system::call(system::SIGPROCMASK, [SIG_UNBLOCK, mask, 0, MASK_BYTES]).ok();
        system::call(system::KILL, [pid, SIGINT]).ok();
    }
}

/// Calls `rt_sigreturn`, in the very instructions by which unwinders know a signal's frame.
#[unsafe(naked)]
unsafe extern "C" fn return_from_handler() {
    naked_asm!("mov rax, 15", "syscall")
}
