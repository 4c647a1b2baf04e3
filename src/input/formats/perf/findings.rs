//! Reads what `trace record` stores beside the kernel's records: what it found out about sleeping
//! threads through `/proc`, and what it knows that it missed.

use super::layout::attr::PerfSample;
use super::machine::MachineState;
use crate::diagnostics::{Gap, Result};
use crate::input::shared::linux::{KERNEL, POLLED_SWITCH};
use crate::model::{
    Addressing, AttachmentKind, Catalog, DeadlockWait, DeadlockedThread, FieldValue, Frame, KindId,
    Lock, Module, NamedFrame, StackId,
};

/// The stack of a sample, with the kernel function that a polled sleep was in as its innermost
/// frame. That tells a read from a pipe from a read from a disk.
pub fn polled_stack(
    catalog: &mut Catalog,
    kind: KindId,
    sample: &PerfSample<'_>,
    stack: StackId,
) -> Result<StackId> {
    if catalog[kind].name != POLLED_SWITCH {
        return Ok(stack);
    }
    // A thread that may not be traced shows no address.
    let stack = if sample.ip == Some(0) {
        StackId::default()
    } else {
        stack
    };
    let decoder = catalog[kind].decoder.clone();
    let name = match decoder
        .as_ref()
        .and_then(|it| it.field(sample.raw, "wchan"))
    {
        Some(FieldValue::Text(name)) if !name.is_empty() => catalog.frame_strings.intern(&name),
        _ => return Ok(stack),
    };
    let module = catalog.module(Module::new(KERNEL, Addressing::Kernel));
    let mut frames = vec![catalog.frame(Frame::Named(NamedFrame {
        name,
        module,
        ..NamedFrame::default()
    }))];
    frames.extend(catalog.stacks.frames(stack));
    catalog.stack(&frames)
}

/// Adds the stored deadlocks to the catalog's locks. `None` if they are damaged.
pub fn add_deadlocks(catalog: &mut Catalog, machine: &mut MachineState) -> Option<()> {
    let Some(json) = catalog.host.attached(0, AttachmentKind::Deadlocks) else {
        return Some(());
    };
    let cycles: Vec<Vec<DeadlockedThread>> = serde_json::from_slice(json).ok()?;
    for cycle in cycles.into_iter().filter(|cycle| !cycle.is_empty()) {
        let wait = |DeadlockedThread { pid, tid, lock }| DeadlockWait {
            thread: machine.thread(catalog, pid, tid),
            lock: lock.map(|address| {
                catalog.locks.add(Lock {
                    pid: Some(pid),
                    address,
                    data_address: machine.data_address(pid, address),
                })
            }),
        };
        let waits = cycle.into_iter().map(wait).collect();
        catalog.locks.deadlocks.push(waits);
    }
    Some(())
}

/// The stored gaps, with the latest that the recorder knew of if the file `is_incomplete`. `None`
/// if they are damaged.
pub fn gaps(catalog: &Catalog, is_incomplete: bool) -> Option<Vec<Gap>> {
    let of_kind = |kind| match catalog.host.attached(0, kind) {
        Some(json) => serde_json::from_slice::<Vec<Gap>>(json).ok(),
        None => Some(Vec::new()),
    };
    let mut gaps = of_kind(AttachmentKind::Gaps)?;
    // A file that has lost its end may still have its final list, which stands for any earlier one.
    if is_incomplete
        && gaps
            .iter()
            .all(|gap| matches!(gap, Gap::WriteFailed { .. }))
    {
        gaps.extend(of_kind(AttachmentKind::GapsSoFar)?);
    }
    Some(gaps)
}
