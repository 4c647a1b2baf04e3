//! A thread's registers, in the order in which perf records them, and the stack that they point to.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::procfs;
use crate::input::{InstructionSet, UNKNOWN_FRAME_POINTER};
use crate::record::records::{REGISTER_MASK, TaskId};

/// This machine's processor, if its stacks can be unwound.
pub const CPU: Option<InstructionSet> = if cfg!(target_arch = "x86_64") {
    Some(InstructionSet::X86_64)
} else if cfg!(target_arch = "aarch64") {
    Some(InstructionSet::Aarch64)
} else {
    None
};

// The number of registers in a sample, and the indices of those that unwinding starts from.
pub const COUNT: usize = REGISTER_MASK.count_ones() as usize;
pub const PC: usize = if cfg!(target_arch = "aarch64") { 32 } else { 8 };
pub const SP: usize = if cfg!(target_arch = "aarch64") { 31 } else { 7 };
pub const FP: usize = if cfg!(target_arch = "aarch64") { 29 } else { 6 };

pub type UserRegisters = [u64; COUNT];

/// The registers of a thread that we have stopped, and the number of any system call that it is on
/// its way out of.
#[cfg(target_arch = "x86_64")]
pub fn read(thread: Pid) -> nix::Result<(UserRegisters, Option<libc::c_long>)> {
    let r = nix::sys::ptrace::getregs(thread)?;
    let low = [
        r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip, r.eflags, r.cs, r.ss,
    ];
    let high = [r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    let all = std::array::from_fn(|index| {
        if index < low.len() {
            low[index]
        } else {
            high[index - low.len()]
        }
    });
    Ok((all, Some(r.orig_rax as i64).filter(|&call| call >= 0)))
}

/// The registers of a thread that we have stopped. It is never reported to be in a system call.
#[cfg(target_arch = "aarch64")]
pub fn read(thread: Pid) -> nix::Result<(UserRegisters, Option<libc::c_long>)> {
    let r = nix::sys::ptrace::getregs(thread)?;
    let mut all = [0; COUNT];
    all[..SP].copy_from_slice(&r.regs);
    all[SP] = r.sp;
    all[PC] = r.pc;
    Ok((all, None))
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn read(_: Pid) -> nix::Result<(UserRegisters, Option<libc::c_long>)> {
    Err(nix::errno::Errno::ENOSYS)
}

/// Whether the call that a stopped thread is in was about to sleep. Its result is then `EINTR`, or
/// a request to restart.
pub fn is_interrupted(registers: &UserRegisters) -> bool {
    const RESULT: usize = 0;
    matches!(
        registers[RESULT].wrapping_neg() as i32,
        libc::EINTR | 512..=516
    )
}

/// Whether the frame pointer is known. It is not for a thread that was read without being stopped.
pub fn has_frame_pointer(registers: &[u64]) -> bool {
    registers[FP] != UNKNOWN_FRAME_POINTER
}

/// Whether the registers are those of 32-bit x86 code, going by its code segment.
pub fn are_32_bit(registers: &[u64]) -> bool {
    const CS: usize = 10;
    cfg!(target_arch = "x86_64") && registers.get(CS) == Some(&0x23)
}

/// The memory of a thread that is not running.
pub struct ProcessMemory(Option<File>);

impl ProcessMemory {
    pub fn of(task: TaskId) -> Self {
        Self(File::open(procfs::path(task, "mem")).ok())
    }

    /// Reads up to `most` bytes at `address`, as far as they are mapped.
    pub fn read(&self, address: u64, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        let length = self
            .0
            .as_ref()
            .and_then(|memory| memory.read_at(&mut bytes, address).ok());
        bytes.truncate(length.unwrap_or(0));
        bytes
    }
}

/// Reads up to `most` bytes of a thread's memory at `address`, as far as the thread itself could.
/// It is quicker than opening a [`ProcessMemory`], and stops at a guard page.
pub fn read_mapped(task: TaskId, address: u64, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; most];
    let wanted = RemoteIoVec {
        base: address as usize,
        len: most,
    };
    let into = std::io::IoSliceMut::new(&mut bytes);
    let length = process_vm_readv(Pid::from_raw(task.tid as i32), &mut [into], &[wanted]);
    bytes.truncate(length.unwrap_or(0));
    bytes
}

/// The chain of frame pointers, of at most `depth` frames. `read` gives the bytes of a given number
/// at an address.
pub fn follow_frame_pointers(
    registers: &[u64],
    depth: usize,
    read: impl Fn(u64, usize) -> Vec<u8>,
) -> Vec<u64> {
    follow_across_stacks(registers, depth, 0, read)
}

/// The chain of frame pointers of a thread that may have changed stacks `switches` times, so that
/// as many callers may be at lower addresses than their callees.
pub fn follow_across_stacks(
    registers: &[u64],
    depth: usize,
    mut switches: u32,
    read: impl Fn(u64, usize) -> Vec<u8>,
) -> Vec<u64> {
    let word = if are_32_bit(registers) { 4 } else { 8 };
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0, |number, &byte| number << 8 | u64::from(byte))
    };
    let mut chain = vec![registers[PC]];
    let mut frame = registers[FP];
    let mut floor = registers[SP];
    // A frame holds its caller's frame and its return address, and callers are further up the
    // stack.
    while chain.len() < depth && (frame >= floor || switches > 0) {
        switches -= u32::from(frame < floor);
        let record = read(frame, 2 * word);
        if record.len() < 2 * word {
            break;
        }
        chain.push(number(&record[word..]));
        floor = frame.saturating_add(2 * word as u64);
        frame = number(&record[..word]);
    }
    chain
}
