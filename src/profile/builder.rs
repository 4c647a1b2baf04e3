//! Names, strips and filters the stacks of one input: each distinct one once.

use super::functions::Functions;
use super::groups::Grouper;
use super::health::Unnamed;
use super::marking::{self, Purpose};
use super::plain::{Named, Outer, PlainFrames};
use super::strip::{self, ALLOCATOR, FOCUSED, HIDDEN, IGNORED, MALLOC, Marks, REQUIRED, ROOT, SUPPRESSED};
use super::{Orientation, Rewrite, Sample, Tables};
use crate::analysis::Row;
use crate::model::{Catalog, FrameId, Result, StackId, StackQueue, limits};
use crate::symbols::Namer;

/// What became of a recorded stack.
#[derive(Clone, Copy)]
enum Fate {
    Unseen,
    Dropped,
    Kept { stack: u32, is_suppressed: bool },
}

/// Named stacks are interned together once they have this many frames.
const QUEUED_FRAMES: usize = 4096;
/// So many stacks are named faster on several threads.
const WORTH_THREADS: usize = 4096;
/// Marks that leave a frame plain.
const HARMLESS: Marks = strip::UNNAMED | strip::SYSTEM_LIBRARY;

pub struct Builder<'a> {
    catalog: &'a Catalog,
    pub namer: Namer<'a>,
    rewrite: &'a Rewrite,
    grouper: Grouper<'a>,
    pub tables: Tables,
    pub unnamed: Unnamed,
    /// By frame: its symbols, and all their marks.
    frames: Vec<(std::ops::Range<u32>, Marks)>,
    /// By symbol.
    marks: Vec<Marks>,
    functions: Functions<'a>,
    plain: PlainFrames,
    /// Named stacks, on their way into the tables.
    queue: StackQueue<u32>,
    /// How many stacks had no frames, and how many the user's filters turned away.
    pub frameless: u64,
    pub filtered: u64,
}

impl<'a> Builder<'a> {
    pub fn new(catalog: &'a Catalog, namer: Namer<'a>, rewrite: &'a Rewrite, file_name: &'a str) -> Self {
        let (tables, unnamed, frames, marks, plain, queue, frameless, filtered) = Default::default();
        let functions = Functions::new(catalog, rewrite.labels);
        let grouper = Grouper::new(catalog, rewrite.grouping, file_name);
        Self {
            catalog,
            namer,
            rewrite,
            grouper,
            tables,
            unnamed,
            frames,
            marks,
            functions,
            plain,
            queue,
            frameless,
            filtered,
        }
    }

    /// Hands each row that survives to `keep`, by its index, with whether a suppression matches it.
    pub fn add(&mut self, rows: &[Row], purpose: Purpose, mut keep: impl FnMut(usize, Sample, bool)) -> Result<()> {
        let catalog = self.catalog;
        let mut weights = vec![0u64; catalog.stacks.len()];
        rows.iter()
            .for_each(|row| weights[row.stack.index()] = weights[row.stack.index()].saturating_add(row.weight.max(1)));
        let used = (0..).map(StackId).zip(&weights).filter(|(_, weight)| **weight > 0);
        if used.clone().count() * 2 > weights.len() {
            // Naming a few frames in vain is cheaper than walking every stack to find out which.
            self.namer.resolve(catalog, (0..catalog.frames.len() as u32).map(FrameId))?;
        } else {
            self.namer.resolve(catalog, used.flat_map(|(stack, _)| catalog.stacks.frames(stack)))?;
        }
        self.mark(purpose);
        self.unnamed = Unnamed::default();
        let kind_names: Vec<_> = catalog.kinds.iter().map(|kind| self.tables.strings.intern(&kind.name)).collect();
        let fates = self.fates(rows, weights, purpose)?;
        for (index, row) in rows.iter().enumerate() {
            if let Fate::Kept { stack, is_suppressed } =
                fates[usize::from(catalog[row.kind].from_timer)][row.stack.index()]
            {
                let name = match row.switch.map_or_else(|| &catalog.strings[row.name], |class| class.off_cpu_name()) {
                    "" => kind_names.get(row.kind.index()).copied().unwrap_or_default(),
                    name => self.tables.strings.intern(name),
                };
                let &Row { cpu, is_span, hits, weight, time, .. } = row;
                let group = self.grouper.group(&mut self.tables, row);
                let thread = self.grouper.thread(&mut self.tables, row.thread);
                keep(index, Sample { stack, group, thread, cpu, name, is_span, hits, weight, time }, is_suppressed);
            }
        }
        Ok(())
    }

