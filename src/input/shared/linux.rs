//! Gives Linux's tracepoints and probes their meaning, such as a context switch or an allocation.
//! The readers of perf.data, `perf script` text and ftrace text share it.

use crate::diagnostics::{GapScope, PerfNotice, Warning};
use crate::model::{
    Addressing, AllocationLayer, AllocationSite, AttachmentKind, Catalog, Event, EventKind,
    EventName, FieldValue, KindId, Map, Meaning, Module, SpanClass, StrId, SwitchReason, Unit,
    Weight,
};

/// The module that the kernel's own code is in.
pub const KERNEL: &str = "[kernel.kallsyms]";

/// The events that `trace record` makes by polling sleeping threads, where tracepoints are
/// forbidden. They stand in for `sched_switch` and `sys_enter_futex`.
pub const POLLED_SWITCH: &str = "trace:sleep";
pub const POLLED_FUTEX: &str = "trace:futex_wait";

/// What the events of one kind mean, as decided once from the kind's name.
#[derive(Clone, Copy)]
enum LinuxEventRole {
    /// A sample, or an event that is only counted.
    Plain,
    /// A probe on the entry to the function with this name.
    Enter(StrId),
    /// A probe on the return from the function with this name.
    Leave(StrId),
    /// The entry to a system call. It has the call's name if the tracepoint is for that call alone.
    /// Otherwise each event has the call's number.
    SyscallEnter(Option<StrId>),
    /// The return from a system call, which is named as for its entry.
    SyscallExit(Option<StrId>),
    /// The `sched_switch` tracepoint, which says why the thread left and which is next.
    SchedSwitch,
    /// perf's `context-switches` counter, which says neither.
    ContextSwitch,
    /// What `perf record --off-cpu` writes for each wait, or each sum of waits.
    OffCpuTime,
    Fork,
    Exit,
    /// A wake-up. `sched_waking` fires earlier than `sched_wakeup`, and so is used where a
    /// recording has both.
    Wake {
        is_early: bool,
    },
    /// An allocation by the kernel's allocator with this name.
    Alloc(StrId),
    Free,
}

/// Gives meanings to the Linux events of one input.
#[derive(Default)]
pub struct LinuxTranslator {
    /// The role of each kind of event, indexed by [`KindId`].
    roles: Vec<LinuxEventRole>,
    has_raw_syscalls: bool,
    has_raw_exits: bool,
    has_waking: bool,
    /// The names of the system calls that have been seen, by number.
    syscalls: Map<i128, StrId>,
    /// The kind of switch, fork and exit records, once it has been declared.
    side_band: Option<KindId>,
    /// How many events have been translated.
    pub events: u64,
}

/// The unit of the periods of an event that is sampled.
pub fn period_unit(name: &str) -> Unit {
    match EventName::parse(name).bare {
        "cpu-clock" | "task-clock" | "offcpu-time" | "wall-clock" => Unit::NANOSECONDS,
        bare if bare.starts_with("sched:sched_stat_") => Unit::NANOSECONDS,
        // `trace convert` names events after weights.
        bare if Weight::from(bare).is_timed() => Unit::NANOSECONDS,
        bare if Weight::from(bare).is_memory() => {
            Weight::from(bare).fixed_unit().unwrap_or(Unit::BYTES)
        }
        "cpu-cycles" => Unit::named("cycles"),
        bare => Unit::named(bare),
    }
}

/// The module at a recorded `path` in a user process. perf gives generated code the path
/// `/tmp/perf-PID.map`.
pub fn user_module(path: &str) -> Module {
    let pid = path
        .strip_prefix("/tmp/perf-")
        .and_then(|rest| rest.strip_suffix(".map")?.parse().ok());
    Module::new(path, pid.map_or(Addressing::FileOffset, Addressing::Jit))
}

