//! Why a walk of the heap did not find every live block. These are stored in gaps, so add to the
//! names of the variants, and never rename one.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::gap::{GO_ADVICE, ProcessName, advice_on_own_memory};

/// What manages memory in a process, besides glibc or in its place. Where a process has several,
/// the first in this order is named.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OtherAllocator {
    OtherProcessor,
    Go,
    Jvm,
    Jemalloc,
    Mimalloc,
    Tcmalloc,
    Musl,
    /// A `malloc` that is none of those.
    OwnMalloc,
    /// Nothing is known but that much memory lies outside glibc's heap.
    OwnMappings,
    /// No arena of glibc's was found.
    #[serde(other)]
    Unknown,
}

/// What was wrong with glibc's heap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeapFault {
    /// A thread was in the middle of a call to the allocator.
    Changing,
    Arena,
    Chunk,
    /// A fast bin or a thread's cache.
    FreeList,
    Bins,
    MappedChunks,
    #[serde(other)]
    Unknown,
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x20_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        _ => format!("{} MiB", bytes >> 20),
    }
}

/// Says that `bytes` of `process` belong to `allocator`, and what would see into them.
pub(super) fn write_not_walked(
    f: &mut fmt::Formatter<'_>,
    ProcessName { pid, name }: &ProcessName,
    allocator: OtherAllocator,
    bytes: u64,
) -> fmt::Result {
    let hook = format!("`trace record --heap --pid {pid}` sees what it allocates from then on");
    let touched = format!("`trace record -e touched --pid {pid}` shows who touches new pages");
    let (cause, advice) = match allocator {
        OtherAllocator::Jemalloc => ("uses jemalloc", &*hook),
        OtherAllocator::Mimalloc => ("uses mimalloc", &*hook),
        OtherAllocator::Tcmalloc => ("uses tcmalloc", &*hook),
        OtherAllocator::Musl => ("uses musl", &*hook),
        OtherAllocator::OwnMalloc => ("has a malloc of its own", &*hook),
        OtherAllocator::Unknown => ("has no heap that looks like glibc's", &*hook),
        OtherAllocator::OtherProcessor => ("is not a 64-bit x86 program", &*touched),
        OtherAllocator::Go => ("is a Go program", GO_ADVICE),
        OtherAllocator::Jvm => (
            "is a JVM",
            "`jcmd PID GC.class_histogram` counts Java's objects",
        ),
        OtherAllocator::OwnMappings => (
            "maps memory itself, as a linked-in allocator or a garbage collector does",
            advice_on_own_memory(name, true).unwrap_or(&touched),
        ),
    };
    // A small heap may lie among the variables.
    let missing = match bytes {
        ..0x1_0000 => "its blocks".to_owned(),
        _ => format!("the blocks in {} of anonymous memory", size(bytes)),
    };
    write!(
        f,
        "{name} {cause}, and only glibc's heap can be walked, so {missing} are unknown; {advice}"
    )
}

/// Says what was wrong at `address` in the heap of `process`, and what that means for the result.
pub(super) fn write_inconsistent(
    f: &mut fmt::Formatter<'_>,
    ProcessName { name, .. }: &ProcessName,
    (cause, address): (HeapFault, u64),
    skipped_bytes: u64,
) -> fmt::Result {
    let corrupt = |what: &str| format!("the heap of {name} is corrupt: {what} at {address:#x}");
    let finding = match cause {
        HeapFault::Changing => format!("a thread of {name} was inside malloc or free"),
        HeapFault::Arena => corrupt("not all the memory was found of the arena"),
        HeapFault::Chunk => corrupt("the sizes do not add up for the chunk"),
        HeapFault::FreeList => corrupt("a list of free chunks is broken"),
        HeapFault::Bins => corrupt("the free chunks do not match the bins of the arena"),
        HeapFault::MappedChunks => {
            format!(
                "the blocks of {name} with mappings of their own are not those that glibc counts"
            )
        }
        HeapFault::Unknown => format!("the heap of {name} was not consistent"),
    };
    write!(
        f,
        "{finding}, so some blocks may be missing, or be taken for live or lost wrongly"
    )?;
    if skipped_bytes > 0 {
        write!(f, "; {} of it could not be walked", size(skipped_bytes))?;
    }
    match cause {
        HeapFault::Changing => {
            f.write_str("; `trace snapshot` of a running process waits for a better moment")
        }
        _ => Ok(()),
    }
}
