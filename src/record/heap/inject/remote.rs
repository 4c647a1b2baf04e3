//! Has a stopped thread make system calls for us, in such a way that it goes on unharmed if we are
//! killed at any point.
//!
//! The thread runs no code of the program's, so it does not matter which locks it holds. It runs
//! [`ROUTINE`] alone, which lies in the unused end of a page of code. While we live, we stop it
//! after the routine's first instruction, and send it back there for each further call. In the end
//! we restore its registers.
//!
//! If we die, the kernel lets the thread run on into the rest of the routine. That closes our
//! descriptors, and restores the signal mask and the registers from a [`Frame`] on the stack.

use std::io::IoSlice;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::sys::stat::{FileStat, fstat, stat};
use syscalls::x86_64::Sysno;

use super::refusal::Refusal;
use super::stopped::{HaltedThread, StoppedProcess};
use super::survey;
use crate::record::linux::procfs;
use crate::record::linux::target::pidfd_open;
use crate::record::ptrace::tracer::{WaitState, wait_state};
use crate::record::records::TaskId;

/// The bytes below the stack pointer that a function may use without moving that.
const RED_ZONE: u64 = 128;
/// A call of ours takes microseconds, unless it waits for one of the stopped threads.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// No instruction in it changes the flags or a vector register.
#[rustfmt::skip]
const ROUTINE: [u8; 79] = {
    const FDS: u8 = offset_of!(Frame, descriptors) as u8;
    const MASK: u8 = offset_of!(Frame, signal_mask) as u8;
    const SAVED: u8 = offset_of!(Frame, saved) as u8;
    [
        0x0f, 0x05,                                                 // syscall
        0x8b, 0x7c, 0x24, FDS,      0x6a, 3, 0x58, 0x0f, 0x05,      // close(descriptors[0])
        0x8b, 0x7c, 0x24, FDS + 4,  0x6a, 3, 0x58, 0x0f, 0x05,      // close(descriptors[1])
        0x8b, 0x7c, 0x24, FDS + 8,  0x6a, 3, 0x58, 0x0f, 0x05,      // close(descriptors[2])
        0x8b, 0x7c, 0x24, FDS + 12, 0x6a, 3, 0x58, 0x0f, 0x05,      // close(descriptors[3])
        0x6a, 2, 0x5f,                                              // rdi = SIG_SETMASK
        0x48, 0x8d, 0x74, 0x24, MASK,                               // rsi = &signal_mask
        0x6a, 0, 0x5a,                                              // rdx = NULL
        0x6a, 8, 0x41, 0x5a,                                        // r10 = 8
        0x6a, 14, 0x58, 0x0f, 0x05,                                 // rt_sigprocmask
        0x48, 0x8d, 0x64, 0x24, SAVED,                              // rsp = &saved
        0x58, 0x5f, 0x5e, 0x5a,                                     // pop rax, rdi, rsi, rdx
        0x41, 0x5a, 0x41, 0x58, 0x41, 0x59,                         // pop r10, r8, r9
        0x59, 0x41, 0x5b,                                           // pop rcx, r11
        0xc2, RED_ZONE as u8, 0,                                    // ret 128
    ]
};

/// What the routine finds at its stack pointer. The red zone follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    /// A `msghdr`, and the `cmsghdr` that it points to.
    message: [u64; 7],
    control: [u64; 2],
    /// The two files that the message brings, and the pair of sockets that it comes through. The
    /// kernel writes them here, so they are closed however soon after that we die.
    descriptors: [i32; 4],
    signal_mask: u64,
    /// The registers that the routine changes, in the order in which it pops them, and `rip`.
    saved: [u64; 10],
}

/// The kernel's `user_regs_struct` on x86-64.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Registers {
    preserved: [u64; 6],
    r11: u64,
    r10: u64,
    r9: u64,
    r8: u64,
    rax: u64,
    rcx: u64,
    rdx: u64,
    rsi: u64,
    rdi: u64,
    /// The number of the system call that the thread is in, or -1.
    orig_rax: u64,
    rip: u64,
    code_segment_and_flags: [u64; 2],
    rsp: u64,
    segments: [u64; 7],
}

impl Registers {
    /// `rax` and `rip` as the kernel would set them to restart an interrupted system call.
    fn resumed(&self) -> (u64, u64) {
        match (self.orig_rax as i64, -(self.rax as i64)) {
            // `ERESTARTSYS`, `ERESTARTNOINTR` and `ERESTARTNOHAND`.
            (0.., 512..=514) => (self.orig_rax, self.rip - 2),
            // `ERESTART_RESTARTBLOCK`.
            (0.., 516) => (Sysno::restart_syscall as u64, self.rip - 2),
            _ => (self.rax, self.rip),
        }
    }
}

