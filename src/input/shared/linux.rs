//! What Linux's events mean, whether they come from perf.data or from `perf script` text.

use crate::diagnostics::{PerfNotice, Scope, Warning};
use crate::model::{
    Addressing, AllocationLayer, AllocationSite, AttachmentKind, Catalog, Event, EventKind,
    EventName, FieldValue, KindId, Map, Meaning, Module, SpanClass, StrId, SwitchReason, Unit,
    Weight,
};

/// The module that the kernel's own code is in.
pub const KERNEL: &str = "[kernel.kallsyms]";

#[derive(Clone, Copy)]
enum Role {
    Plain,
    Enter(StrId),
    Leave(StrId),
    /// A system call's entry or exit, by name if the tracepoint is its own and otherwise by number.
    SyscallEnter(Option<StrId>),
    SyscallExit(Option<StrId>),
    SchedSwitch,
    ContextSwitch,
    /// What `perf record --off-cpu` writes for each wait, or each sum of waits.
    OffCpuTime,
    Fork,
    Exit,
    /// `sched_waking` is earlier than `sched_wakeup`, and so is used where there are both.
    Wake {
        is_early: bool,
    },
    Alloc(StrId),
    Free,
}

/// Gives meanings to the events of one input.
#[derive(Default)]
pub struct Translator {
    roles: Vec<Role>,
    has_raw_syscalls: bool,
    has_raw_exits: bool,
    has_waking: bool,
    syscalls: Map<i128, StrId>,
    side_band: Option<KindId>,
    /// How many have been explained.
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

/// The module at a recorded `path` in a user process.
pub fn user_module(path: &str) -> Module {
    let pid = path
        .strip_prefix("/tmp/perf-")
        .and_then(|rest| rest.strip_suffix(".map")?.parse().ok());
    Module::new(path, pid.map_or(Addressing::FileOffset, Addressing::Jit))
}

impl Translator {
    pub fn declare(&mut self, catalog: &mut Catalog, kind: EventKind) -> KindId {
        let parts = EventName::parse(&kind.name);
        let name = parts.bare;
        let (group, event) = parts.group_and_event();
        let mut intern = |name: &str| catalog.strings.intern(name);
        let role = match (group, event) {
            ("sched", "sched_switch") => Role::SchedSwitch,
            ("sched", "sched_waking" | "sched_wakeup") => Role::Wake {
                is_early: event == "sched_waking",
            },
            ("sched", "sched_process_fork") => Role::Fork,
            ("sched", "sched_process_exit") => Role::Exit,
            ("", "offcpu-time") => Role::OffCpuTime,
            ("", "context-switches" | "cs") => Role::ContextSwitch,
            ("raw_syscalls", "sys_enter") => Role::SyscallEnter(None),
            ("raw_syscalls", "sys_exit") => Role::SyscallExit(None),
            ("syscalls", _) if let Some(call) = event.strip_prefix("sys_enter_") => {
                Role::SyscallEnter(Some(intern(call)))
            }
            ("syscalls", _) if let Some(call) = event.strip_prefix("sys_exit_") => {
                Role::SyscallExit(Some(intern(call)))
            }
            ("kmem", "kmalloc" | "kmalloc_node") => Role::Alloc(intern("kmalloc")),
            ("kmem", "kmem_cache_alloc" | "kmem_cache_alloc_node") => {
                Role::Alloc(intern("kmem_cache"))
            }
            ("kmem", "kfree" | "kmem_cache_free") => Role::Free,
            _ if let Some(entry) = name.strip_suffix("__return") => Role::Leave(intern(entry)),
            _ if group.contains("probe") => Role::Enter(intern(name)),
            _ => Role::Plain,
        };
        match role {
            Role::Leave(span) | Role::SyscallExit(Some(span)) => catalog.closable_spans.push(span),
            Role::SyscallEnter(None) => self.has_raw_syscalls = true,
            Role::SyscallExit(None) => self.has_raw_exits = true,
            Role::Wake { is_early } => self.has_waking |= is_early,
            Role::Free => catalog.has_frees = true,
            _ => {}
        }
        self.roles.resize(catalog.kinds.len(), Role::Plain);
        self.roles.push(role);
        catalog.declare(kind)
    }

    /// Says that a probe in a group of the user's own naming has a `__return` twin.
    pub fn pair_probes(&mut self, catalog: &mut Catalog) {
        for (role, kind) in self.roles.iter_mut().zip(&catalog.kinds) {
            let is_this =
                |span: &&StrId| &catalog.strings[**span] == EventName::parse(&kind.name).bare;
            if let (Role::Plain, Some(&span)) = (*role, catalog.closable_spans.iter().find(is_this))
            {
                *role = Role::Enter(span);
            }
        }
    }

