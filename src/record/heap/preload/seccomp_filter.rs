//! Runs a seccomp filter on a system call that we might make, to learn its verdict without risking
//! it.

/// C's `sock_filter`: one instruction of classic BPF.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BpfInstruction {
    code: u16,
    jump_if_true: u8,
    jump_if_false: u8,
    constant: u32,
}

/// What a filter does to a system call, from mildest to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SeccompVerdict {
    Allowed,
    /// The call returns an error, and the program lives.
    Refused,
    /// The program is killed, trapped or reported, or the filter cannot be interpreted.
    Fatal,
}

/// What `filter` makes of the call with this number and these first arguments.
pub fn verdict(filter: &[BpfInstruction], number: usize, arguments: [usize; 4]) -> SeccompVerdict {
    const ALLOW: u32 = 0x7fff;
    const LOG: u32 = 0x7ffc;
    const ERRNO: u32 = 0x0005;
    match run(filter, number, arguments).map(|action| action >> 16) {
        Some(ALLOW | LOG) => SeccompVerdict::Allowed,
        Some(ERRNO) => SeccompVerdict::Refused,
        _ => SeccompVerdict::Fatal,
    }
}

/// Interprets `filter`, and returns its action. Only the instructions that libseccomp and
/// hand-written filters use are known, and any other gives `None`.
fn run(filter: &[BpfInstruction], number: usize, arguments: [usize; 4]) -> Option<u32> {
    const X86_64: u32 = 0xc000_003e;
    // The words of `seccomp_data`: the number, the processor, the instruction pointer, and then
    // each argument's halves.
    let word = |offset: u32| match offset as usize / 4 {
        0 => number as u32,
        1 => X86_64,
        index => index
            .checked_sub(4)
            .and_then(|half| Some((arguments.get(half / 2)? >> (half % 2 * 32)) as u32))
            .unwrap_or(0),
    };
    let mut accumulator = 0;
    let mut next = 0;
    loop {
        let BpfInstruction {
            code,
            jump_if_true,
            jump_if_false,
            constant,
        } = *filter.get(next)?;
        let jump = |is_true: bool| usize::from(if is_true { jump_if_true } else { jump_if_false });
        next += 1;
        match code {
            0x06 => return Some(constant),
            0x20 => accumulator = word(constant),
            0x54 => accumulator &= constant,
            0x05 => next += constant as usize,
            0x15 => next += jump(accumulator == constant),
            0x25 => next += jump(accumulator > constant),
            0x35 => next += jump(accumulator >= constant),
            0x45 => next += jump(accumulator & constant != 0),
            _ => return None,
        }
    }
}
