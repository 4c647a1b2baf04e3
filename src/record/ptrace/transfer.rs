//! Completes a read or a write that our stop has cut short.
//!
//! A thread that is copying a large block in the kernel counts as running, and a stop makes its
//! call return what it has done so far. Alone, the call would have done it all, and many programs
//! count on that: `dd` would write a short file.
//!
//! So the thread stays stopped while we transfer the rest through our own descriptor for its file.
//! The result in its register is brought up to date after each turn. If we are killed, it goes on
//! with a count that is short but true.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{self, MsgFlags, SockType, sockopt};

use crate::record::linux::procfs;
use crate::record::linux::registers::ProcessMemory;
use crate::record::linux::system_call::name_of;
use crate::record::linux::target::pidfd_open;
use crate::record::records::TaskId;

/// How much is transferred at a time, which is as much as a pipe holds.
const PIECE_BYTES: u64 = 64 << 10;
/// How long one turn of transferring may take. The other threads get no samples during it.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// The most that Linux transfers in one call, and the most buffers that it takes.
const MAX_BYTES: u64 = 0x7fff_f000;
const MAX_BUFFERS: u64 = 1024;
/// Devices that always give all that is asked for.
const ENDLESS_DEVICES: [&str; 3] = ["/dev/zero", "/dev/urandom", "/dev/random"];

/// The remainder of a read or a write, which we carry out on a stopped thread's behalf.
pub struct Transfer {
    task: TaskId,
    memory: File,
    channel: TransferChannel,
    is_write: bool,
    /// When we last looked for a signal.
    checked: Instant,
    /// The thread's buffers that are still to be done.
    rest: VecDeque<Range<u64>>,
    /// The call's result so far.
    pub done: u64,
}

/// Our own descriptor for the file that the thread reads or writes.
enum TransferChannel {
    /// A file that we have opened anew, so that it does not block.
    File(File),
    /// A socket that is shared with the program, so each call must say that it is not to block.
    Socket(OwnedFd),
}

/// The pairs of an address and a length in an array of `iovec`.
fn buffers(task: TaskId, address: u64, count: u64) -> Vec<[u64; 2]> {
    let bytes = ProcessMemory::of(task).read(address, 16 * count.min(MAX_BUFFERS) as usize);
    bytes
        .as_chunks::<16>()
        .0
        .iter()
        .map(|&pair| bytemuck::cast(pair))
        .collect()
}

impl Transfer {
    /// What is left of the call with this `number` and these `arguments`, which has returned
    /// `done`. `None` if it is complete, or would have been short anyway.
    pub fn of(
        task: TaskId,
        number: libc::c_long,
        [first, second, third, fourth]: [u64; 4],
        done: u64,
    ) -> Option<Self> {
        let name = name_of(number);
        let (all, flags) = match name {
            "getrandom" => (vec![[first, second]], 0),
            "read" | "write" => (vec![[second, third]], 0),
            "readv" | "writev" => (buffers(task, second, third), 0),
            "recvfrom" | "sendto" => (vec![[second, third]], fourth as i32),
            // A `msghdr` has its buffers after the peer's address.
            "recvmsg" | "sendmsg" => (
                buffers(task, second + 16, 1)
                    .pop()
                    .map(|[at, count]| buffers(task, at, count))?,
                third as i32,
            ),
            _ => return None,
        };
        let mut skipped = done;
        let after_done = all.into_iter().map(|[start, length]| {
            let part = skipped.min(length);
            skipped -= part;
            start.saturating_add(part)..start.saturating_add(length)
        });
        let rest: VecDeque<_> = after_done.filter(|buffer| !buffer.is_empty()).collect();
        let is_write = name.starts_with("write") || name.starts_with("send");
        let waits_for_all = is_write || flags & libc::MSG_WAITALL != 0;
        if rest.is_empty()
            || flags & !(libc::MSG_WAITALL | libc::MSG_NOSIGNAL | libc::MSG_MORE) != 0
        {
            return None;
        }
        let channel = match name {
            "getrandom" => TransferChannel::File(File::open("/dev/urandom").ok()?),
            _ => TransferChannel::of(task, first as i32, is_write, waits_for_all)?,
        };
        let memory = File::options()
            .read(true)
            .write(true)
            .open(procfs::path(task, "mem"))
            .ok()?;
        Some(Self {
            task,
            memory,
            channel,
            is_write,
            checked: Instant::now(),
            rest,
            done,
        })
    }

