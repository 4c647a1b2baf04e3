//! Makes the shared memory that the recorded processes write to.
//!
//! It is a file, since that is what a new program can still reach after it has lost its
//! descriptors, its network namespace and its user. Anyone who knows the file's name may open it.
//! The name is random, the folder cannot be listed, and only the recorded processes have the name,
//! in their environment.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use memmap2::MmapRaw;
use tempfile::TempDir;

use super::heartbeat;
use super::protocol::{HeapRing, TOKEN_BYTES};

pub const FOLDER_PREFIX: &str = "trace-heap-ring-";

/// Owns the ring's file and mapping. Dropping it tells the writers that the recording is over.
pub struct SharedRing {
    memory: Arc<RingMapping>,
    /// The value for [`RING_VARIABLE`](super::protocol::RING_VARIABLE): the token, and the paths to
    /// the file.
    pub setup: OsString,
    /// The thread that holds the ring's futex, until this end of its channel is dropped. The
    /// channel tells it of long pauses.
    holder: Option<(Sender<bool>, JoinHandle<()>)>,
    file: File,
    /// The folder, and a lock on it that says that it is in use.
    folder: Option<(TempDir, File)>,
}

/// The mapped file, viewed as a [`HeapRing`].
struct RingMapping(MmapRaw);

impl Deref for RingMapping {
    type Target = HeapRing;

    #[inline(always)]
    fn deref(&self) -> &HeapRing {
        // SAFETY: the mapping is aligned and as large as a ring, which holds only atomic numbers.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl Deref for SharedRing {
    type Target = HeapRing;

    #[inline(always)]
    fn deref(&self) -> &HeapRing {
        &self.memory
    }
}

impl SharedRing {
    /// A writer gives up once the recorder has shown no sign of life for `stall_timeout`.
    pub fn new(stall_timeout: Duration) -> io::Result<Self> {
        Self::new_in(Path::new("/dev/shm"), stall_timeout)
            .or_else(|_| Self::new_in(&std::env::temp_dir(), stall_timeout))
    }

    /// Removes the file's name, for a recording in which no program opens it by that. Nothing is
    /// then left if the recorder is killed.
    pub fn unlink(&mut self) {
        self.folder = None;
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// A path to the file that holds without its name.
    pub fn path(&self) -> PathBuf {
        path_through_us(&self.file)
    }

    pub fn token(&self) -> [u8; TOKEN_BYTES] {
        bytemuck::cast(
            self.token
                .each_ref()
                .map(|word| word.load(Ordering::Relaxed)),
        )
    }

    /// Begins or ends a pause in reading, such as a scan, that writers wait for however long it is.
    pub fn set_long_pause(&self, has_begun: bool) {
        if let Some((sender, _)) = &self.holder {
            sender.send(has_begun).ok();
        }
    }

    fn new_in(parent: &Path, stall_timeout: Duration) -> io::Result<Self> {
        remove_abandoned(parent);
        let folder = tempfile::Builder::new()
            .prefix(FOLDER_PREFIX)
            .tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        lock.set_permissions(PermissionsExt::from_mode(0o711))?;
        let token: String = [0, 1]
            .map(|half| format!("{:016x}", RandomState::new().hash_one(half)))
            .concat();
        let path = folder.path().join(&token);
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(&path)?;
        file.set_permissions(PermissionsExt::from_mode(0o666))?;
        // A page for which there was no room would kill the program that first wrote to it.
        nix::fcntl::posix_fallocate(&file, 0, size_of::<HeapRing>() as _)?;
        file.write_all_at(token.as_bytes(), 0)?;
        let memory = Arc::new(RingMapping(MmapRaw::map_raw(&file)?));
        let nanoseconds = stall_timeout.as_nanos() as u64;
        memory.stall_timeout.store(nanoseconds, Ordering::Relaxed);

        // The second path serves a child that has a `/dev` or a `/tmp` of its own.
        let mut setup = OsString::from(token + ":");
        setup.extend([path, ":".into(), path_through_us(&file)].map(PathBuf::into_os_string));
        Ok(Self {
            holder: Some(hold_futex(memory.clone(), stall_timeout)?),
            memory,
            setup,
            file,
            folder: Some((folder, lock)),
        })
    }
}

fn path_through_us(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

impl Drop for SharedRing {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.holder.take() {
            drop(sender);
            thread.join().ok();
        }
    }
}

/// Starts a thread that owns the ring's robust futex. The kernel marks that when the thread ends,
/// even by SIGKILL, so a program learns without a system call that nobody reads any more. The
/// thread also makes the [`heartbeat`].
///
/// A robust `pthread_mutex_t` would keep pointers of ours in memory that the program can write to.
fn hold_futex(
    memory: Arc<RingMapping>,
    stall_timeout: Duration,
) -> io::Result<(Sender<bool>, JoinHandle<()>)> {
    /// The kernel's `robust_list_head`, and the one entry of its circular list.
    #[repr(C)]
    #[derive(Default)]
    struct RobustList {
        first: usize,
        futex_offset: usize,
        pending: usize,
        entry: usize,
    }
    let (sender, long_pauses) = channel();
    let (started, has_started) = channel::<()>();
    let builder = std::thread::Builder::new().name("heartbeat".into());
    let thread = builder.spawn(move || {
        // The kernel reads the list after the thread's own code has ended.
        let list: &mut RobustList = Box::leak(Box::default());
        list.first = &raw const list.entry as usize;
        list.entry = &raw const *list as usize;
        list.futex_offset = (memory.recorder.as_ptr() as usize).wrapping_sub(list.first);
        memory
            .recorder
            .store(nix::unistd::gettid().as_raw() as u32, Ordering::Relaxed);
        // SAFETY: the list lasts for good, the ring is unmapped only after this thread is joined,
        // and the thread takes no robust mutex of the C library's.
        unsafe {
            libc::syscall(
                libc::SYS_set_robust_list,
                &raw const *list,
                std::mem::offset_of!(RobustList, entry),
            )
        };
        drop(started);
        heartbeat::beat(&memory, stall_timeout, &long_pauses);
    })?;
    has_started.recv().ok();
    Ok((sender, thread))
}

/// Removes the rings that killed recorders of this user have left, since they hold memory.
fn remove_abandoned(parent: &Path) {
    /// The age at which an unlocked folder counts as abandoned. A younger one may be about to be
    /// locked.
    const OLD: Duration = Duration::from_secs(10);
    let is_abandoned = |path: &PathBuf| {
        let is_ours_and_old = path.symlink_metadata().is_ok_and(|metadata| {
            let is_old = metadata
                .modified()
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > OLD));
            metadata.is_dir() && metadata.uid() == nix::unistd::geteuid().as_raw() && is_old
        });
        is_ours_and_old && File::open(path).is_ok_and(|folder| folder.try_lock().is_ok())
    };
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let rings = entries.filter(|entry| {
        entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(FOLDER_PREFIX.as_bytes())
    });
    for folder in rings.map(|entry| entry.path()).filter(is_abandoned) {
        std::fs::remove_dir_all(folder).ok();
    }
}
