//! Describes a process that stands still, in the terms of a snapshot.

use super::memory::ProcessReader;
use super::threads::ThreadState;
use crate::input::WalkedStack;
use crate::record::linux::{pss, registers};
use crate::record::observer::Observer;
use crate::record::records::StackCopy;
use crate::snapshot::{Activity, LoadedImage, ProcessMapping, ScannedThread, StoppedProcess};

/// All of a [`StoppedProcess`] but its memory.
pub struct ProcessState {
    pub mappings: Vec<ProcessMapping>,
    pub images: Vec<LoadedImage>,
    pub threads: Vec<ScannedThread>,
}

impl ProcessState {
    /// Reads the mappings of the process of `memory`, and unwinds its `threads`.
    pub fn read(
        memory: &ProcessReader,
        threads: &[ThreadState],
        observer: &mut Observer<'_>,
    ) -> Self {
        let (pid, mappings) = (memory.task.pid, pss::mappings(memory.task));
        let unwound = |thread: &ThreadState| {
            let (registers, vectors) = (&thread.registers, thread.vector_registers.iter());
            let scanned = ScannedThread {
                activity: thread.activity,
                is_asleep: thread.is_asleep(),
                pc: registers[registers::PC],
                sp: registers[registers::SP],
                registers: registers.iter().chain(vectors.flatten()).copied().collect(),
                control_block: thread.control_block,
                stack: WalkedStack::default(),
                is_stack_cut: false,
            };
            scanned.unwound(memory, &mappings, |stack| {
                observer
                    .unwind(pid, StackCopy { registers, stack })
                    .cloned()
            })
        };
        Self {
            threads: threads.iter().map(unwound).collect(),
            images: images_of(pid, &mappings, observer),
            mappings,
        }
    }

    pub fn with<'a>(&'a self, memory: &'a ProcessReader) -> StoppedProcess<'a> {
        StoppedProcess {
            memory,
            mappings: &self.mappings,
            images: &self.images,
            threads: &self.threads,
        }
    }
}

impl ThreadState {
    /// Whether it was asleep in a system call when it was stopped.
    pub(super) fn is_asleep(&self) -> bool {
        self.activity == Activity::InSystemCall && registers::is_interrupted(&self.registers)
    }
}

/// The binaries that have code in `mappings`, which are those of process `pid`.
pub fn images_of(
    pid: u32,
    mappings: &[ProcessMapping],
    observer: &Observer<'_>,
) -> Vec<LoadedImage> {
    let code = mappings.iter().filter(|mapping| mapping.is_code());
    let mut images = observer.images(pid, code.map(|mapping| mapping.range.start));
    images.dedup_by_key(|image| image.range.clone());
    images
}
