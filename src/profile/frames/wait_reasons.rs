//! The functions whose names say what a thread waited for, or that it was interrupted.

use std::fmt;

/// What a thread's time went on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WaitReason {
    Mutex,
    Condition,
    Join,
    /// One of those three, with nothing to say which.
    Futex,
    Sleep,
    PipeOrSocket,
    Terminal,
    Disk,
    /// One of those three, likewise.
    ReadOrWrite,
    FileLock,
    Child,
    Signal,
    PageFault,
    Blocked,
    Ready,
    Running,
    Unknown,
}

impl WaitReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Condition => "condition",
            Self::Join => "join",
            Self::Futex => "futex",
            Self::Sleep => "sleep",
            Self::PipeOrSocket => "pipe or socket",
            Self::Terminal => "terminal",
            Self::Disk => "disk",
            Self::ReadOrWrite => "read or write",
            Self::FileLock => "file lock",
            Self::Child => "child",
            Self::Signal => "signal",
            Self::PageFault => "page fault",
            Self::Blocked => "blocked",
            Self::Ready => "ready but not running",
            Self::Running => "running",
            Self::Unknown => "unknown",
        }
    }

    pub fn is_lock(self) -> bool {
        matches!(
            self,
            Self::Mutex | Self::Condition | Self::Join | Self::Futex
        )
    }

    /// Whether a thread that waits so has chosen to: it has nothing to do until then.
    pub fn is_idleness(self) -> bool {
        matches!(
            self,
            Self::Condition
                | Self::Join
                | Self::Sleep
                | Self::Child
                | Self::Signal
                | Self::Terminal
        )
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How far a clue is to be trusted over the others on its stack. Of equals, the innermost decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// Many kinds of wait pass through it.
    Vague,
    /// What the program called.
    Call,
    Primitive,
    /// A runtime's lock, which is made of primitives of another kind.
    Compound,
    /// What the kernel did.
    Kernel,
    /// A page fault goes on to wait for the disk or for a lock.
    Fault,
}

#[derive(Debug, Clone, Copy)]
pub struct WaitHint {
    pub cause: WaitReason,
    pub rank: Confidence,
}

/// Names with spaces between them. A `*` stands for anything, and leading underscores are ignored.
type Names = &'static str;

const LINUX: [(Confidence, WaitReason, Names); 9] = [
    (
        Confidence::Fault,
        WaitReason::PageFault,
        "handle_mm_fault do_user_addr_fault *exc_page_fault do_page_fault do_mem_abort",
    ),
    (
        Confidence::Kernel,
        WaitReason::Child,
        "do_wait kernel_wait4 kernel_waitid kernel_clone do_fork",
    ),
    (
        Confidence::Kernel,
        WaitReason::Sleep,
        "do_nanosleep hrtimer_nanosleep*",
    ),
    (
        Confidence::Kernel,
        WaitReason::PipeOrSocket,
        "*pipe_read *pipe_write pipe_wait* wait_for_partner unix_stream_* unix_wait_for_peer sk_wait_data \
         sk_stream_wait_* sock_recvmsg sock_sendmsg sock_read_iter sock_write_iter skb_wait_for_more_packets \
         inet_csk_accept do_accept sys_connect ep_poll do_epoll_wait do_sys_poll do_select eventfd_read",
    ),
    (
        Confidence::Kernel,
        WaitReason::Terminal,
        "n_tty_read n_tty_write",
    ),
    (
        Confidence::Kernel,
        WaitReason::Disk,
        "io_schedule* folio_wait_* wait_on_page_* submit_bio_wait vfs_fsync* ksys_sync balance_dirty_pages* \
         filemap_read iomap_dio_rw blk_* jbd2_* ext4_* xfs_* xlog_* btrfs_* f2fs_* nfs_* fuse_*",
    ),
    (
        Confidence::Kernel,
        WaitReason::FileLock,
        "locks_lock_inode_wait fcntl_setlk flock_lock_inode_wait",
    ),
    (
        Confidence::Kernel,
        WaitReason::Signal,
        "do_sigtimedwait sigsuspend *sys_pause do_signal_stop signalfd_read",
    ),
    (
        Confidence::Vague,
        WaitReason::Futex,
        "futex_* do_futex *sys_futex",
    ),
];

/// Functions of C libraries and of runtimes that are in no namespace.
const PLAIN: [(Confidence, WaitReason, Names); 12] = [
    (
        Confidence::Compound,
        WaitReason::Mutex,
        "take_gil PyMutex_Lock* PyMutex_LockTimed",
    ),
    (
        Confidence::Primitive,
        WaitReason::Mutex,
        "lll_lock_wait* lll_mutex_lock* pthread_mutex_*lock* pthread_rwlock_*lock* mtx_lock mtx_timedlock \
         gthread_mutex_lock pthread_once_slow cxa_guard_acquire",
    ),
    (
        Confidence::Primitive,
        WaitReason::Condition,
        "pthread_cond_*wait* pthread_barrier_wait cnd_wait cnd_timedwait sem_*wait new_sem_wait* gomp_*barrier_wait*",
    ),
    (
        Confidence::Primitive,
        WaitReason::Join,
        "pthread_*join* thrd_join",
    ),
    (
        Confidence::Call,
        WaitReason::Child,
        "wait waitpid waitid wait3 wait4 vfork posix_spawn*",
    ),
    (
        Confidence::Call,
        WaitReason::Sleep,
        "sleep usleep nanosleep clock_nanosleep thrd_sleep",
    ),
    (
        Confidence::Call,
        WaitReason::PipeOrSocket,
        "recv recvfrom recvmsg recvmmsg send sendto sendmsg accept accept4 connect poll ppoll select pselect \
         epoll_wait epoll_pwait* sbwait",
    ),
    (
        Confidence::Call,
        WaitReason::Disk,
        "fsync fdatasync msync sync syncfs pread* pwrite* bio_wait",
    ),
    (Confidence::Call, WaitReason::FileLock, "flock lockf"),
    (
        Confidence::Call,
        WaitReason::Signal,
        "pause sigwait* sigtimedwait sigsuspend",
    ),
    (
        Confidence::Call,
        WaitReason::ReadOrWrite,
        "read readv write writev",
    ),
    (Confidence::Vague, WaitReason::Futex, "futex_*"),
];