impl LinuxTranslator {
    /// Adds `kind` to the catalog, and decides from its name what its events mean.
    pub fn declare(&mut self, catalog: &mut Catalog, kind: EventKind) -> KindId {
        let parts = EventName::parse(&kind.name);
        let name = parts.bare;
        let (group, event) = parts.group_and_event();
        let mut intern = |name: &str| catalog.strings.intern(name);
        let role = match (group, event) {
            ("sched", "sched_switch") => LinuxEventRole::SchedSwitch,
            ("sched", "sched_waking" | "sched_wakeup") => LinuxEventRole::Wake {
                is_early: event == "sched_waking",
            },
            ("sched", "sched_process_fork") => LinuxEventRole::Fork,
            ("sched", "sched_process_exit") => LinuxEventRole::Exit,
            ("", "offcpu-time") => LinuxEventRole::OffCpuTime,
            ("", "context-switches" | "cs") => LinuxEventRole::ContextSwitch,
            _ if name == POLLED_SWITCH => LinuxEventRole::ContextSwitch,
            _ if name == POLLED_FUTEX => LinuxEventRole::SyscallEnter(Some(intern("futex"))),
            ("raw_syscalls", "sys_enter") => LinuxEventRole::SyscallEnter(None),
            ("raw_syscalls", "sys_exit") => LinuxEventRole::SyscallExit(None),
            ("syscalls", _) if let Some(call) = event.strip_prefix("sys_enter_") => {
                LinuxEventRole::SyscallEnter(Some(intern(call)))
            }
            ("syscalls", _) if let Some(call) = event.strip_prefix("sys_exit_") => {
                LinuxEventRole::SyscallExit(Some(intern(call)))
            }
            ("kmem", "kmalloc" | "kmalloc_node") => LinuxEventRole::Alloc(intern("kmalloc")),
            ("kmem", "kmem_cache_alloc" | "kmem_cache_alloc_node") => {
                LinuxEventRole::Alloc(intern("kmem_cache"))
            }
            ("kmem", "kfree" | "kmem_cache_free") => LinuxEventRole::Free,
            _ if let Some(entry) = name.strip_suffix("__return") => {
                LinuxEventRole::Leave(intern(entry))
            }
            _ if group.contains("probe") => LinuxEventRole::Enter(intern(name)),
            _ => LinuxEventRole::Plain,
        };
        match role {
            LinuxEventRole::Leave(span) | LinuxEventRole::SyscallExit(Some(span)) => {
                catalog.closable_spans.push(span)
            }
            LinuxEventRole::SyscallEnter(None) => self.has_raw_syscalls = true,
            LinuxEventRole::SyscallExit(None) => self.has_raw_exits = true,
            LinuxEventRole::Wake { is_early } => self.has_waking |= is_early,
            LinuxEventRole::Free => catalog.has_frees = true,
            _ => {}
        }
        catalog.has_polled_waits |= name == POLLED_SWITCH;
        self.roles
            .resize(catalog.kinds.len(), LinuxEventRole::Plain);
        self.roles.push(role);
        catalog.declare_kind(kind)
    }

    /// Makes an event the entry to a function if there is a `__return` probe with its name. This
    /// finds the probes in groups that the user named, which [`declare`](Self::declare) cannot tell
    /// from other events.
    pub fn pair_probes(&mut self, catalog: &mut Catalog) {
        for (role, kind) in self.roles.iter_mut().zip(&catalog.kinds) {
            let is_this =
                |span: &&StrId| &catalog.strings[**span] == EventName::parse(&kind.name).bare;
            if let (LinuxEventRole::Plain, Some(&span)) =
                (*role, catalog.closable_spans.iter().find(is_this))
            {
                *role = LinuxEventRole::Enter(span);
            }
        }
    }

    /// The kind for side-band records, which are not samples: switches, forks and exits.
    pub fn side_band_kind(&mut self, catalog: &mut Catalog) -> KindId {
        *self
            .side_band
            .get_or_insert_with(|| catalog.declare_kind(EventKind::side_band("context switch")))
    }

    /// Sets the meaning of a plain event, if its kind gives it one.
    #[inline(always)]
    pub fn set_meaning(&mut self, catalog: &mut Catalog, event: &mut Event<'_>) {
        self.events += 1;
        let role = self.roles[event.kind.index()];
        if !matches!(role, LinuxEventRole::Plain) {
            event.meaning = self
                .interpret(role, catalog, event)
                .unwrap_or(Meaning::Plain);
        }
    }

