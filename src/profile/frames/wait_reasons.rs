//! Tables of the function names that show what a thread waited for, or what woke it.

use std::fmt;

/// Why a thread was waiting or, for the last few variants, what else it was doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WaitReason {
    Mutex,
    Condition,
    Join,
    /// A mutex, a condition or a join, with nothing to say which.
    Futex,
    Sleep,
    PipeOrSocket,
    Terminal,
    Disk,
    /// A pipe, a socket, a terminal or a disk, with nothing to say which.
    ReadOrWrite,
    FileLock,
    /// Waiting for a child process.
    Child,
    Signal,
    PageFault,
    /// Waiting for something that is none of the above.
    Blocked,
    /// Runnable, but waiting for a CPU.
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

    /// What a thread is doing, to follow a word such as "mostly".
    pub fn activity(self) -> &'static str {
        match self {
            Self::Mutex => "waiting for a mutex",
            Self::Condition => "waiting for a condition",
            Self::Join => "waiting for a thread to end",
            Self::Futex => "waiting on a futex",
            Self::Sleep => "sleeping",
            Self::PipeOrSocket => "waiting for a pipe or a socket",
            Self::Terminal => "waiting for the terminal",
            Self::Disk => "waiting for the disk",
            Self::ReadOrWrite => "waiting to read or write",
            Self::FileLock => "waiting for a file lock",
            Self::Child => "waiting for a child process",
            Self::Signal => "waiting for a signal",
            Self::PageFault => "waiting for a page fault",
            Self::Blocked | Self::Ready | Self::Running => self.name(),
            Self::Unknown => "doing something unknown",
        }
    }

    pub fn is_lock(self) -> bool {
        matches!(
            self,
            Self::Mutex | Self::Condition | Self::Join | Self::Futex
        )
    }

    /// Whether a thread waits in this way by choice, because it has nothing to do.
    pub fn is_voluntary_idle(self) -> bool {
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

/// How far a hint is trusted over the others on its stack, from least to most. Among equals, the
/// innermost decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// A function that many kinds of wait pass through, such as `futex_wait`.
    Vague,
    /// The library call that the program made, such as `read`.
    Call,
    /// A synchronisation primitive, such as `pthread_mutex_lock`.
    Primitive,
    /// A runtime's lock, which is made of primitives of another kind.
    Compound,
    /// A kernel function, which shows what the call really waited for.
    Kernel,
    /// A page fault. It outranks the wait for the disk or for a lock that it leads to.
    Fault,
}

/// The wait reason that one function on a stack suggests.
#[derive(Debug, Clone, Copy)]
pub struct WaitHint {
    pub reason: WaitReason,
    pub confidence: Confidence,
}

/// Function names separated by spaces. A `*` stands for any text, and leading underscores in a
/// function's name are ignored.
type NamePatterns = &'static str;

