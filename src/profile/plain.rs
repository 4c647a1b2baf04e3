//! The quick way to name the outer part of a stack, where most frames have been seen before and nothing is done to them.

use std::ops::Range;

use crate::model::{FrameId, ModuleId};

/// This many functions are copied for each frame, however many it has, since a branch on the number costs more.
const STRIDE: usize = 4;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// Where the frame's functions end in [`PlainFrames::functions`]; 0 if it is not known to be plain.
    end: u32,
    count: u16,
    /// If it has no name, the bit of its module.
    unnamed: u16,
}

/// The functions of the frames that are neither stripped nor matched by any pattern.
#[derive(Default)]
pub struct PlainFrames {
    entries: Vec<Entry>,
    functions: Vec<u32>,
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
        Self { entries: vec![Entry::default(); frames], functions: vec![0; STRIDE], ..Self::default() }
    }

    pub fn has(&self, frame: FrameId) -> bool {
        self.entries[frame.index()].end != 0
    }

    /// Says that `frame` stands for `functions`. `unnamed` is its module, if it lacks a name.
    pub fn add(&mut self, frame: FrameId, functions: &[u32], unnamed: Option<ModuleId>) {
        let modules = &mut self.unnamed_modules;
        modules.extend(unnamed.filter(|module| modules.len() < 16 && !modules.contains(module)));
        let bit = unnamed.map_or(Some(0), |module| modules.iter().position(|known| *known == module).map(|at| 1 << at));
        if let (Some(unnamed), Ok(count)) = (bit, functions.len().try_into()) {
            self.functions.extend(functions);
            self.entries[frame.index()] = Entry { end: self.functions.len() as u32, count, unnamed };
        }
    }

    /// Names `frames` from the outermost inwards, as far as they are plain.
    #[inline]
    pub fn name(&mut self, frames: &[FrameId]) -> Outer {
        'again: loop {
            let (entries, functions, named) = (&self.entries[..], &self.functions[..], &mut self.named[..]);
            let (mut start, mut unnamed, mut rest) = (named.len(), 0, frames);
            while let Some((frame, inner)) = rest.split_last()
                && let Entry { end: end @ 1.., count, unnamed: bit } = entries[frame.index()]
            {
                let (end, count) = (end as usize, usize::from(count));
                if start < count + STRIDE {
                    self.named.resize(self.named.len() * 2 + count + STRIDE, 0);
                    continue 'again;
                }
                named[start - STRIDE..start].copy_from_slice(&functions[end - STRIDE..end]);
                if count > STRIDE {
                    named[start - count..start].copy_from_slice(&functions[end - count..end]);
                }
                (start, unnamed, rest) = (start - count, unnamed | bit, inner);
            }
            return Outer { inner_frames: rest.len(), functions: start..named.len(), unnamed };
        }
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
