//! The recorder's end of the socket and of the rings.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::Ordering;

use memmap2::MmapRaw;

use super::protocol::{Header, Setup, Slot, Tag, mark_of};

pub struct Listener {
    socket: UnixDatagram,
    pub setup: Setup,
}

/// A process that has sent its ring.
pub struct Arrival {
    pub pid: u32,
    pub time: u64,
    pub ring: Ring,
}

/// A datagram, with what the kernel attached to it.
#[derive(Default)]
struct Message {
    /// The secret and the time.
    body: [u64; 2],
    pid: u32,
    files: Vec<File>,
}

impl Listener {
    pub fn new(interval: u64, waits_for_libraries: bool) -> io::Result<Self> {
        let random = || RandomState::new().hash_one(0) | 1;
        let setup = Setup { socket: random(), secret: random(), interval, waits_for_libraries };
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(setup.socket_name())?)?;
        socket.set_nonblocking(true)?;
        // The kernel then says who sent each message, by the id that we know the process by.
        let on: libc::c_int = 1;
        let size = size_of_val(&on) as u32;
        // SAFETY: the call reads one number.
        let outcome = unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PASSCRED, (&raw const on).cast(), size)
        };
        nix::errno::Errno::result(outcome)?;
        Ok(Self { socket, setup })
    }

    /// The next process that is waiting, if any is.
    pub fn accept(&self) -> Option<Arrival> {
        loop {
            let Message { body: [secret, time], pid, files } = self.receive()?;
            if secret == self.setup.secret
                && let Some(file) = files.first()
                && let Some(ring) = Ring::map(file, self.setup)
            {
                return Some(Arrival { pid, time, ring });
            }
        }
    }

    fn receive(&self) -> Option<Message> {
        let mut message = Message::default();
        let mut control = [0u64; 16];
        let mut part = libc::iovec { iov_base: message.body.as_mut_ptr().cast(), iov_len: size_of_val(&message.body) };
        // SAFETY: the header may start as zeros, and points to buffers of the sizes that it gives. The kernel fills
        // `control` with whole entries, and the descriptors among them are new, so nothing else owns them.
        unsafe {
            let mut header: libc::msghdr = std::mem::zeroed();
            header.msg_iov = &raw mut part;
            header.msg_iovlen = 1;
            header.msg_control = control.as_mut_ptr().cast();
            header.msg_controllen = size_of_val(&control) as _;
            if libc::recvmsg(self.socket.as_raw_fd(), &raw mut header, libc::MSG_CMSG_CLOEXEC) < 0 {
                return None;
            }
            let mut entry = libc::CMSG_FIRSTHDR(&raw const header);
            while !entry.is_null() {
                let count = ((*entry).cmsg_len as usize - libc::CMSG_LEN(0) as usize) / size_of::<i32>();
                let numbers = std::slice::from_raw_parts(libc::CMSG_DATA(entry).cast::<i32>(), count);
                match ((*entry).cmsg_type, numbers) {
                    (libc::SCM_RIGHTS, _) => message.files.extend(numbers.iter().map(|&file| File::from_raw_fd(file))),
                    (libc::SCM_CREDENTIALS, &[pid, ..]) => message.pid = pid as u32,
                    _ => {}
                }
                entry = libc::CMSG_NXTHDR(&raw const header, entry);
            }
        }
        Some(message)
    }
}

/// What a slot held.
#[derive(Clone, Copy)]
pub struct Entry {
    pub tag: Tag,
    pub time: u64,
    pub words: [u64; 4],
}

/// Memory that a process writes as it likes, so nothing in it is trusted to be more than numbers.
pub struct Ring {
    memory: MmapRaw,
    slots: u64,
    /// The position of the next slot to read.
    next: u64,
}

impl Ring {
    fn map(file: &File, setup: Setup) -> Option<Self> {
        let memory = MmapRaw::map_raw(file).ok().filter(|memory| memory.len() == setup.ring_bytes())?;
        Some(Self { memory, slots: setup.slots(), next: 0 })
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned, is large enough, cannot shrink, and holds only atomic numbers.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    /// The next slot, once it has been filled.
    #[inline]
    pub fn peek(&self) -> Option<Entry> {
        let index = (self.next & (self.slots - 1)) as usize;
        // SAFETY: as above, and the slots follow the header.
        let slot = unsafe { &*self.memory.as_ptr().add(size_of::<Header>()).cast::<Slot>().add(index) };
        let tag = Tag::unpack(slot.tag.load(Ordering::Acquire), self.next, self.slots)?;
        let words = slot.words.each_ref().map(|word| word.load(Ordering::Relaxed));
        Some(Entry { tag, time: slot.time.load(Ordering::Relaxed), words })
    }

    #[inline]
    pub fn advance(&mut self) {
        self.next += 1;
        // Doing this for every slot would keep taking its cache line from the program.
        if self.next.is_multiple_of(1024) {
            self.give_back();
        }
    }

    /// Lets the process use the slots that have been read.
    pub fn give_back(&self) {
        self.header().tail.0.store(self.next, Ordering::Release);
    }

    /// How many slots have been reserved but not read.
    pub fn unread(&self) -> u64 {
        self.header().head.0.load(Ordering::Acquire).saturating_sub(self.next).min(self.slots)
    }

    pub fn position(&self) -> u64 {
        self.next
    }

    /// How often the process has slept for want of room.
    pub fn naps(&self) -> u64 {
        self.header().naps.0.load(Ordering::Relaxed)
    }

    /// How many calls it could not record.
    pub fn lost(&self) -> u64 {
        self.header().lost.0.load(Ordering::Relaxed)
    }

    /// Tells the process that a sampled block is live no longer.
    #[inline]
    pub fn unmark(&self, address: u64) {
        self.header().marks[mark_of(address)].fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.header().is_closed.0.store(1, Ordering::Relaxed);
    }
}
