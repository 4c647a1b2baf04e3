//! What a scan of a process for pointers found: which of its live blocks are lost, and what holds
//! the others. The recorder makes these values, and the heap analysis reads them.

use crate::model::{KindId, Map, SiteId, StackId, ids};

ids! {
    /// An index into [`HeapScan::holders`].
    HolderId,
}

/// One link of a chain of holders: a root, or a group of blocks that another link holds. `S` refers
/// to a stack.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Holder<S = StackId> {
    /// A global variable, by its linker name.
    Variable(String),
    /// The global variables without symbols of the module with this file name.
    Globals(String),
    /// The part of a thread's stack that belongs to the function of this one frame.
    ThreadStack(S),
    ThreadLocals,
    /// The anonymous mappings that this stack made.
    Mapping(S),
    /// Any other memory of the program, with the name of its file if it has one.
    OtherMemory(String),
    /// Stands in for a root where none holds the blocks alone. These are two of those that do.
    SeveralRoots([HolderId; 2]),
    /// Blocks that `stack` allocated, and that can be reached only through `parent`. Without a
    /// stack they are inherited through a `fork`, and belong to another process.
    Blocks {
        parent: HolderId,
        stack: Option<S>,
    },
}

impl<S> Holder<S> {
    /// The same holder, with any stack that it has converted.
    pub fn map_stack<T, E>(self, convert: impl FnOnce(S) -> Result<T, E>) -> Result<Holder<T>, E> {
        Ok(match self {
            Self::Variable(name) => Holder::Variable(name),
            Self::Globals(name) => Holder::Globals(name),
            Self::ThreadStack(stack) => Holder::ThreadStack(convert(stack)?),
            Self::ThreadLocals => Holder::ThreadLocals,
            Self::Mapping(stack) => Holder::Mapping(convert(stack)?),
            Self::OtherMemory(name) => Holder::OtherMemory(name),
            Self::SeveralRoots(roots) => Holder::SeveralRoots(roots),
            Self::Blocks { parent, stack } => Holder::Blocks {
                parent,
                stack: stack.map(convert).transpose()?,
            },
        })
    }

    /// The same holder, in a table that has `count` more before those that it refers to.
    pub fn after(mut self, count: u32) -> Self {
        match &mut self {
            Self::SeveralRoots(roots) => roots.iter_mut().for_each(|root| root.0 += count),
            Self::Blocks { parent, .. } => parent.0 += count,
            _ => {}
        }
        self
    }

    pub fn stack_mut(&mut self) -> Option<&mut S> {
        match self {
            Self::ThreadStack(stack) | Self::Mapping(stack) => Some(stack),
            Self::Blocks { stack, .. } => stack.as_mut(),
            Self::Variable(_)
            | Self::Globals(_)
            | Self::ThreadLocals
            | Self::OtherMemory(_)
            | Self::SeveralRoots(_) => None,
        }
    }
}

/// What a scan made of a live block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reachability {
    /// A chain of pointers leads to it from a root, and it is one of these [`Holder::Blocks`].
    Held(HolderId),
    /// It is the head of a lost structure, which valgrind calls definitely lost.
    Lost,
    /// Only lost blocks point to it, and the head of their structure is from this site.
    IndirectlyLost(SiteId),
}

/// Some blocks of one site, of which a scan found the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ScannedBlocks {
    pub site: SiteId,
    pub count: u64,
    pub reachability: Reachability,
}

/// The results of scanning one process or several.
#[derive(Debug, Clone)]
pub struct HeapScan<S = StackId> {
    /// Each comes after those that it refers to.
    pub holders: Vec<Holder<S>>,
    /// Every live block. The groups of one site are in order, from its newest blocks to its oldest.
    pub blocks: Vec<ScannedBlocks>,
}

impl<S> Default for HeapScan<S> {
    fn default() -> Self {
        Self {
            holders: Vec::new(),
            blocks: Vec::new(),
        }
    }
}

/// A scan of a process that then ran on, which users know as a snapshot during a recording. Unlike
/// a process's last scan, it lacks the later blocks, and some of its own may have been freed.
#[derive(Debug, Clone, Default)]
pub struct InterimScan {
    pub pid: u32,
    pub time: u64,
    /// Whether the process has ended since, so that a later one with its pid is another.
    pub has_ended: bool,
    pub scan: HeapScan,
    /// By site, how many of the blocks of `scan` were never freed.
    pub unfreed: Map<SiteId, u64>,
    /// How many blocks of each site a walk of the heap found. They are in no event, since a later
    /// scan would find them again.
    pub found: Vec<(SiteId, u64)>,
    /// The kind of event that found blocks count as.
    pub found_kind: KindId,
}

impl InterimScan {
    /// How many blocks each site had.
    pub fn counts(&self) -> Map<SiteId, u64> {
        let mut counts = Map::<_, u64>::default();
        for group in &self.scan.blocks {
            let count = counts.entry(group.site).or_default();
            *count = count.saturating_add(group.count);
        }
        counts
    }
}