    /// The kind of switch and exit records.
    pub fn side_band(&mut self, catalog: &mut Catalog) -> KindId {
        *self
            .side_band
            .get_or_insert_with(|| catalog.declare(EventKind::side_band("context switch")))
    }

    /// Sets the meaning of a plain event, if its kind gives it one.
    #[inline(always)]
    pub fn explain(&mut self, catalog: &mut Catalog, event: &mut Event<'_>) {
        self.events += 1;
        let role = self.roles[event.kind.index()];
        if !matches!(role, Role::Plain) {
            event.meaning = self
                .interpret(role, catalog, event)
                .unwrap_or(Meaning::Plain);
        }
    }

    fn interpret(
        &mut self,
        role: Role,
        catalog: &mut Catalog,
        event: &Event<'_>,
    ) -> Option<Meaning<'static>> {
        let decoder = catalog[event.kind].decoder.clone();
        let field = |name| decoder.as_ref()?.field(event.payload, name);
        let number = |name| field(name)?.as_int();
        Some(match role {
            Role::Plain => return None,
            Role::Enter(span) => Meaning::Enter(span, SpanClass::Call),
            Role::Leave(span) => Meaning::Leave(span, SpanClass::Call),
            // The raw tracepoints see every call, which must not count twice.
            Role::SyscallEnter(Some(_)) | Role::SyscallExit(Some(_)) if self.has_raw_syscalls => {
                return None;
            }
            Role::SyscallExit(call) => Meaning::Leave(
                call.or_else(|| Some(self.syscall(catalog, number("id")?)))?,
                SpanClass::Call,
            ),
            Role::SyscallEnter(call) => {
                let call = call.or_else(|| Some(self.syscall(catalog, number("id")?)))?;
                match &catalog.strings[call] {
                    "exit" | "exit_group" | "rt_sigreturn" => return None,
                    "futex" | "futex_time64" => super::linux_waits::futex(catalog, event, call),
                    "futex_wait" | "futex_waitv" => Meaning::Enter(call, SpanClass::Lock),
                    _ => Meaning::Enter(call, SpanClass::Call),
                }
            }
            Role::SchedSwitch => Meaning::Yield {
                why: leaving(field("prev_state")),
                next: number("next_pid").map(|pid| pid as u64),
            },
            Role::OffCpuTime => Meaning::Waited,
            Role::Fork => Meaning::Fork(number("child_pid")? as u64),
            Role::Exit => Meaning::ThreadEnd,
            Role::ContextSwitch => Meaning::Yield {
                why: SwitchReason::Blocked,
                next: None,
            },
            Role::Wake { is_early } if is_early || !self.has_waking => {
                super::linux_waits::wake(catalog, event)?
            }
            Role::Wake { .. } => return None,
            // Addresses up to 16 are NULL and the kernel's mark for an empty block.
            Role::Free => Meaning::Free(number("ptr").filter(|&address| address > 16)? as u64),
            Role::Alloc(allocator) => {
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
                    alignment: 0,
                });
                Meaning::Alloc {
                    site,
                    address,
                    layer: AllocationLayer::Both,
                }
            }
        })
    }

    /// The name of a system call on the recorded machine, which is taken to be x86-64 if the input does not say.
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

    /// Counts and tells of `count` stacks that reached the kernel's limit of `depth` frames.
    pub fn note_cut_stacks(&self, catalog: &mut Catalog, count: u64, depth: usize) {
        if count > 0 {
            catalog.cut_stacks += count;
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
            // One event fewer hardly changes a sample, but in a log it may be the free that matters.
            // A recorder that lists its gaps has put any loss of the heap's calls there.
            let lists_gaps = catalog.host.attached(0, AttachmentKind::Gaps).is_some();
            let is_sample = self.roles.iter().all(|role| matches!(role, Role::Plain))
                && (lists_gaps || !catalog.has_frees);
            let notice = PerfNotice::LostEvents { count };
            let warning = if is_sample {
                Warning::from(notice).affecting(count, self.events)
            } else {
                notice.into()
            };
            catalog.warn(if lists_gaps {
                warning.limited_to(Scope::Samples)
            } else {
                warning
            });
        }
    }
}

fn leaving(state: Option<FieldValue<'_>>) -> SwitchReason {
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
