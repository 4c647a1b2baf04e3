//! This process's end of the ring that it shares with the recorder.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::protocol::{self, Header, Setup, Slot, Tag};
use crate::system::{self, Descriptor, call};
use crate::thread::Thread;

const UNCONNECTED: usize = 0;
const CONNECTING: usize = 1;
const OFF: usize = 2;

/// The kernel zeroes this in a forked child, however it was forked, and the child then makes a ring of its own.
#[repr(C, align(4096))]
pub struct Process {
    /// One of the constants above, or the address of the ring.
    state: AtomicUsize,
    /// Hashes of stacks that the recorder has been sent. One that is pushed out is sent again.
    pub stacks: [[AtomicU64; 2]; 1 << 15],
}

pub static PROCESS: Process =
    Process { state: AtomicUsize::new(UNCONNECTED), stacks: [const { [const { AtomicU64::new(0) }; 2] }; 1 << 15] };

/// The fields of the setup. They outlast a fork, by when the program may have cleared its environment.
static SETUP: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

#[inline(always)]
pub fn setup() -> Setup {
    let field = |index: usize| SETUP[index].load(Ordering::Relaxed);
    Setup { socket: field(0), secret: field(1), interval: field(2), waits_for_libraries: field(3) != 0 }
}

#[derive(Clone, Copy)]
pub struct Ring(pub &'static Header);

#[inline(always)]
pub fn current() -> Option<Ring> {
    let state = PROCESS.state.load(Ordering::Acquire);
    // SAFETY: that is the address of a ring, and none is ever unmapped.
    (state > OFF).then(|| Ring(unsafe { &*(state as *const Header) }))
}

/// The ring, which is made first if need be.
#[inline(always)]
pub fn connect(thread: &Thread) -> Option<Ring> {
    current().or_else(|| connect_slowly(thread))
}

#[cold]
fn connect_slowly(thread: &Thread) -> Option<Ring> {
    let is_off = PROCESS.state.load(Ordering::Relaxed) == OFF;
    if is_off || thread.is_writing.get() || (setup().socket == 0 && !system::has_environment()) {
        return None;
    }
    thread.is_writing.set(true);
    if PROCESS.state.compare_exchange(UNCONNECTED, CONNECTING, Ordering::AcqRel, Ordering::Acquire).is_ok() {
        PROCESS.state.store(make_ring().unwrap_or(OFF), Ordering::Release);
    }
    while PROCESS.state.load(Ordering::Acquire) == CONNECTING {
        system::nap();
    }
    thread.is_writing.set(false);
    // To a new ring, all libraries are new.
    thread.met_library.set(true);
    current()
}

fn read_setup() -> Option<()> {
    let mut fields = system::variable(protocol::VARIABLE.to_bytes())?.split(|&byte| byte == b':');
    for field in &SETUP {
        let append = |number: u64, &digit: &u8| Some(number << 4 | u64::from(char::from(digit).to_digit(16)?));
        field.store(fields.next()?.iter().try_fold(0, append)?, Ordering::Relaxed);
    }
    Some(())
}

fn make_ring() -> Option<usize> {
    const WIPE_ON_FORK: usize = 18;
    const CLOSE_ON_EXEC_AND_SEALABLE: usize = 1 | 2;
    const ADD_SEALS: usize = 1033;
    const SEAL_SHRINK: usize = 2;
    const READ_WRITE: usize = 1 | 2;
    /// Its pages are all there from the start, so that they are not taken for the program's page faults.
    const SHARED_AND_POPULATED: usize = 1 | 0x8000;
    const FILE_SIZE_LIMIT: usize = 1;
    if setup().socket == 0 {
        read_setup()?;
    }
    let bytes = setup().ring_bytes();
    let socket = reach_recorder().ok()?;
    let mut limits = [0usize; 2];
    // SAFETY: the pointers are to our own data, of the sizes that the calls want, and the mapping is a new one.
    unsafe {
        call(system::MADVISE, [&raw const PROCESS as usize, size_of::<Process>(), WIPE_ON_FORK]).ok()?;
        // To go past this limit would kill the program with a signal.
        call(system::GETRLIMIT, [FILE_SIZE_LIMIT, &raw mut limits as usize]).ok().filter(|_| limits[0] >= bytes)?;
        let file = call(system::MEMFD_CREATE, [c"trace-heap".as_ptr() as usize, CLOSE_ON_EXEC_AND_SEALABLE]).ok()?;
        let file = Descriptor(file);
        call(system::FTRUNCATE, [file.0, bytes]).ok()?;
        call(system::FCNTL, [file.0, ADD_SEALS, SEAL_SHRINK]).ok()?;
        let ring = call(system::MMAP, [0, bytes, READ_WRITE, SHARED_AND_POPULATED, file.0, 0]).ok()?;
        send(&socket, &file).map(|()| ring)
    }
}

/// Fails with [`system::REFUSED`] once the recorder is gone.
fn reach_recorder() -> Result<Descriptor, usize> {
    const UNIX: u8 = 1;
    const DATAGRAMS_CLOSED_ON_EXEC: usize = 2 | 0o2_000_000;
    let mut address = [0; 30];
    address[0] = UNIX;
    address[3..].copy_from_slice(&setup().socket_name());
    // SAFETY: the address is as long as is said.
    unsafe {
        let socket = Descriptor(call(system::SOCKET, [UNIX.into(), DATAGRAMS_CLOSED_ON_EXEC])?);
        call(system::CONNECT, [socket.0, address.as_ptr() as usize, address.len()]).map(|_| socket)
    }
}

fn send(socket: &Descriptor, file: &Descriptor) -> Option<()> {
    const SOCKET_LEVEL_RIGHTS: usize = 1 | 1 << 32;
    const NO_SIGNAL: usize = 0x4000;
    let body = [setup().secret, system::now()];
    // These are C's `iovec`, a `cmsghdr` with one descriptor, and `msghdr`.
    let part = [body.as_ptr() as usize, size_of_val(&body)];
    let control = [20, SOCKET_LEVEL_RIGHTS, file.0];
    let message = [0, 0, part.as_ptr() as usize, 1, control.as_ptr() as usize, size_of_val(&control), 0];
    loop {
        // SAFETY: all that the message points to outlives the call.
        match unsafe { call(system::SENDMSG, [socket.0, message.as_ptr() as usize, NO_SIGNAL]) } {
            Err(system::INTERRUPTED) => {}
            outcome => return outcome.ok().map(drop),
        }
    }
}

/// Slots in a row that one thread has reserved, and must fill.
pub struct Reservation<'a> {
    ring: Ring,
    thread: &'a Thread,
    was_writing: bool,
    position: u64,
    time: u64,
}

