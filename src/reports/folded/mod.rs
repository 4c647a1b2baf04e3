//! Folded stacks, the input format of flame graph tools: one line for each distinct stack, such as
//! `main;parse;read 42`.

pub(crate) mod ordering;

use std::io::{self, Write};

use ordering::{FrameRank, StackSorter};

use crate::profile::{EntryId, Orientation, Profile};

/// How folded lines are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FoldedOrder {
    /// Sorted as `LC_ALL=C sort` would, with equal stacks merged.
    Text,
    /// Sorted by group and then time, with equal neighbours merged.
    Time,
}

/// Which text a frame gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameText {
    /// The name as the input spelt it, which is what other tools match on.
    Names,
    /// The label that tables show, which tells apart functions of the same name.
    Labels,
}

/// A profile's samples in the order of their folded lines, and the text of each frame.
pub(crate) struct Folded<'p> {
    profile: &'p Profile,
    callers_first: bool,
    /// The text of each frame with `;` after it. The entries come first, indexed by id, and then
    /// the groups.
    texts: Vec<String>,
    /// The sort rank of each of `texts`. Equal texts have equal ranks.
    ranks: Vec<FrameRank>,
    /// The samples in output order.
    samples: Vec<u32>,
}

/// The line being written. The next one usually shares a long prefix with it, which is reused.
#[derive(Default)]
struct LineBuffer {
    text: Vec<u8>,
    /// The line's frames, as indexes into `Folded::texts`.
    frames: Vec<EntryId>,
    /// The offset in `text` at which each frame ends.
    ends: Vec<usize>,
}

/// Writes `profile` as folded stacks, sorted by text, with the outermost frame first.
pub(crate) fn write(profile: &Profile, mut out: impl Write) -> io::Result<()> {
    let folded = Folded::new(
        profile,
        Orientation::CallersFirst,
        FoldedOrder::Text,
        FrameText::Names,
        &|name| name.to_owned(),
    );
    folded.each_line(|stack, samples| {
        out.write_all(stack)?;
        writeln!(
            out,
            "{}",
            profile.unit().amount(profile.sum(samples).weight)
        )
    })
}

/// A frame's name without the characters that end a frame or a line, which folded text cannot
/// escape.
pub(crate) fn without_separators(name: &str) -> String {
    name.replace(';', ":").replace(['\n', '\r'], " ")
}

impl<'p> Folded<'p> {
    /// Sorts the samples of `profile` for folding. `format_name` turns a frame's name into its
    /// text, in which any `;` or line break is then replaced.
    pub(crate) fn new(
        profile: &'p Profile,
        orientation: Orientation,
        order: FoldedOrder,
        frame_text: FrameText,
        format_name: &dyn Fn(&str) -> String,
    ) -> Self {
        let tables = &profile.tables;
        let text = |id| {
            if frame_text == FrameText::Labels {
                profile.label(tables.row(id))
            } else {
                tables.entries.name(id)
            }
        };
        let functions = tables.entries.ids().map(text);
        let names = functions.chain(tables.groups.iter().map(|group| group.frame.as_str()));
        let texts: Vec<_> = names
            .map(|name| without_separators(&format_name(name)) + ";")
            .collect();
        let mut folded = Folded {
            profile,
            callers_first: orientation == Orientation::CallersFirst,
            ranks: ranks(&texts),
            texts,
            samples: profile.nonzero_samples(),
        };
        match order {
            FoldedOrder::Time => folded
                .samples
                .sort_by_key(|&index| (profile.sample(index).group, profile.sample(index).time)),
            FoldedOrder::Text => {
                let mut sorter =
                    StackSorter::new(&tables.stacks, orientation, folded.samples.len());
                for &index in &folded.samples {
                    sorter.push(
                        folded.ranks[folded.group_of(index).index()].inside,
                        profile.sample(index).stack,
                        index,
                    );
                }
                folded.samples = sorter.sorted(&folded.ranks);
            }
        }
        folded
    }

