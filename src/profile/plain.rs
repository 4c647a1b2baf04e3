//! The quick way to name the outer part of a stack, where most frames have been seen before and nothing is done to them.

use std::ops::Range;

use crate::model::{FrameId, ModuleId};

/// This many functions are copied for each frame, however many it has, since a branch on the number costs more.
const STRIDE: usize = 3;

#[derive(Clone, Copy)]
struct Entry {
    /// Its functions, at the back. If it has more than fit, where they start in [`PlainFrames::long`].
    functions: [u32; STRIDE],
    count: u16,
    /// If it has no name, the bit of its module.
    unnamed: u16,
}

const NOT_PLAIN: Entry = Entry { functions: [0; STRIDE], count: u16::MAX, unnamed: 0 };

/// The functions of the frames that are neither stripped nor matched by any pattern.
#[derive(Default)]
pub struct PlainFrames {
    entries: Vec<Entry>,
    long: Vec<u32>,
    /// By bit.
    unnamed_modules: Vec<ModuleId>,
    /// Filled from the back, and never shortened.
    named: Vec<u32>,
}

/// The part of a stack that [`PlainFrames`] named.
#[derive(Clone, Default)]
pub struct Outer {
    /// How many frames lie further in.
    pub inner_frames: usize,
    functions: Range<usize>,
    unnamed: u16,
}

impl PlainFrames {
    pub fn new(frames: usize) -> Self {
        Self { entries: vec![NOT_PLAIN; frames], ..Self::default() }
    }

    pub fn has(&self, frame: FrameId) -> bool {
        self.entries[frame.index()].count != NOT_PLAIN.count
    }

    /// Says that `frame` stands for `functions`. `unnamed` is its module, if it lacks a name.
    pub fn add(&mut self, frame: FrameId, functions: &[u32], unnamed: Option<ModuleId>) {
        let modules = &mut self.unnamed_modules;
        modules.extend(unnamed.filter(|module| modules.len() < 16 && !modules.contains(module)));
        let bit = unnamed.map_or(Some(0), |module| modules.iter().position(|known| *known == module).map(|at| 1 << at));
        if let (Some(unnamed), Ok(count)) = (bit, functions.len().try_into()) {
            let mut entry = Entry { functions: [self.long.len() as u32; STRIDE], count, unnamed };
            match STRIDE.checked_sub(functions.len()) {
                Some(start) => entry.functions[start..].copy_from_slice(functions),
                None => self.long.extend(functions),
            }
            self.entries[frame.index()] = entry;
        }
    }

    /// Names `frames` from the outermost inwards, as far as they are plain.
    #[inline]
    pub fn name(&mut self, frames: &[FrameId]) -> Outer {
        self.named.resize(self.named.len().max(frames.len() * STRIDE), 0);
        let (entries, mut named) = (&self.entries[..], &mut self.named[..]);
        let (mut start, mut unnamed, mut rest) = (named.len(), 0, frames);
        while let Some((frame, inner)) = rest.split_last() {
            let entry = &entries[frame.index()];
            let count = usize::from(entry.count);
            if count <= STRIDE {
                named[start - STRIDE..start].copy_from_slice(&entry.functions);
            } else if entry.count == NOT_PLAIN.count {
                break;
            } else {
                let lacking = (count + inner.len() * STRIDE).saturating_sub(start);
                if lacking > 0 {
                    let more = lacking.max(named.len());
                    self.named.splice(..0, std::iter::repeat_n(0, more));
                    (named, start) = (&mut self.named[..], start + more);
                }
                named[start - count..start].copy_from_slice(&self.long[entry.functions[0] as usize..][..count]);
            }
            (start, unnamed, rest) = (start - count, unnamed | entry.unnamed, inner);
        }
        Outer { inner_frames: rest.len(), functions: start..named.len(), unnamed }
    }

    /// The functions of the latest part named, innermost first.
    #[inline]
    pub fn functions(&self, outer: &Outer) -> &[u32] {
        &self.named[outer.functions.clone()]
    }

    pub fn unnamed_modules(&self, outer: &Outer) -> impl Iterator<Item = ModuleId> {
        let bits = std::iter::successors(Some(outer.unnamed), |bits| Some(bits & bits.wrapping_sub(1)));
        bits.take_while(|&bits| bits != 0).map(|bits| self.unnamed_modules[bits.trailing_zeros() as usize])
    }
}
