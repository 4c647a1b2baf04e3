//! What `/proc` says of a process. A process that has ended, or that we may not look at, gives
//! nothing.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::diagnostics::ProcessName;
use crate::input::shared::maps::MapsLine;
use crate::model::{CpuTime, SECOND};
use crate::record::records::{ResidentSize, TaskId};

/// What `/proc/PID/task/TID/stat` says.
pub struct TaskStat {
    pub name: String,
    pub state: char,
    pub parent: u32,
    /// Whether it has not called `exec` since it was forked.
    pub is_fork: bool,
    /// Whether it has begun to exit.
    pub is_exiting: bool,
    /// What `wait` will give its parent, once it has begun to exit.
    pub exit_status: u32,
    /// The RSS of its process.
    pub resident_bytes: u64,
    pub threads: u32,
    /// The CPU that it last ran on.
    pub cpu: u32,
    /// The task's own CPU time, in steps of 10 ms.
    pub cpu_time: CpuTime,
    /// The CPU time of the children that its process has waited for, in steps of 10 ms.
    pub cpu_time_of_children: CpuTime,
    /// The address at which the main stack starts, which is that of `argc`.
    pub stack_start: u64,
}

/// What `/proc/PID/task/TID/schedstat` says, in nanoseconds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SchedulerCounters {
    pub on_cpu: u64,
    /// The time in the run queue. A stay there is counted once it is over.
    pub runnable: u64,
}

impl TaskStat {
    pub fn of(task: TaskId) -> Option<Self> {
        Self::parse(&read(task, "stat")?)
    }

    /// The figures of a whole process, which include those of its threads that have ended.
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::parse(&read_file(format!("/proc/{pid}/stat").as_ref())?)
    }

    fn parse(text: &str) -> Option<Self> {
        const PF_EXITING: u64 = 4;
        const PF_FORKNOEXEC: u64 = 0x40;
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let field = |index| rest.split([' ', '\n']).nth(index)?.parse::<u64>().ok();
        let cpu_time_at = |index| {
            Some(CpuTime {
                user: field(index)? * nanoseconds_per_tick(),
                kernel: field(index + 1)? * nanoseconds_per_tick(),
            })
        };
        Some(Self {
            name: name.to_owned(),
            state: rest.chars().next()?,
            parent: field(1)? as u32,
            is_fork: field(6)? & PF_FORKNOEXEC != 0,
            threads: field(17)? as u32,
            is_exiting: field(6)? & PF_EXITING != 0,
            exit_status: field(49).unwrap_or(0) as u32,
            resident_bytes: field(21).unwrap_or(0) * page_bytes() as u64,
            cpu: field(36).unwrap_or(0) as u32,
            cpu_time: cpu_time_at(11)?,
            cpu_time_of_children: cpu_time_at(13)?,
            stack_start: field(25).unwrap_or(0),
        })
    }

    pub fn is_asleep(&self) -> bool {
        matches!(self.state, 'S' | 'D')
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

pub fn path(task: TaskId, name: &str) -> PathBuf {
    format!("/proc/{}/task/{}/{name}", task.pid, task.tid).into()
}

/// Reads the file `name` in a thread's `/proc` folder.
pub fn read(task: TaskId, name: &str) -> Option<String> {
    read_file(&path(task, name))
}

/// Reads a file that the kernel makes up. Its size shows as 0, so without a buffer to start from it
/// would be read 32 bytes at first, and a `status` would take eight system calls.
pub fn read_file(path: &Path) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The value of `key` in the text of a `status` file.
pub fn field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
        .map(str::trim)
}

/// The value of the sysctl `kernel.NAME`.
pub fn kernel_sysctl(name: &str) -> Option<String> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()
        .map(|text| text.trim().to_owned())
}