/// Parts of the names of functions in namespaces: Rust's, C++'s, Java's and OSv's.
const SCOPED: [(Confidence, WaitReason, Names); 8] = [
    (Confidence::Fault, WaitReason::PageFault, "mmu::vm_fault"),
    (
        Confidence::Compound,
        WaitReason::PipeOrSocket,
        "pipe_buffer::",
    ),
    (
        Confidence::Compound,
        WaitReason::Mutex,
        "ObjectMonitor::enter ObjectMonitor::EnterI RawMutex::lock_slow RawRwLock::lock_",
    ),
    (
        Confidence::Primitive,
        WaitReason::Mutex,
        "Mutex::lock_contended RwLock::read_contended RwLock::write_contended lockfree::mutex::lock rwlock::",
    ),
    (
        Confidence::Primitive,
        WaitReason::Condition,
        "Condvar::wait Parker::park std::thread::park std::sync::mpmc:: std::condition_variable::wait \
         __atomic_futex_unsigned_base:: condvar::wait waitqueue::wait semaphore::wait",
    ),
    (
        Confidence::Primitive,
        WaitReason::Join,
        "std::thread::join Thread::join sched::thread::join",
    ),
    (
        Confidence::Call,
        WaitReason::Sleep,
        "sched::thread::sleep std::thread::sleep",
    ),
    (Confidence::Vague, WaitReason::Futex, "futex::futex_wait"),
];

/// What lies between a program and its waits where all is one binary, as in OSv or a static program.
const PLUMBING: Names = "sched::* lockfree::* do_wait_until* wait_until* wait_record::* waiter::* condvar* lock_guard* \
                         pthread_* mutex_* syscall* *syscall_cancel*";

const INTERRUPT_ENTRIES: Names = "asm_sysvec_* sysvec_* asm_common_interrupt common_interrupt do_IRQ ret_from_intr \
                                  *apic_timer_interrupt irq_exit irq_exit_rcu el0_interrupt el1_interrupt el1h_64_irq* el0t_64_irq* \
                                  interrupt interrupt_entry_common interrupt_descriptor_table::invoke_interrupt*";
const TIMERS: Names = "hrtimer_wakeup hrtimer_interrupt hrtimer_run_queues process_timeout call_timer_fn \
                       run_timer_softirq sched::timer_list::fired* sched::timer_base::expire* sched::thread::timer_fired*";
/// Where a thread does the deferred work that it caused itself, as when it sends to a local socket.
const OWN_SOFT_WORK: Names = "local_bh_enable_ip do_softirq";

fn is_among(name: &str, names: Names) -> bool {
    let name = name.trim_start_matches("__GI_").trim_start_matches('_');
    let name = name.strip_prefix("libc_").unwrap_or(name);
    // What follows is a version, or a compiler's mark on a copy.
    let name = name.split(['@', '.']).next().unwrap_or(name);
    names.split_whitespace().any(|pattern| fits(name, pattern))
}

fn fits(name: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return name == pattern;
    };
    let Some(after) = name.strip_prefix(start) else {
        return false;
    };
    match rest.strip_suffix('*') {
        Some(middle) => after.contains(middle),
        None => after.ends_with(rest),
    }
}

fn look_up(
    table: &[(Confidence, WaitReason, Names)],
    is_match: impl Fn(Names) -> bool,
) -> Option<WaitHint> {
    table
        .iter()
        .find(|(_, _, names)| is_match(names))
        .map(|&(rank, cause, _)| WaitHint { cause, rank })
}

pub fn in_linux(name: &str) -> Option<WaitHint> {
    look_up(&LINUX, |names| is_among(name, names))
}

/// `name` has its namespaces before it.
pub fn in_library(name: &str) -> Option<WaitHint> {
    if !name.contains("::") {
        return look_up(&PLAIN, |names| is_among(name, names));
    }
    // Rust writes a method as `<Type>::name` too. A template's arguments are no part of what it does.
    let name = name.trim_start_matches('<').replacen(">::", "::", 1);
    let head = name.split(['<', '(']).next().unwrap_or_default();
    look_up(&SCOPED, |parts| {
        parts.split_whitespace().any(|part| head.contains(part))
    })
}

pub fn is_plumbing(name: &str) -> bool {
    is_among(name.trim_start_matches("void "), PLUMBING)
}

/// What a function on a waker's stack shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WakerHint {
    InterruptEntry,
    Timer,
    OwnSoftWork,
}

pub fn of_waker(name: &str) -> Option<WakerHint> {
    let table = [
        (WakerHint::InterruptEntry, INTERRUPT_ENTRIES),
        (WakerHint::Timer, TIMERS),
        (WakerHint::OwnSoftWork, OWN_SOFT_WORK),
    ];
    table
        .into_iter()
        .find(|(_, names)| is_among(name, names))
        .map(|(clue, _)| clue)
}