    /// By whether a timer took it, and then by stack, the fate of each stack in `rows`. `weights` are by stack.
    fn fates(&mut self, rows: &[Row], mut weights: Vec<u64>, purpose: Purpose) -> Result<[Vec<Fate>; 2]> {
        let mut fates = [Vec::new(), Vec::new()];
        let mut buffers = Default::default();
        let mut queued = Vec::new();
        if self.has_plain_frames(purpose)
            && purpose == Purpose::Events(None)
            && self.rewrite.ignore.is_empty()
            && weights.len() > WORTH_THREADS
            && !weights[1..].contains(&0)
        {
            fates[0] = self.plain_fates(&weights)?;
        }
        for (index, row) in rows.iter().enumerate() {
            let from_timer = self.catalog[row.kind].from_timer;
            let stack = row.stack.index();
            let own = &mut fates[usize::from(from_timer)];
            own.resize(weights.len(), Fate::Unseen);
            if let Fate::Unseen = own[stack] {
                own[stack] = Fate::Dropped;
                self.catalog.stacks.expect_next(row.stack);
                let weight = std::mem::take(&mut weights[stack]);
                let is_suppressed = self.name(row.stack, weight, purpose, from_timer, &mut buffers);
                queued.extend(is_suppressed.map(|is_suppressed| (from_timer, stack, is_suppressed)));
            }
            if self.queue.total_frames() >= QUEUED_FRAMES || index + 1 == rows.len() {
                let named = self.tables.stacks.intern_all(&mut self.queue);
                for ((from_timer, recorded, is_suppressed), stack) in queued.drain(..).zip(named) {
                    fates[usize::from(from_timer)][recorded] = Fate::Kept { stack, is_suppressed };
                }
                limits::check_total_frames(self.tables.stacks.total_frames())?;
            }
        }
        Ok(fates)
    }

    /// By stack, the fate of those that are plain throughout. Every stack is to be shown, and so every function is needed.
    fn plain_fates(&mut self, weights: &[u64]) -> Result<Vec<Fate>> {
        for frame in (0..self.frames.len() as u32).map(FrameId) {
            let (symbols, marks) = self.frames[frame.index()].clone();
            symbols.filter(|_| marks & !HARMLESS == 0).for_each(|symbol| _ = self.function(symbol));
            self.learn_if_plain(frame);
        }
        let mut fates = vec![Fate::Unseen; weights.len()];
        let Self { catalog, plain, tables, unnamed, .. } = self;
        plain.name_all(catalog, |Named { mut queue, sources }| {
            for ((recorded, modules), stack) in sources.into_iter().zip(tables.stacks.intern_all(&mut queue)) {
                unnamed.add(weights[recorded.index()], plain.unnamed_modules(modules));
                fates[recorded.index()] = Fate::Kept { stack, is_suppressed: false };
            }
            limits::check_total_frames(tables.stacks.total_frames())
        })?;
        Ok(fates)
    }

    fn has_plain_frames(&self, purpose: Purpose) -> bool {
        self.rewrite.keeps_plain_stacks()
            && self.catalog.guest.is_none()
            && !matches!(purpose, Purpose::Events(Some(_)))
    }

    fn mark(&mut self, purpose: Purpose) {
        self.marks = marking::marks(self.catalog, &self.namer, self.rewrite, purpose);
        let symbols = (0..self.catalog.frames.len() as u32).map(|frame| self.namer.symbols_of(FrameId(frame)));
        self.frames = symbols
            .map(|range| (range.clone(), range.fold(0, |all, symbol| all | self.marks[symbol as usize])))
            .collect();
        self.functions.make_room(self.marks.len());
        self.plain = PlainFrames::new(self.frames.len());
    }