pub fn page_bytes() -> usize {
    // SAFETY: `sysconf` takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The numbers among the names in a folder.
fn ids_in(folder: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn threads(pid: u32) -> Vec<TaskId> {
    ids_in(&format!("/proc/{pid}/task"))
        .into_iter()
        .map(|tid| TaskId { pid, tid })
        .collect()
}

/// The processes that `threads`, which are all those of `pid`, have started.
pub fn children(pid: u32, threads: &[TaskId]) -> Vec<u32> {
    if Path::new("/proc/thread-self/children").exists() {
        let lists: String = threads
            .iter()
            .filter_map(|&task| read(task, "children"))
            .collect();
        return lists
            .split(' ')
            .filter_map(|word| word.parse().ok())
            .collect();
    }
    processes_where(|status| status.parent == pid)
}

pub fn own_children() -> Vec<u32> {
    children(std::process::id(), &threads(std::process::id()))
}

/// `roots` and all that descends from them, but not the recorder, which may be among that.
pub fn with_descendants(mut roots: Vec<u32>) -> BTreeSet<u32> {
    let mut all = BTreeSet::new();
    while let Some(pid) = roots.pop() {
        if pid != std::process::id() && all.insert(pid) {
            roots.extend(children(pid, &threads(pid)));
        }
    }
    all
}

pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    let parent_of = |&pid: &u32| {
        TaskStat::of(TaskId::main(pid))
            .map(|status| status.parent)
            .filter(|&parent| parent != 0)
    };
    std::iter::successors(parent_of(&pid), parent_of).any(|parent| parent == ancestor)
}

pub fn name_of(pid: u32) -> ProcessName {
    ProcessName {
        pid,
        name: TaskStat::of(TaskId::main(pid)).map_or("a process".to_owned(), |status| status.name),
    }
}

pub fn processes_where(is_wanted: impl Fn(&TaskStat) -> bool) -> Vec<u32> {
    let mut pids = ids_in("/proc");
    pids.retain(|&pid| TaskStat::of(TaskId::main(pid)).is_some_and(|status| is_wanted(&status)));
    pids
}

/// A process runs on after its first thread has ended, for as long as it has others.
pub fn is_running(pid: u32) -> bool {
    let seems_to_run = || {
        TaskStat::of(TaskId::main(pid))
            .is_some_and(|status| !status.has_ended() || status.threads > 1)
    };
    // A thread that calls `exec` takes the place of the first, and a look at that moment can find
    // only the dead one.
    seems_to_run() || seems_to_run()
}

/// Whether a thread has ended, is about to, or has been sent a signal that will end it.
pub fn is_dying(task: TaskId) -> bool {
    has_signal_to_take(task) || TaskStat::of(task).is_none_or(|status| status.is_exiting)
}

/// A process's arguments, each with a zero byte after it. It has none while `exec` is under way.
pub fn command_line(pid: u32) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/cmdline"))
        .ok()
        .filter(|words| !words.is_empty())
}