/// A thread that we have borrowed. Dropping this gives it back, stopped as it was.
pub struct RemoteThread<'a> {
    process: &'a StoppedProcess,
    tid: u32,
    original: Registers,
    signal_mask: u64,
    routine: u64,
    /// The address of the [`Frame`].
    frame: u64,
    has_descriptors: bool,
    /// Whether it has failed to stop. It is then left to find its own way back.
    is_lost: bool,
}

/// A request of ptrace that takes a number, and a pointer to `value`.
fn request<T: Pod>(request: u32, tid: u32, number: usize, value: &mut T) -> Result<(), Refusal> {
    // SAFETY: each request that is made reads or writes at most one `T`.
    let result = unsafe { libc::ptrace(request as _, tid, number, std::ptr::from_mut(value)) };
    (result >= 0).then_some(()).ok_or(Refusal::Ended)
}

/// A request of ptrace that takes no pointer.
fn command(request: u32, tid: u32, data: usize) -> Result<(), Refusal> {
    // SAFETY: the request reads no memory.
    let result = unsafe { libc::ptrace(request as _, tid, 0usize, data) };
    (result >= 0).then_some(()).ok_or(Refusal::Ended)
}

const GETREGS: u32 = 12;
const SETREGS: u32 = 13;
const SYSCALL: u32 = 24;
const CONT: u32 = 7;
const SETOPTIONS: u32 = 0x4200;
const INTERRUPT: u32 = 0x4207;
const GETSIGMASK: u32 = 0x420a;
const SETSIGMASK: u32 = 0x420b;
const GET_RSEQ_CONFIGURATION: u32 = 0x420f;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// Whether the thread can leave its place and come back. In a restartable sequence it cannot: the
/// kernel would not know to abort that.
fn can_be_borrowed(process: &StoppedProcess, thread: &HaltedThread) -> bool {
    let tid = thread.task.tid;
    let frame = thread.sp.wrapping_sub(RED_ZONE + size_of::<Frame>() as u64);
    let has_stack = process
        .survey
        .mapping_at(frame.wrapping_sub(8))
        .is_some_and(|stack| stack.is_writable && thread.sp <= stack.range.end);
    let is_outside_sequence = || {
        let mut area = [0u64; 3];
        request(GET_RSEQ_CONFIGURATION, tid, size_of_val(&area), &mut area).is_ok()
            && (area[0] == 0 || process.read(area[0] + 8) == Some(0u64))
    };
    // One that has stopped to take a signal must take that next.
    wait_state(tid, libc::WNOWAIT) == WaitState::Stopped(0)
        && has_stack
        && (thread.is_in_call || is_outside_sequence())
}

/// Where the routine can lie. Nothing ever runs in the end of a page that a segment leaves unused,
/// or in what follows the vdso's image.
fn place_for_routine(process: &StoppedProcess) -> Option<u64> {
    let survey = &process.survey;
    let in_files = survey.objects.iter().flat_map(|object| {
        let ends = object.plan.unused_code();
        ends.map(|end| object.at(end.start)..object.at(end.end))
    });
    let vdso = survey
        .mappings
        .iter()
        .filter(|mapping| mapping.path == "[vdso]");
    let in_vdso = vdso.filter_map(|vdso| {
        // The section headers come last.
        let header: [u64; 8] = process.read(vdso.range.start)?;
        let (sections_offset, section_count) = (header[5], header[7] >> 32 & 0xffff);
        Some(vdso.range.start.checked_add(sections_offset)? + 64 * section_count..vdso.range.end)
    });
    let places = in_files
        .chain(in_vdso)
        .map(|end| (end.start, end.end - ROUTINE.len() as u64));
    places
        .filter(|(start, place)| start <= place)
        .map(|(_, place)| place)
        .find(|&place| {
            survey
                .mapping_at(place)
                .is_some_and(|mapping| mapping.is_code)
        })
}