    /// Calls `take` with each line's stack, including the space after it, and the samples that the
    /// line adds up.
    pub fn each_line<E>(
        &self,
        mut take: impl FnMut(&[u8], &[u32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut line = LineBuffer::default();
        let mut frames = Vec::new();
        let mut first = 0;
        for (at, &sample) in self.samples.iter().enumerate() {
            self.profile.prefetch(&self.samples[at..]);
            self.gather(sample, &mut frames);
            let is_same = |(a, b): &(&EntryId, &EntryId)| {
                a == b || self.ranks[a.index()].inside == self.ranks[b.index()].inside
            };
            let shared = line.frames.iter().zip(&frames).take_while(is_same).count();
            if shared < frames.len().max(line.frames.len()) {
                line.emit(&self.samples[first..at], &mut take)?;
                first = at;
                std::mem::swap(&mut line.frames, &mut frames);
                line.rewrite_from(shared, &self.texts);
            }
        }
        line.emit(&self.samples[first..], &mut take)
    }

    /// Fills `frames` with the indexes of a sample's texts, in the order of its line.
    #[inline]
    fn gather(&self, sample: u32, frames: &mut Vec<EntryId>) {
        self.profile
            .tables
            .stacks
            .copy_into(self.profile.sample(sample).stack, frames);
        if self.callers_first {
            frames.reverse();
        }
        let group = self.group_of(sample);
        if self.texts[group.index()].len() > 1 {
            frames.insert(0, group);
        }
    }

    /// The index of the text of a sample's group.
    #[inline]
    fn group_of(&self, sample: u32) -> EntryId {
        EntryId(self.profile.tables.entries.len() as u32 + self.profile.sample(sample).group.0)
    }
}

/// Ranks the texts in byte order, so that sorting stacks by rank sorts their lines. Each text is
/// ranked twice, since it is followed by `;` inside a line and by a space at the end of one.
fn ranks(texts: &[String]) -> Vec<FrameRank> {
    let bytes = |key: usize| {
        let text = texts[key / 2].as_bytes();
        text[..text.len() - 1]
            .iter()
            .copied()
            .chain([if key.is_multiple_of(2) { b';' } else { b' ' }])
    };
    let compare = |a: usize, b: usize| {
        // Nearly all pairs differ before the shorter one's separator, and slices compare faster
        // than iterators.
        let shared = texts[a / 2].len().min(texts[b / 2].len()) - 1;
        let head = texts[a / 2].as_bytes()[..shared].cmp(&texts[b / 2].as_bytes()[..shared]);
        head.then_with(|| bytes(a).skip(shared).cmp(bytes(b).skip(shared)))
    };
    let mut keys: Vec<_> = (0..texts.len() * 2).collect();
    keys.sort_unstable_by(|&a, &b| compare(a, b));
    let mut ranks = vec![FrameRank::default(); texts.len()];
    for (rank, equal) in (1..).zip(keys.chunk_by(|&a, &b| compare(a, b).is_eq())) {
        for key in equal {
            let FrameRank { inside, last } = &mut ranks[key / 2];
            *(if key.is_multiple_of(2) { inside } else { last }) = rank;
        }
    }
    ranks
}

impl LineBuffer {
    /// Brings the text up to date with the frames, of which the first `shared` have not changed.
    #[inline]
    fn rewrite_from(&mut self, shared: usize, texts: &[String]) {
        self.ends.truncate(shared);
        self.text.truncate(self.ends.last().copied().unwrap_or(0));
        for frame in &self.frames[shared..] {
            self.text.extend_from_slice(texts[frame.index()].as_bytes());
            self.ends.push(self.text.len());
        }
    }

    /// Passes the line to `take`, unless it has no frames.
    #[inline]
    fn emit<E>(
        &mut self,
        samples: &[u32],
        take: &mut impl FnMut(&[u8], &[u32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(last) = self.text.len().checked_sub(1) else {
            return Ok(());
        };
        self.text[last] = b' ';
        take(&self.text, samples)?;
        self.text[last] = b';';
        Ok(())
    }
}
