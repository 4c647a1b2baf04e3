//! The quick way to name the outer part of a stack, where most frames have been seen before and nothing is done to them.

use rayon::prelude::*;

use crate::model::{Catalog, FrameId, ModuleId, Result, StackId, StackQueue};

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
}

/// The part of a stack that [`PlainFrames`] named.
#[derive(Default)]
pub struct Outer {
    /// How many frames lie further in.
    pub inner_frames: usize,
    /// The bits of the modules that it has unnamed frames in.
    pub unnamed: u16,
    /// Filled from the back as far as `start`, and never shortened.
    buffer: Vec<u32>,
    start: usize,
}

impl Outer {
    /// Innermost first.
    #[inline]
    pub fn functions(&self) -> &[u32] {
        &self.buffer[self.start..]
    }

    /// Whether it is all of a stack that has something to show.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.inner_frames == 0 && self.start < self.buffer.len()
    }
}

/// Stacks that were plain throughout.
#[derive(Default)]
pub struct Named {
    pub queue: StackQueue<u32>,
    /// For each in the queue: what it was recorded as, and the bits of its unnamed modules.
    pub sources: Vec<(StackId, u16)>,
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
    #[inline(never)]
    pub fn name(&self, frames: &[FrameId], outer: &mut Outer) {
        outer.buffer.resize(outer.buffer.len().max(frames.len() * STRIDE), 0);
        let mut start = outer.buffer.len();
        let mut unnamed = 0;
        let mut rest = frames;
        let entries = &self.entries[..];
        let mut buffer = &mut outer.buffer[..];
        while let Some((frame, inner)) = rest.split_last() {
            let entry = &entries[frame.index()];
            let count = usize::from(entry.count);
            if count <= STRIDE {
                buffer[start - STRIDE..start].copy_from_slice(&entry.functions);
            } else if entry.count == NOT_PLAIN.count {
                break;
            } else {
                std::hint::cold_path();
                start = self.put_long(entry, &mut outer.buffer, start, inner.len());
                buffer = &mut outer.buffer;
            }
            start = start - count;
            unnamed = unnamed | entry.unnamed;
            rest = inner;
        }
        outer.inner_frames = rest.len();
        outer.start = start;
        outer.unnamed = unnamed;
    }

    /// Puts functions before `end`, leaving room for `further` frames. Returns where `end` has moved to.
    #[inline(never)]
    fn put_long(&self, entry: &Entry, buffer: &mut Vec<u32>, mut end: usize, further: usize) -> usize {
        let count = usize::from(entry.count);
        if let lacking @ 1.. = (count + further * STRIDE).saturating_sub(end) {
            let more = lacking.max(buffer.len());
            buffer.splice(..0, std::iter::repeat_n(0, more));
            end += more;
        }
        buffer[end - count..end].copy_from_slice(&self.long[entry.functions[0] as usize..][..count]);
        end
    }

    /// Names those of a catalog's stacks that are plain throughout, on all cores, and hands them to `take` in order.
    pub fn name_all(&self, catalog: &Catalog, mut take: impl FnMut(Named) -> Result<()> + Send) -> Result<()> {
        const PART: usize = 512;
        let name_part = |part: usize| {
            let mut named = Named::default();
            let mut outer = Outer::default();
            let mut frames = Vec::new();
            for stack in (part * PART..catalog.stacks.len()).take(PART).map(|stack| StackId(stack as u32)) {
                catalog.stacks.expect_next(stack);
                self.name(catalog.stacks.gather(stack, &mut frames), &mut outer);
                if outer.is_whole() {
                    named.queue.push(outer.functions());
                    named.sources.push((stack, outer.unnamed));
                }
            }
            named
        };
        let (parts, mut ready): (Vec<_>, _) = ((0..catalog.stacks.len().div_ceil(PART)).collect(), Vec::new());
        // Being on one of the pool's threads saves a handover for each window.
        rayon::scope(|_| {
            for window in parts.chunks(16).chain([&[][..]]) {
                let outcome;
                (outcome, ready) = rayon::join(
                    || ready.into_iter().try_for_each(&mut take),
                    || window.par_iter().with_max_len(1).map(|&part| name_part(part)).collect(),
                );
                outcome?;
            }
            Ok(())
        })
    }

    /// The modules that `bits` stand for.
    pub fn unnamed_modules(&self, bits: u16) -> impl Iterator<Item = ModuleId> {
        let bits = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
        bits.take_while(|&bits| bits != 0).map(|bits| self.unnamed_modules[bits.trailing_zeros() as usize])
    }
}