    /// Transfers what it can in a short turn. Returns false once the call should return: it is
    /// complete, the other end has failed, or the program has a signal.
    pub fn advance(&mut self) -> bool {
        let started = Instant::now();
        while started.elapsed() < TIME_SLICE {
            let Some(buffer) = self.rest.front_mut() else {
                return false;
            };
            let (start, length) = (
                buffer.start,
                (buffer.end - buffer.start)
                    .min(PIECE_BYTES)
                    .min(MAX_BYTES.saturating_sub(self.done)),
            );
            let mut piece = vec![0; length as usize];
            let moved = match self.is_write {
                true => self
                    .memory
                    .read_exact_at(&mut piece, start)
                    .and_then(|()| self.channel.write(&piece)),
                false => self.channel.read(&mut piece).and_then(|count| {
                    self.memory
                        .write_all_at(&piece[..count], start)
                        .map(|()| count)
                }),
            };
            match moved {
                Ok(count @ 1..) => {
                    buffer.start += count as u64;
                    self.done += count as u64;
                    self.rest.pop_front_if(|buffer| buffer.is_empty());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => return false,
            }
        }
        // Checking for a signal costs as much as transferring a piece does.
        let is_due = self.checked.elapsed() >= TIME_SLICE;
        if is_due {
            self.checked = Instant::now();
        }
        !(self.rest.is_empty() || is_due && has_signal(self.task))
    }

    /// What to wait for before the next turn.
    pub fn readiness(&self) -> PollFd<'_> {
        PollFd::new(
            self.channel.as_fd(),
            if self.is_write {
                PollFlags::POLLOUT
            } else {
                PollFlags::POLLIN
            },
        )
    }
}

/// Whether the thread has a pending signal that it neither blocks nor ignores.
fn has_signal(task: TaskId) -> bool {
    let status = procfs::read(task, "status").unwrap_or_default();
    let set = |key| {
        procfs::field(&status, key)
            .and_then(|bits| u64::from_str_radix(bits, 16).ok())
            .unwrap_or(0)
    };
    // The kernel queues even the signals that would be ignored for a thread that is traced.
    let harmless = [libc::SIGCHLD, libc::SIGWINCH, libc::SIGURG, libc::SIGCONT]
        .map(|signal| 1 << (signal - 1));
    let ignored = set("SigIgn") | (harmless.iter().sum::<u64>() & !set("SigCgt"));
    (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") & !ignored != 0
}

impl TransferChannel {
    /// Our own way to the thread's `descriptor`, if a call on that would have gone on to its end.
    fn of(task: TaskId, descriptor: i32, is_write: bool, waits_for_all: bool) -> Option<Self> {
        let path = procfs::path(task, &format!("fd/{descriptor}"));
        let target = path.read_link().ok()?;
        if !is_write
            && ENDLESS_DEVICES
                .iter()
                .any(|&device| target.as_os_str() == device)
        {
            return File::open(path).ok().map(Self::File);
        }
        let about =
            procfs::read(task, &format!("fdinfo/{descriptor}")).filter(|_| waits_for_all)?;
        i32::from_str_radix(procfs::field(&about, "flags")?, 8)
            .ok()
            .filter(|flags| flags & libc::O_NONBLOCK == 0)?;
        let kind = path.metadata().ok()?.file_type();
        if is_write && (kind.is_fifo() || target.starts_with("/dev/pts")) {
            return File::options()
                .write(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(path)
                .ok()
                .map(Self::File);
        }
        let process = pidfd_open(task.pid).filter(|_| kind.is_socket())?;
        // SAFETY: the call takes no pointers, and the descriptor that it gives is new, so nothing
        // else owns it.
        let socket = unsafe {
            let copy = libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0);
            // Only options that every socket has are asked of it.
            (copy >= 0).then(|| UnixStream::from_raw_fd(copy as i32))?
        };
        let timeout = if is_write {
            socket.write_timeout()
        } else {
            socket.read_timeout()
        };
        let blocks_until_done = socket::getsockopt(&socket, sockopt::SockType)
            == Ok(SockType::Stream)
            && timeout.ok()?.is_none();
        blocks_until_done.then(|| Self::Socket(socket.into()))
    }

    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::File(file) => file.as_fd(),
            Self::Socket(socket) => socket.as_fd(),
        }
    }

    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        match self {
            Self::File(file) => file.read(bytes),
            Self::Socket(socket) => Ok(socket::recv(
                socket.as_raw_fd(),
                bytes,
                MsgFlags::MSG_DONTWAIT,
            )?),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match self {
            Self::File(file) => file.write(bytes),
            Self::Socket(socket) => Ok(socket::send(
                socket.as_raw_fd(),
                bytes,
                MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
            )?),
        }
    }
}