impl Ring {
    /// Waits for room. `None` if there will be none.
    #[inline(always)]
    pub fn reserve(self, thread: &Thread, count: u64) -> Option<Reservation<'_>> {
        let header = self.0;
        let time = thread.now();
        let was_writing = thread.is_writing.replace(true);
        loop {
            let head = header.head.0.load(Ordering::Relaxed);
            if head + count <= header.tail.0.load(Ordering::Acquire) + setup().slots() {
                if header.head.0.compare_exchange_weak(head, head + count, Ordering::Relaxed, Ordering::Relaxed).is_ok()
                {
                    return Some(Reservation { ring: self, thread, was_writing, position: head, time });
                }
            } else if was_writing || !self.nap() {
                header.lost.0.fetch_add(1, Ordering::Relaxed);
                thread.is_writing.set(was_writing);
                return None;
            }
        }
    }

    /// Gives the recorder a moment. If it has finished or died, turns recording off for good and returns false.
    #[cold]
    fn nap(self) -> bool {
        let is_time_to_check = self.0.naps.0.fetch_add(1, Ordering::Relaxed) % 128 == 127;
        if self.0.is_closed.0.load(Ordering::Relaxed) != 0
            || (is_time_to_check && reach_recorder().err() == Some(system::REFUSED))
        {
            PROCESS.state.store(OFF, Ordering::Release);
        }
        system::nap();
        current().is_some()
    }

    /// Waits until the recorder has read all that there is so far.
    #[cold]
    pub fn wait_until_read(self, thread: &Thread) {
        let head = self.0.head.0.load(Ordering::Relaxed);
        while !thread.is_writing.get() && self.0.tail.0.load(Ordering::Relaxed) < head && self.nap() {}
    }
}

impl Reservation<'_> {
    /// Fills the next slot.
    #[inline(always)]
    pub fn put(&mut self, tag: Tag, words: [u64; 4]) {
        let slots = setup().slots();
        let first = core::ptr::from_ref(self.ring.0).wrapping_add(1).cast::<Slot>();
        // SAFETY: that many slots follow the header.
        let slot = unsafe { &*first.add((self.position & (slots - 1)) as usize) };
        slot.time.store(self.time, Ordering::Relaxed);
        slot.words.iter().zip(words).for_each(|(place, word)| place.store(word, Ordering::Relaxed));
        slot.tag.store(Tag { tid: self.thread.id.get(), ..tag }.pack(self.position, slots), Ordering::Release);
        self.position += 1;
    }
}

impl Drop for Reservation<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.thread.is_writing.set(self.was_writing);
    }
}