impl<'a> RemoteThread<'a> {
    /// Borrows a thread of `process`, or returns `None` if none will do at this moment.
    pub fn borrow(process: &'a StoppedProcess) -> Result<Option<Self>, Refusal> {
        let routine = place_for_routine(process).ok_or(Refusal::NoRoom)?;
        let mut threads = Vec::from_iter(&process.threads);
        threads.sort_by_key(|thread| !thread.is_in_call);
        let thread = threads
            .into_iter()
            .find(|thread| can_be_borrowed(process, thread));
        // A recorder that was killed may have left a thread in the routine.
        let is_in_use = process.runs_code_in(&(routine..routine + ROUTINE.len() as u64));
        let Some(thread) = thread.filter(|_| !is_in_use) else {
            return Ok(None);
        };
        survey::check_thread(thread.task)?;
        let tid = thread.task.tid;
        let (mut original, mut signal_mask) = (Registers::zeroed(), 0u64);
        request(GETREGS, tid, 0, &mut original)?;
        request(GETSIGMASK, tid, size_of::<u64>(), &mut signal_mask)?;
        // Without this option, a stop at a system call turns into SIGTRAP if we die.
        command(SETOPTIONS, tid, libc::PTRACE_O_TRACESYSGOOD as usize)?;
        let frame = original.rsp - RED_ZONE - size_of::<Frame>() as u64;
        let (rax, rip) = original.resumed();
        let r = &original;
        let control_bytes =
            (offset_of!(Frame, descriptors) - offset_of!(Frame, control) + 8) as u64;
        let contents = Frame {
            message: [
                0,
                0,
                0,
                0,
                frame + offset_of!(Frame, control) as u64,
                control_bytes,
                0,
            ],
            control: [0; 2],
            descriptors: [-1; 4],
            signal_mask,
            saved: [
                rax, r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9, r.rcx, r.r11, rip,
            ],
        };
        process.write(routine, &ROUTINE)?;
        process.write(frame, bytemuck::bytes_of(&contents))?;
        let remote = Self {
            process,
            tid,
            original,
            signal_mask,
            routine,
            frame,
            has_descriptors: false,
            is_lost: false,
        };
        // Signals wait until the thread is back. Only from inside the routine would it unblock
        // them.
        remote.aim(Sysno::close, &[u64::MAX])?;
        request(SETSIGMASK, tid, size_of::<u64>(), &mut { u64::MAX })?;
        Ok(Some(remote))
    }

    fn aim(&self, call: Sysno, arguments: &[u64]) -> Result<(), Refusal> {
        let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
        let mut registers = Registers {
            rip: self.routine,
            rsp: self.frame,
            orig_rax: u64::MAX,
            rax: call as u64,
            rdi: argument(0),
            rsi: argument(1),
            rdx: argument(2),
            r10: argument(3),
            r8: argument(4),
            r9: argument(5),
            ..self.original
        };
        request(SETREGS, self.tid, 0, &mut registers)
    }

    /// Lets the thread run with `resume`, until it stops with the status `wanted`. The only signal
    /// that can come meanwhile is SIGSTOP, which takes effect once we have detached.
    fn run_until(&mut self, resume: u32, wanted: i32) -> Result<(), Refusal> {
        let started = Instant::now();
        command(resume, self.tid, 0)?;
        loop {
            match wait_state(self.tid, libc::WNOWAIT) {
                WaitState::Stopped(status) if status == wanted => return Ok(()),
                WaitState::Stopped(signal) => command(resume, self.tid, signal as usize)?,
                WaitState::Running if started.elapsed() < CALL_TIMEOUT => {
                    std::thread::sleep(started.elapsed() / 8);
                }
                WaitState::Running | WaitState::Dead | WaitState::Gone => {
                    self.is_lost = true;
                    return Err(Refusal::NoSafeMoment);
                }
            }
        }
    }

    /// Lets the thread enter its next system call, and leave it again.
    fn step(&mut self) -> Result<(), Refusal> {
        self.run_until(SYSCALL, SYSCALL_STOP)?;
        self.run_until(SYSCALL, SYSCALL_STOP)
    }

    pub fn call(&mut self, call: Sysno, arguments: &[u64]) -> Result<u64, Refusal> {
        self.aim(call, arguments)?;
        self.step()?;
        let mut registers = Registers::zeroed();
        request(GETREGS, self.tid, 0, &mut registers)?;
        match -(registers.rax as i64) {
            error @ 1..4096 => Err(Refusal::Call {
                call: call.name(),
                error: Errno::from_raw(error as i32),
            }),
            _ => Ok(registers.rax),
        }
    }