    /// The meaning of an event with `role`. Returns `None` if it has none, or lacks a needed field.
    fn interpret(
        &mut self,
        role: LinuxEventRole,
        catalog: &mut Catalog,
        event: &Event<'_>,
    ) -> Option<Meaning<'static>> {
        let decoder = catalog[event.kind].decoder.clone();
        let field = |name| decoder.as_ref()?.field(event.payload, name);
        let number = |name| field(name)?.as_int();
        Some(match role {
            LinuxEventRole::Plain => return None,
            LinuxEventRole::Enter(span) => Meaning::Enter(span, SpanClass::Call),
            LinuxEventRole::Leave(span) => Meaning::Leave(span, SpanClass::Call),
            // `raw_syscalls` logs every call too, and a call must not count twice.
            LinuxEventRole::SyscallEnter(Some(_)) | LinuxEventRole::SyscallExit(Some(_))
                if self.has_raw_syscalls =>
            {
                return None;
            }
            LinuxEventRole::SyscallExit(call) => Meaning::Leave(
                call.or_else(|| Some(self.syscall(catalog, number("id")?)))?,
                SpanClass::Call,
            ),
            LinuxEventRole::SyscallEnter(call) => {
                let call = call.or_else(|| Some(self.syscall(catalog, number("id")?)))?;
                match &catalog.strings[call] {
                    "exit" | "exit_group" | "rt_sigreturn" => return None,
                    "futex" | "futex_time64" => super::linux_waits::futex(catalog, event, call),
                    "futex_wait" | "futex_waitv" => Meaning::Enter(call, SpanClass::Lock),
                    _ => Meaning::Enter(call, SpanClass::Call),
                }
            }
            LinuxEventRole::SchedSwitch => Meaning::Deschedule {
                why: switch_reason(field("prev_state")),
                next: number("next_pid").map(|pid| pid as u64),
            },
            LinuxEventRole::OffCpuTime => Meaning::WasBlocked,
            LinuxEventRole::Fork => Meaning::Fork(number("child_pid")? as u64),
            LinuxEventRole::Exit => Meaning::ThreadEnd,
            LinuxEventRole::ContextSwitch => Meaning::Deschedule {
                why: SwitchReason::Blocked,
                next: None,
            },
            LinuxEventRole::Wake { is_early } if is_early || !self.has_waking => {
                super::linux_waits::wake(catalog, event)?
            }
            LinuxEventRole::Wake { .. } => return None,
            // Addresses up to 16 are NULL and the kernel's mark for an empty block.
            LinuxEventRole::Free => {
                Meaning::Free(number("ptr").filter(|&address| address > 16)? as u64)
            }
            LinuxEventRole::Alloc(allocator) => {
                let address = Some(number("ptr").filter(|&address| address > 16)? as u64);
                let requested = number("bytes_req")? as u64;
                let allocated = number("bytes_alloc").map(|size| size as u64);
                let &Event {
                    stack, thread, cpu, ..
                } = event;
                let site = catalog.site(AllocationSite {
                    stack,
                    thread,
                    cpu,
                    allocator,
                    requested,
                    allocated,
                    ..AllocationSite::default()
                });
                Meaning::Alloc {
                    site,
                    address,
                    layer: AllocationLayer::Both,
                }
            }
        })
    }

    /// The name of a system call on the recorded machine, which is taken to be x86-64 if the input
    /// does not say.
    fn syscall(&mut self, catalog: &mut Catalog, number: i128) -> StrId {
        *self.syscalls.entry(number).or_insert_with(|| {
            let name =
                usize::try_from(number)
                    .ok()
                    .and_then(|number| match catalog.host.arch.as_str() {
                        "x86_64" | "" => {
                            syscalls::x86_64::Sysno::new(number).map(|call| call.name())
                        }
                        "aarch64" | "arm64" => {
                            syscalls::aarch64::Sysno::new(number).map(|call| call.name())
                        }
                        "i386" | "i686" => {
                            syscalls::x86::Sysno::new(number).map(|call| call.name())
                        }
                        "riscv64" => syscalls::riscv64::Sysno::new(number).map(|call| call.name()),
                        arch if arch.starts_with("arm") => {
                            syscalls::arm::Sysno::new(number).map(|call| call.name())
                        }
                        _ => None,
                    });
            catalog.strings.intern(&name.map_or_else(
                || format!("syscall {number}"),
                |name| name.trim_start_matches("r#").to_owned(),
            ))
        })
    }

    /// Warns of `count` stacks that were truncated at the kernel's limit of `depth` frames.
    pub fn note_cut_stacks(&self, catalog: &mut Catalog, count: u64, depth: usize) {
        if count > 0 {
            catalog.truncated_stacks += count;
            catalog.warn(
                Warning::from(PerfNotice::StacksAtDepthLimit { count, depth })
                    .affecting(count, self.events),
            );
        }
    }

    /// Records what is known only at the end, and warns of what the recorder dropped or cut.
    pub fn finish(self, catalog: &mut Catalog) {
        if self.has_raw_exits {
            catalog.closable_spans.extend(self.syscalls.values());
        }
        if catalog.host.arch.is_empty() && !self.syscalls.is_empty() {
            catalog.warn(PerfNotice::AssumedProcessor);
        }
        if let count @ 1.. = catalog.lost_events {
            // A lost event hardly changes a sampled profile, but in a full log it may be the free
            // that matters.
            // A recorder that lists its gaps has reported any loss of heap calls there.
            let lists_gaps = catalog.host.attached(0, AttachmentKind::Gaps).is_some();
            let is_sample = self
                .roles
                .iter()
                .all(|role| matches!(role, LinuxEventRole::Plain))
                && (lists_gaps || !catalog.has_frees);
            let notice = PerfNotice::LostEvents { count };
            let warning = if is_sample {
                Warning::from(notice).affecting(count, self.events)
            } else {
                notice.into()
            };
            catalog.warn(if lists_gaps {
                warning.limited_to(GapScope::Samples)
            } else {
                warning
            });
        }
    }
}

/// Why a thread left its CPU, from the `prev_state` of a `sched_switch`. That is a set of bits in
/// perf.data, and letters in text.
fn switch_reason(state: Option<FieldValue<'_>>) -> SwitchReason {
    match state {
        Some(FieldValue::Int(bits)) if bits & 0xff == 0 => SwitchReason::Preempted,
        Some(FieldValue::Int(bits)) if bits & 0x30 != 0 => SwitchReason::Dead,
        Some(FieldValue::Text(letters)) if letters.starts_with('R') => SwitchReason::Preempted,
        Some(FieldValue::Text(letters)) if letters.starts_with(['X', 'Z', 'x']) => {
            SwitchReason::Dead
        }
        _ => SwitchReason::Blocked,
    }
}