/// The bytes in a value such as `12 kB`.
pub fn kibibytes(value: &str) -> Option<u64> {
    Some(value.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// A process's resident size, in which a page counts in full however many processes have it.
pub fn resident(pid: u32) -> Option<ResidentSize> {
    // A first thread that has ended shows no memory, but the others do.
    let of_others = || threads(pid).into_iter().find_map(resident_size);
    resident_size(TaskId::main(pid)).or_else(of_others)
}

/// The resident size of the process of `task`, unless that thread has ended.
pub fn resident_size(task: TaskId) -> Option<ResidentSize> {
    let status = read(task, "status")?;
    let bytes = |key| kibibytes(field(&status, key)?);
    Some(ResidentSize {
        anonymous: bytes("RssAnon")?,
        files: bytes("RssFile")?,
        shared: bytes("RssShmem")?,
        peak: bytes("VmHWM")?,
    })
}

/// Each mapping of a process, with the bytes of anonymous memory that are resident in it.
pub fn anonymous_memory(pid: u32) -> Vec<(Range<u64>, u64)> {
    let mut mappings: Vec<(Range<u64>, u64)> = Vec::new();
    for line in read(TaskId::main(pid), "smaps").unwrap_or_default().lines() {
        match field(line, "Anonymous").and_then(kibibytes) {
            Some(bytes) => mappings
                .last_mut()
                .into_iter()
                .for_each(|mapping| mapping.1 = bytes),
            None => mappings
                .extend(MapsLine::parse(line).map(|mapping| (mapping.start..mapping.end, 0))),
        }
    }
    mappings
}

/// Whether a process runs in its parent's memory, as after `vfork`.
pub fn has_parents_memory(pid: u32) -> bool {
    const KCMP_VM: libc::c_int = 1;
    TaskStat::of(TaskId::main(pid)).is_some_and(|task| {
        // SAFETY: this kind of comparison takes no pointers.
        task.is_fork
            && unsafe { libc::syscall(libc::SYS_kcmp, pid, task.parent, KCMP_VM, 0, 0) } == 0
    })
}

/// The process that has the thread `tid`.
pub fn process_of(tid: u32) -> Option<u32> {
    field(&read(TaskId::main(tid), "status")?, "Tgid")?
        .parse()
        .ok()
}

/// A process's id in its own pid namespace, which differs from ours for it inside a container.
pub fn namespace_pid(pid: u32) -> Option<u32> {
    namespace_id(TaskId::main(pid))
}

fn namespace_id(task: TaskId) -> Option<u32> {
    field(&read(task, "status")?, "NSpid")?
        .split_whitespace()
        .next_back()?
        .parse()
        .ok()
}

/// Our id for the thread that process `pid` knows as `namespace_tid`.
pub fn find_namespaced_tid(pid: u32, namespace_tid: u32) -> Option<u32> {
    threads(pid)
        .into_iter()
        .rfind(|&task| namespace_id(task) == Some(namespace_tid))
        .map(|task| task.tid)
}

/// Whether a process has `address` mapped, or `None` if its mappings may not be read.
pub fn has_mapping_at(pid: u32, address: u64) -> Option<bool> {
    let maps = read(TaskId::main(pid), "maps")?;
    Some(
        maps.lines()
            .filter_map(MapsLine::parse)
            .any(|line| (line.start..line.end).contains(&address)),
    )
}

fn nanoseconds_per_tick() -> u64 {
    // SAFETY: `sysconf` takes no pointers.
    SECOND / unsafe { libc::sysconf(libc::_SC_CLK_TCK) }.max(1) as u64
}

/// A thread's time on a CPU and in the run queue. The first is exact while the thread is off its
/// CPU. A kernel without the scheduler's statistics gives it in steps of 10 ms, and lacks the
/// second.
pub fn scheduler_counters(task: TaskId) -> Option<SchedulerCounters> {
    let exact = || {
        let text = read(task, "schedstat")?;
        let mut numbers = text.split(' ').map_while(|word| word.parse().ok());
        Some(SchedulerCounters {
            on_cpu: numbers.next()?,
            runnable: numbers.next()?,
        })
    };
    let coarse = || {
        Some(SchedulerCounters {
            on_cpu: TaskStat::of(task)?.cpu_time.total(),
            runnable: 0,
        })
    };
    if has_scheduler_statistics() {
        exact()
    } else {
        coarse()
    }
}

pub fn has_scheduler_statistics() -> bool {
    static HAS_THEM: LazyLock<bool> =
        LazyLock::new(|| run_count(TaskId::main(std::process::id())) > Some(0));
    *HAS_THEM
}

/// The nanoseconds that a thread has spent on a CPU.
pub fn cpu_time(task: TaskId) -> Option<u64> {
    Some(scheduler_counters(task)?.on_cpu)
}

/// How often a thread has been put on a CPU.
pub fn run_count(task: TaskId) -> Option<u64> {
    read(task, "schedstat")?
        .split_whitespace()
        .nth(2)?
        .parse()
        .ok()
}

/// How often a thread has gone to sleep.
pub fn sleep_count(task: TaskId) -> Option<u64> {
    field(&read(task, "status")?, "voluntary_ctxt_switches")?
        .parse()
        .ok()
}

/// The CPUs that are online. A virtual machine may have room for a hundred more.
pub fn online_cpus() -> Vec<u32> {
    let listed = std::fs::read_to_string("/sys/devices/system/cpu/online")
        .ok()
        .and_then(|list| cpu_list(list.trim()));
    listed.unwrap_or_else(|| {
        let statistics = std::fs::read_to_string("/proc/stat").unwrap_or_default();
        statistics
            .lines()
            .filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok())
            .collect()
    })
}

/// The numbers in a list such as `0-3,8`.
fn cpu_list(list: &str) -> Option<Vec<u32>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(
        list.split(',')
            .map(range)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect(),
    )
}

/// Whether the process of `task` has a live thread besides it.
pub fn has_other_threads(task: TaskId) -> bool {
    let is_alive = |other| TaskStat::of(other).is_some_and(|status| !status.has_ended());
    threads(task.pid)
        .into_iter()
        .any(|other| other != task && is_alive(other))
}

/// Whether a signal is pending for a thread or its process, and the thread does not block it.
pub fn has_signal_to_take(task: TaskId) -> bool {
    let status = read(task, "status").unwrap_or_default();
    let set = |key| field(&status, key).and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let [own, shared, blocked] = ["SigPnd", "ShdPnd", "SigBlk"].map(|key| set(key).unwrap_or(0));
    (own | shared) & !blocked != 0
}