/// Functions of the Linux kernel.
const KERNEL_FUNCTIONS: [(Confidence, WaitReason, NamePatterns); 9] = [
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
        "*pipe_read *pipe_write pipe_wait* wait_for_partner unix_stream_* unix_wait_for_peer \
         sk_wait_data sk_stream_wait_* sock_recvmsg sock_sendmsg sock_read_iter sock_write_iter \
         skb_wait_for_more_packets inet_csk_accept do_accept sys_connect ep_poll do_epoll_wait \
         do_sys_poll do_select eventfd_read",
    ),
    (
        Confidence::Kernel,
        WaitReason::Terminal,
        "n_tty_read n_tty_write",
    ),
    (
        Confidence::Kernel,
        WaitReason::Disk,
        "io_schedule* folio_wait_* wait_on_page_* submit_bio_wait vfs_fsync* ksys_sync \
         balance_dirty_pages* filemap_read iomap_dio_rw blk_* jbd2_* ext4_* xfs_* xlog_* btrfs_* \
         f2fs_* nfs_* fuse_*",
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
const C_FUNCTIONS: [(Confidence, WaitReason, NamePatterns); 12] = [
    (
        Confidence::Compound,
        WaitReason::Mutex,
        "take_gil PyMutex_Lock* PyMutex_LockTimed",
    ),
    (
        Confidence::Primitive,
        WaitReason::Mutex,
        "lll_lock_wait* lll_mutex_lock* pthread_mutex_*lock* pthread_rwlock_*lock* mtx_lock \
         mtx_timedlock gthread_mutex_lock pthread_once_slow cxa_guard_acquire",
    ),
    (
        Confidence::Primitive,
        WaitReason::Condition,
        "pthread_cond_*wait* pthread_barrier_wait cnd_wait cnd_timedwait sem_*wait new_sem_wait* \
         gomp_*barrier_wait*",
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
        "recv recvfrom recvmsg recvmmsg send sendto sendmsg accept accept4 connect poll ppoll \
         select pselect epoll_wait epoll_pwait* sbwait",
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
const NAMESPACED_FUNCTIONS: [(Confidence, WaitReason, NamePatterns); 8] = [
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
        "Mutex::lock_contended RwLock::read_contended RwLock::write_contended \
         lockfree::mutex::lock rwlock::",
    ),
    (
        Confidence::Primitive,
        WaitReason::Condition,
        "Condvar::wait Parker::park std::thread::park std::sync::mpmc:: \
         std::condition_variable::wait __atomic_futex_unsigned_base:: condvar::wait \
         waitqueue::wait semaphore::wait",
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

/// The functions between a program and its waits. They must be known by name where everything is in
/// one binary, as in OSv or a statically linked program.
const WAIT_WRAPPERS: NamePatterns = "\
    sched::* lockfree::* do_wait_until* wait_until* wait_record::* waiter::* condvar* \
    lock_guard* pthread_* mutex_* syscall* *syscall_cancel*";

/// The functions through which Linux and OSv enter an interrupt handler.
const INTERRUPT_ENTRIES: NamePatterns = "\
    asm_sysvec_* sysvec_* asm_common_interrupt common_interrupt do_IRQ ret_from_intr \
    *apic_timer_interrupt irq_exit irq_exit_rcu el0_interrupt el1_interrupt el1h_64_irq* \
    el0t_64_irq* interrupt interrupt_entry_common \
    interrupt_descriptor_table::invoke_interrupt*";
/// The functions that run expired timers.
const TIMERS: NamePatterns = "\
    hrtimer_wakeup hrtimer_interrupt hrtimer_run_queues process_timeout call_timer_fn \
    run_timer_softirq sched::timer_list::fired* sched::timer_base::expire* \
    sched::thread::timer_fired*";
/// The functions in which a thread runs a softirq that it raised itself, as when it sends to a
/// local socket.
const OWN_SOFTIRQ: NamePatterns = "local_bh_enable_ip do_softirq";

/// Whether one of `names` matches `name`, once the C library's prefixes are removed from it.
fn is_among(name: &str, names: NamePatterns) -> bool {
    let name = name.trim_start_matches("__GI_").trim_start_matches('_');
    let name = name.strip_prefix("libc_").unwrap_or(name);
    // After `@` comes a symbol version, and after `.` a compiler's suffix such as `.isra.0`.
    let name = name.split(['@', '.']).next().unwrap_or(name);
    names
        .split_whitespace()
        .any(|pattern| matches_glob(name, pattern))
}

/// Matches a pattern that has at most one `*`, or two if the second is at its end.
fn matches_glob(name: &str, pattern: &str) -> bool {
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
    table: &[(Confidence, WaitReason, NamePatterns)],
    is_match: impl Fn(NamePatterns) -> bool,
) -> Option<WaitHint> {
    table
        .iter()
        .find(|(_, _, names)| is_match(names))
        .map(|&(confidence, reason, _)| WaitHint { reason, confidence })
}

/// The wait reason that a function of the Linux kernel suggests.
pub fn kernel_hint(name: &str) -> Option<WaitHint> {
    look_up(&KERNEL_FUNCTIONS, |names| is_among(name, names))
}

/// The wait reason that a function of a library or a runtime suggests. `name` must include its
/// namespaces.
pub fn library_hint(name: &str) -> Option<WaitHint> {
    if !name.contains("::") {
        return look_up(&C_FUNCTIONS, |names| is_among(name, names));
    }
    // Rust writes a method as `<Type>::name` too. A template's arguments are no part of what it
    // does.
    let name = name.trim_start_matches('<').replacen(">::", "::", 1);
    let head = name.split(['<', '(']).next().unwrap_or_default();
    look_up(&NAMESPACED_FUNCTIONS, |parts| {
        parts.split_whitespace().any(|part| head.contains(part))
    })
}

pub fn is_wait_wrapper(name: &str) -> bool {
    is_among(name.trim_start_matches("void "), WAIT_WRAPPERS)
}

/// What a function on a waker's stack shows about the source of the wake-up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WakerHint {
    InterruptEntry,
    Timer,
    OwnSoftirq,
}

pub fn waker_hint(name: &str) -> Option<WakerHint> {
    let table = [
        (WakerHint::InterruptEntry, INTERRUPT_ENTRIES),
        (WakerHint::Timer, TIMERS),
        (WakerHint::OwnSoftirq, OWN_SOFTIRQ),
    ];
    table
        .into_iter()
        .find(|(_, names)| is_among(name, names))
        .map(|(hint, _)| hint)
}