    /// Queues the named form of `stack`, and says whether a suppression matches it. `None` if it is dropped.
    fn name(
        &mut self,
        stack: StackId,
        weight: u64,
        purpose: Purpose,
        from_timer: bool,
        (frames, symbols, outer): &mut (Vec<FrameId>, Vec<u32>, Outer),
    ) -> Option<bool> {
        let catalog = self.catalog;
        let rewrite = self.rewrite;
        let frames = catalog.stacks.gather(stack, frames);
        self.plain.name(frames, outer);
        let inner = &frames[..outer.inner_frames];
        symbols.clear();
        let mut recorded = 0;
        for &frame in inner {
            let (range, marks) = &self.frames[frame.index()];
            recorded |= marks;
            if range.len() == 1 { symbols.push(range.start) } else { symbols.extend(range.clone()) }
        }
        let all_marks = |symbols: &[u32]| symbols.iter().fold(0, |all, &symbol| all | self.marks[symbol as usize]);
        let mut marks = recorded;
        if !rewrite.no_strip && !self.namer.options().no_names && (catalog.guest.is_some() || recorded & ALLOCATOR != 0)
        {
            if catalog.guest.is_some() {
                strip::strip_guest(symbols, &self.marks, from_timer);
            }
            match purpose {
                Purpose::Events(_) => {}
                Purpose::Allocations => {
                    strip::strip_allocator(symbols, &self.marks, ALLOCATOR, ALLOCATOR);
                    strip::root_at_malloc(symbols, &self.marks);
                }
                Purpose::AllocatorCalls => strip::strip_allocator(symbols, &self.marks, MALLOC, 0),
            }
            marks = all_marks(symbols);
        }
        if symbols.is_empty() && catalog.guest.is_some() && matches!(purpose, Purpose::Events(_)) {
            self.frameless += 1;
            return None;
        }
        if matches!(purpose, Purpose::Events(Some(_))) && marks & REQUIRED == 0 {
            return None;
        }
        let needed = (Marks::from(!rewrite.focus.is_empty()) * FOCUSED) | (Marks::from(rewrite.root.is_some()) * ROOT);
        if marks & (needed | IGNORED) != needed {
            self.filtered += 1;
            return None;
        }
        let unnamed = symbols.iter().filter(|&&symbol| self.marks[symbol as usize] & strip::UNNAMED != 0);
        let unnamed = unnamed.take(if marks & strip::UNNAMED == 0 { 0 } else { usize::MAX });
        let unnamed = unnamed.map(|&symbol| self.namer.symbols[symbol as usize].module);
        self.unnamed.add(weight, unnamed.chain(self.plain.unnamed_modules(outer.unnamed)));
        self.reshape(symbols, marks, purpose, outer);
        self.queue.push(symbols);
        if self.has_plain_frames(purpose) {
            inner.iter().for_each(|&frame| self.learn_if_plain(frame));
        }
        Some(recorded & SUPPRESSED != 0)
    }

    fn learn_if_plain(&mut self, frame: FrameId) {
        let (range, marks) = &self.frames[frame.index()];
        if marks & !HARMLESS == 0
            && !self.plain.has(frame)
            && let Some(functions) = self.functions.known(range.clone())
        {
            self.plain.add(frame, functions, (marks & strip::UNNAMED != 0).then(|| self.catalog[frame].module()));
        }
    }

    /// Turns the inner `symbols` of a stack into all of its functions.
    fn reshape(&mut self, symbols: &mut Vec<u32>, marks: Marks, purpose: Purpose, outer: &Outer) {
        let has = |mark| {
            let marks = &self.marks;
            move |symbol: &u32| marks[*symbol as usize] & mark != 0
        };
        match self.rewrite.root {
            Some((_, Orientation::CalleesFirst)) => {
                drop(symbols.drain(..symbols.iter().position(has(ROOT)).unwrap_or(0)))
            }
            Some(_) => symbols.truncate(symbols.iter().rposition(has(ROOT)).map_or(0, |at| at + 1)),
            None => {}
        }
        if marks & HIDDEN != 0 {
            symbols.retain(|symbol| !has(HIDDEN)(symbol));
        }
        match self.rewrite.most_frames {
            Some((most, Orientation::CalleesFirst)) => symbols.truncate(most),
            Some((most, _)) => drop(symbols.drain(..symbols.len().saturating_sub(most))),
            None => {}
        }
        if self.rewrite.library_callers {
            let is_system = has(strip::SYSTEM_LIBRARY);
            if symbols.first().is_some_and(is_system) {
                let callers: Vec<_> = symbols.iter().filter(|symbol| !is_system(symbol)).take(2).copied().collect();
                let callers: Vec<_> = callers.into_iter().map(|symbol| self.function(symbol)).collect();
                let labels: Vec<_> = callers.iter().map(|&function| self.tables.label(function)).collect();
                let label = if labels.is_empty() { "[no caller outside them]".to_owned() } else { labels.join(" <- ") };
                *symbols = vec![self.tables.labelled(&label)];
            } else {
                symbols.clear();
            }
            return;
        }
        for symbol in symbols.iter_mut() {
            *symbol = self.function(*symbol);
        }
        symbols.extend(outer.functions());
        if symbols.is_empty() && purpose != Purpose::AllocatorCalls {
            symbols.push(self.tables.labelled(if marks & HIDDEN == 0 { "[unknown]" } else { "[hidden]" }));
        }
    }

    #[inline]
    fn function(&mut self, symbol: u32) -> u32 {
        self.functions.of(symbol, &self.namer, &mut self.tables)
    }
}
