//! A thread of another process, and the only code that suspends one.

use std::ops::Range;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::time::Duration;

use windows_sys::Win32::Foundation::{HANDLE, LocalFree};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_CONTROL_AMD64, CONTEXT_INTEGER_AMD64, GetThreadContext,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentThread, GetThreadDescription, GetThreadId, GetThreadPriority, ResumeThread,
    SetThreadPriority, SuspendThread, THREAD_GET_CONTEXT, THREAD_PRIORITY_TIME_CRITICAL,
    THREAD_QUERY_LIMITED_INFORMATION, THREAD_SUSPEND_RESUME, THREAD_SYNCHRONIZE,
};

use super::process::{ProcessHandle, ends_within};
use super::unwind::StackSnapshot;

/// The whole of a stack of the usual size.
const MAX_STACK_BYTES: u64 = 1 << 20;

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    /// Lists one process's threads, oldest first. Toolhelp lists the whole system's, which takes
    /// milliseconds.
    fn NtGetNextThread(
        process: HANDLE,
        last: HANDLE,
        rights: u32,
        attributes: u32,
        flags: u32,
        next: *mut HANDLE,
    ) -> i32;
}

/// A thread that has been opened for sampling.
pub struct ThreadHandle {
    pub id: u32,
    handle: OwnedHandle,
    /// The part of its stack that is known to be in use.
    stack: Range<u64>,
}

/// Resumes the thread when it is dropped, however that comes about.
struct Suspension<'a>(&'a OwnedHandle);

impl<'a> Suspension<'a> {
    fn new(thread: &'a OwnedHandle) -> Option<Self> {
        // SAFETY: the handle is open.
        let earlier_count = unsafe { SuspendThread(thread.as_raw_handle()) };
        (earlier_count != u32::MAX).then(|| Self(thread))
    }

    /// Suspending only asks the thread to stop. This waits until it has.
    fn context(&self) -> Option<CONTEXT> {
        #[repr(C, align(16))]
        struct Aligned(CONTEXT);
        let flags = CONTEXT_CONTROL_AMD64 | CONTEXT_INTEGER_AMD64;
        let mut context = Aligned(CONTEXT {
            ContextFlags: flags,
            ..CONTEXT::default()
        });
        // SAFETY: the handle is open, and the structure has the alignment that the kernel needs.
        let succeeded = unsafe { GetThreadContext(self.0.as_raw_handle(), &raw mut context.0) };
        (succeeded != 0).then_some(context.0)
    }
}

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is open.
        unsafe { ResumeThread(self.0.as_raw_handle()) };
    }
}

impl ThreadHandle {
    /// The first thread that was started after `last`, which may have ended. Threads that we may
    /// not open are left out.
    pub fn after(process: &ProcessHandle, last: Option<&Self>) -> Option<Self> {
        let rights = THREAD_SUSPEND_RESUME
            | THREAD_GET_CONTEXT
            | THREAD_QUERY_LIMITED_INFORMATION
            | THREAD_SYNCHRONIZE;
        let mut next = null_mut();
        // SAFETY: the handles are open or null, and on success `next` is a new handle that is ours
        // to close.
        unsafe {
            let status = NtGetNextThread(
                process.raw(),
                last.map_or(null_mut(), Self::raw),
                rights,
                0,
                0,
                &raw mut next,
            );
            (status == 0).then(|| Self {
                id: GetThreadId(next),
                handle: OwnedHandle::from_raw_handle(next),
                stack: 0..0,
            })
        }
    }

    pub fn raw(&self) -> HANDLE {
        self.handle.as_raw_handle()
    }

    pub fn has_ended(&self) -> bool {
        ends_within(&self.handle, Duration::ZERO)
    }

    /// What the program called it with `SetThreadDescription`.
    pub fn name(&self) -> Option<String> {
        let mut text = null_mut();
        // SAFETY: on success, `text` ends with a zero and is ours to free, which is done once it
        // has been copied.
        let name = unsafe {
            if GetThreadDescription(self.raw(), &raw mut text) < 0 || text.is_null() {
                return None;
            }
            let length = (0..).take_while(|&index| *text.add(index) != 0).count();
            let name = String::from_utf16_lossy(std::slice::from_raw_parts(text, length));
            LocalFree(text.cast());
            name
        };
        Some(name).filter(|name| !name.is_empty())
    }

    /// Copies its registers and its stack. It is suspended for that and for nothing else.
    pub fn copy(&mut self, process: &ProcessHandle, into: &mut StackSnapshot) -> Option<()> {
        let suspension = Suspension::new(&self.handle)?;
        let context = suspension.context()?;
        // A stack grows, and a thread that runs fibers has many.
        if !self.stack.contains(&context.Rsp) {
            self.stack = process
                .region(context.Rsp)
                .map_or(0..0, |region| region.addresses);
        }
        into.stack.resize(
            self.stack
                .end
                .saturating_sub(context.Rsp)
                .min(MAX_STACK_BYTES) as usize,
            0,
        );
        let copied = process.read(context.Rsp, &mut into.stack);
        drop(suspension);

        if copied.is_none() {
            self.stack = 0..0;
            into.stack.clear();
        }
        let CONTEXT {
            Rax,
            Rcx,
            Rdx,
            Rbx,
            Rsp,
            Rbp,
            Rsi,
            Rdi,
            R8,
            R9,
            R10,
            R11,
            R12,
            R13,
            R14,
            R15,
            ..
        } = context;
        into.registers = [
            Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15,
        ];
        into.pc = context.Rip;
        Some(())
    }
}

/// While this lives, our own thread has the highest priority that needs no rights: whatever delays
/// it also delays the thread that it has suspended.
pub struct PriorityBoost {
    usual_priority: i32,
}

impl PriorityBoost {
    pub fn new() -> Self {
        // SAFETY: these calls take only the current thread's handle, which is always valid.
        unsafe {
            let usual_priority = GetThreadPriority(GetCurrentThread());
            SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_TIME_CRITICAL);
            Self { usual_priority }
        }
    }
}

impl Drop for PriorityBoost {
    fn drop(&mut self) {
        // SAFETY: the call takes only the current thread's handle, which is always valid.
        unsafe { SetThreadPriority(GetCurrentThread(), self.usual_priority) };
    }
}