    /// Fails if the thread has asked for SIGSEGV when it reads the time-stamp counter.
    pub fn check_counter(&mut self) -> Result<(), Refusal> {
        let answer = self.frame + offset_of!(Frame, control) as u64;
        self.call(Sysno::prctl, &[libc::PR_GET_TSC as u64, answer])?;
        let is_on = self.process.read(answer) == Some(libc::PR_TSC_ENABLE);
        is_on.then_some(()).ok_or(Refusal::NoCounter)
    }

    /// Gives the process descriptors for two of our files, until the thread is given back.
    ///
    /// They go through a socket, since the process may have a root or a user for which no path
    /// leads to them. Where the kernel does not let us reach into that socket, the process opens
    /// their paths, for which `scratch` is the address of a page that it can read.
    pub fn share(
        &mut self,
        files: [(BorrowedFd<'_>, &Path); 2],
        scratch: u64,
    ) -> Result<[u64; 2], Refusal> {
        let slots = self.frame + offset_of!(Frame, descriptors) as u64;
        let read_pair =
            |process: &StoppedProcess, at| process.read::<[u32; 2]>(at).ok_or(Refusal::Ended);
        self.has_descriptors = true;
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC;
        self.call(
            Sysno::socketpair,
            &[libc::AF_UNIX as u64, kind as u64, 0, slots + 8],
        )?;
        let [sending, receiving] = read_pair(self.process, slots + 8)?;
        if send(self.process.task.pid, sending, files.map(|(file, _)| file)).is_some() {
            let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
            self.call(
                Sysno::recvmsg,
                &[receiving.into(), self.frame, flags as u64],
            )?;
        } else {
            let accesses = [libc::O_RDWR, libc::O_RDONLY];
            for ((slot, (file, path)), access) in
                [slots, slots + 4].into_iter().zip(files).zip(accesses)
            {
                if !leads_to(self.process.task, path, file) {
                    return Err(Refusal::OutOfReach);
                }
                self.process.write(
                    scratch,
                    &[path.as_os_str().as_encoded_bytes(), b"\0"].concat(),
                )?;
                let flags = access | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
                let arguments = [libc::AT_FDCWD as u64, scratch, flags as u64];
                let descriptor = self.call(Sysno::openat, &arguments)? as u32;
                self.process.write(slot, &descriptor.to_le_bytes())?;
            }
        }
        // The kernel leaves out what the process has no room for.
        match read_pair(self.process, slots)? {
            [_, u32::MAX] => Err(Refusal::Call {
                call: "recvmsg",
                error: Errno::EMFILE,
            }),
            descriptors => Ok(descriptors.map(u64::from)),
        }
    }

    fn give_back(&mut self) -> Result<(), Refusal> {
        if self.is_lost {
            return Ok(());
        }
        // The routine closes them, since only its place says which are closed already.
        if self.has_descriptors {
            (0..4).try_for_each(|_| self.step())?;
        }
        // Only in this kind of stop does the kernel go on to restart an interrupted call.
        command(INTERRUPT, self.tid, 0)?;
        self.run_until(CONT, 0)?;
        request(
            SETSIGMASK,
            self.tid,
            size_of::<u64>(),
            &mut self.signal_mask,
        )?;
        request(SETREGS, self.tid, 0, &mut self.original)
    }
}

impl Drop for RemoteThread<'_> {
    fn drop(&mut self) {
        self.give_back().ok();
    }
}

/// Whether `path` means `file` to the thread too.
fn leads_to(task: TaskId, path: &Path, file: BorrowedFd<'_>) -> bool {
    let theirs = procfs::path(task, "root").join(path.strip_prefix("/").unwrap_or(path));
    let identity = |about: FileStat| (about.st_dev, about.st_ino);
    stat(&theirs).is_ok_and(|about| fstat(file).map(identity) == Ok(identity(about)))
}

/// Sends `files` through the socket that process `pid` has as `descriptor`.
fn send(pid: u32, descriptor: u32, files: [BorrowedFd<'_>; 2]) -> Option<usize> {
    let process = pidfd_open(pid)?;
    // SAFETY: the call takes no pointers.
    let copy = unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0) };
    // SAFETY: the descriptor is new, so nothing else owns it.
    let socket = (copy >= 0).then(|| unsafe { OwnedFd::from_raw_fd(copy as i32) })?;
    let files = files.map(|file| file.as_raw_fd());
    let rights = [ControlMessage::ScmRights(&files)];
    let nothing: [IoSlice<'_>; 0] = [];
    sendmsg::<()>(
        socket.as_raw_fd(),
        &nothing,
        &rights,
        MsgFlags::MSG_DONTWAIT,
        None,
    )
    .ok()
}
