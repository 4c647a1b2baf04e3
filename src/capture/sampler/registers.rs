//! A stopped thread's registers, in the order in which perf records them.

use nix::unistd::Pid;

pub struct Registers {
    pub all: Vec<u64>,
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// Which of perf's registers are recorded: on x86-64, all but the data segments.
pub const MASK: u64 = if cfg!(target_arch = "aarch64") { (1 << 33) - 1 } else { 0x00ff_0fff };

#[cfg(target_arch = "x86_64")]
pub fn read(thread: Pid) -> nix::Result<Registers> {
    let r = nix::sys::ptrace::getregs(thread)?;
    let low = [r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip, r.eflags, r.cs, r.ss];
    let high = [r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    Ok(Registers { all: [&low[..], &high].concat(), pc: r.rip, sp: r.rsp, fp: r.rbp })
}

#[cfg(target_arch = "aarch64")]
pub fn read(thread: Pid) -> nix::Result<Registers> {
    let r = nix::sys::ptrace::getregs(thread)?;
    Ok(Registers { all: [&r.regs[..], &[r.sp, r.pc]].concat(), pc: r.pc, sp: r.sp, fp: r.regs[29] })
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn read(_: Pid) -> nix::Result<Registers> {
    Err(nix::errno::Errno::ENOSYS)
}
