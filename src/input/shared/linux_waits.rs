//! Interprets Linux's wake-ups and futex calls, which tell who waits for whom.

use crate::model::{Catalog, Event, Lock, LockKind, Meaning, SpanClass, StrId};

/// The bits of `futex`'s second argument that hold the operation. The rest are flags.
const OPERATION_BITS: i128 = 0x7f;
/// `FUTEX_PRIVATE_FLAG`: the futex is not shared with other processes.
const PRIVATE: i128 = 0x80;

// The operations, as `linux/futex.h` numbers them.
const WAIT: i128 = 0;
const WAKE: i128 = 1;
const REQUEUE: i128 = 3;
const COMPARE_REQUEUE: i128 = 4;
const WAKE_AND_OPERATE: i128 = 5;
const LOCK_PI: i128 = 6;
const UNLOCK_PI: i128 = 7;
const WAIT_BITSET: i128 = 9;
const WAKE_BITSET: i128 = 10;
const WAIT_REQUEUE_PI: i128 = 11;
const LOCK_PI2: i128 = 13;

/// The value of a glibc mutex while some thread waits for it.
const CONTENDED: i128 = 2;
/// Linux's thread ids are below this.
const MAX_THREAD_IDS: i128 = 1 << 22;

/// The meaning of a `sched_waking` or a `sched_wakeup`.
pub fn wake(catalog: &Catalog, event: &Event<'_>) -> Option<Meaning<'static>> {
    let decoder = catalog[event.kind].decoder.as_ref()?;
    let thread = decoder.field(event.payload, "pid")?.as_int()? as u64;
    Some(
        decoder
            .context(event.payload)
            .map_or(Meaning::Wake(thread), |context| {
                Meaning::WakeFrom(context, thread)
            }),
    )
}

/// The meaning of the entry to a `futex` system call, whose span is called `call`.
pub fn futex(catalog: &mut Catalog, event: &Event<'_>, call: StrId) -> Meaning<'static> {
    let decoder = catalog[event.kind].decoder.clone();
    let number = |name| decoder.as_ref()?.field(event.payload, name)?.as_int();
    // `sys_enter_futex` names its arguments, and `raw_syscalls:sys_enter` numbers them.
    let argument = |name, numbered| number(name).or_else(|| number(numbered));
    let Some(flags) = argument("op", "args.1") else {
        return Meaning::Enter(call, SpanClass::Lock);
    };
    let operation = flags & OPERATION_BITS;
    let waits = matches!(
        operation,
        WAIT | WAIT_BITSET | WAIT_REQUEUE_PI | LOCK_PI | LOCK_PI2
    );
    let wakes = matches!(
        operation,
        WAKE | WAKE_BITSET | WAKE_AND_OPERATE | REQUEUE | COMPARE_REQUEUE | UNLOCK_PI
    );
    let Some(address) = argument("uaddr", "args.0").filter(|_| waits || wakes) else {
        return Meaning::Enter(
            call,
            if waits {
                SpanClass::Lock
            } else {
                SpanClass::Call
            },
        );
    };
    let lock = catalog.locks.add(Lock {
        pid: catalog[event.thread].pid,
        address: address as u64,
        data_address: None,
    });
    if wakes {
        return Meaning::LockRelease {
            call: Some(call),
            lock,
            has_callers: catalog.stacks.depth(event.stack) > 1,
        };
    }
    let expected = argument("val", "args.2").map(|value| value & 0xffff_ffff);
    let sort = match (operation, expected) {
        (LOCK_PI | LOCK_PI2, _) | (WAIT, Some(CONTENDED)) => Some(LockKind::Mutex),
        (WAIT_REQUEUE_PI, _) => Some(LockKind::Condition),
        // The kernel clears a thread's id when it ends, and wakes that address as a shared one.
        (_, Some(id)) if flags & PRIVATE == 0 && id > CONTENDED && id < MAX_THREAD_IDS => {
            Some(LockKind::Join)
        }
        _ => None,
    };
    Meaning::LockWait {
        call: Some(call),
        lock,
        sort,
    }
}
