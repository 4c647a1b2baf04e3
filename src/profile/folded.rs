//! The distinct stacks of a profile, in the order that folded text lists them.

use std::io::{self, Write};

use rayon::prelude::*;

use super::{EntryId, Orientation, Profile};

/// How folded lines are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// As `LC_ALL=C sort` would, with equal stacks merged.
    Text,
    /// By group and then time, with equal neighbours merged.
    Time,
}

/// Which text a frame gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wording {
    /// Its name as the input spelt it, which is what other tools match on.
    Names,
    Labels,
}

/// Stacks as lines of text.
pub(crate) struct Folded<'p> {
    profile: &'p Profile,
    callers_first: bool,
    wording: Wording,

    /// By function, and after the functions by group: its text, with `;` after it.
    texts: Vec<String>,
    /// In order, and where each line's end.
    samples: Vec<u32>,
    ends: Vec<usize>,
}

impl Profile {
    /// Writes folded stacks, the text that flame graph tools read: for each distinct stack, its functions from the
    /// outermost inwards with `;` between them, a space, and its weight. A `;` in a name becomes `:`.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        let folded = self.folded(Orientation::CallersFirst, Order::Text, Wording::Names, &|name| name.to_owned());
        folded.each_line(|stack, samples| {
            out.write_all(stack)?;
            writeln!(out, "{}", self.unit().amount(self.sum(samples).weight))
        })
    }

    /// `spell` gives the text for a name; separators in it are then replaced.
    pub(crate) fn folded(
        &self,
        orientation: Orientation,
        order: Order,
        wording: Wording,
        spell: &dyn Fn(&str) -> String,
    ) -> Folded<'_> {
        let tables = &self.tables;
        let text = |id| if wording == Wording::Labels { self.label(id) } else { tables.entries.name(id) };
        let functions = tables.entries.ids().map(text);
        let names = functions.chain(tables.groups.iter().map(|group| group.frame.as_str()));
        let texts: Vec<_> = names.map(|name| spell(name).replace(';', ":").replace(['\n', '\r'], " ") + ";").collect();
        let mut folded = Folded {
            profile: self,
            callers_first: orientation == Orientation::CallersFirst,
            wording,
            texts,
            samples: self.counted(),
            ends: Vec::new(),
        };
        let (keys, mut places) = folded.keys();
        let key = |place: &(usize, usize, u32)| &keys[place.0..place.1];
        match order {
            Order::Time => places.sort_by_key(|place| (self.sample(place.2).group, self.sample(place.2).time)),
            Order::Text if places.len() < 4096 => places.sort_unstable_by_key(key),
            Order::Text => places.par_sort_unstable_by_key(key),
        }
        folded.samples = places.iter().map(|place| place.2).collect();
        folded.ends = places
            .chunk_by(|a, b| key(a) == key(b))
            .scan(0, |end, equal| Some(*end + equal.len()).inspect(|next| *end = *next))
            .collect();
        folded
    }
}

/// By text: where it sorts when a frame follows, and when the value does. Equal texts rank equally.
fn ranks(texts: &[String]) -> Vec<[u32; 2]> {
    let bytes = |key: usize| {
        let text = texts[key / 2].as_bytes();
        text[..text.len() - 1].iter().copied().chain([if key.is_multiple_of(2) { b';' } else { b' ' }])
    };
    let compare = |a: usize, b: usize| {
        // Nearly all pairs differ before the shorter one's separator, and slices compare faster than iterators.
        let shared = texts[a / 2].len().min(texts[b / 2].len()) - 1;
        let head = texts[a / 2].as_bytes()[..shared].cmp(&texts[b / 2].as_bytes()[..shared]);
        head.then_with(|| bytes(a).skip(shared).cmp(bytes(b).skip(shared)))
    };
    let mut keys: Vec<_> = (0..texts.len() * 2).collect();
    keys.sort_unstable_by(|&a, &b| compare(a, b));
    let mut ranks = vec![[0; 2]; texts.len()];
    for (rank, equal) in (0..).zip(keys.chunk_by(|&a, &b| compare(a, b).is_eq())) {
        equal.iter().for_each(|key| ranks[key / 2][key % 2] = rank);
    }
    ranks
}

impl Folded<'_> {
    /// Gives `take` each line's stack, with the space after it, and the samples that the line adds up.
    pub fn each_line<E>(&self, mut take: impl FnMut(&[u8], &[u32]) -> Result<(), E>) -> Result<(), E> {
        // A line mostly starts as the one before did, so its text is kept, with where each of its frames ends.
        let mut line = Vec::new();
        let mut frames = Vec::<(usize, usize)>::new();
        let mut texts = Vec::new();
        let mut start = 0;
        for &end in &self.ends {
            self.profile.expect(&self.samples[start..]);
            let samples = &self.samples[std::mem::replace(&mut start, end)..end];
            let group = self.group_index(samples[0]);
            let stack = self.stack_of(samples[0]).iter().map(|id| id.index());
            texts.clear();
            texts.extend(Some(group).filter(|&group| self.texts[group].len() > 1));
            if self.callers_first {
                texts.extend(stack.rev())
            } else {
                texts.extend(stack)
            }
            frames.truncate(frames.iter().zip(&texts).take_while(|(frame, text)| frame.0 == **text).count());
            line.truncate(frames.last().map_or(0, |frame| frame.1));
            for &text in &texts[frames.len()..] {
                line.extend(self.texts[text].as_bytes());
                frames.push((text, line.len()));
            }
            let Some(last) = line.len().checked_sub(1) else { continue };
            line[last] = b' ';
            take(&line, samples)?;
            line[last] = b';';
        }
        Ok(())
    }

    fn stack_of(&self, sample: u32) -> &[EntryId] {
        match self.wording {
            Wording::Names => self.profile.spelt_stack_of(sample),
            Wording::Labels => self.profile.stack_of(sample),
        }
    }

    fn group_index(&self, sample: u32) -> usize {
        self.profile.tables.entries.len() + self.profile.sample(sample).group.index()
    }

    /// For each sample, bytes that sort as its line does, and where they are: the ranks of its frames, high byte first.
    fn keys(&self) -> (Vec<u8>, Vec<(usize, usize, u32)>) {
        let ranks = ranks(&self.texts);
        let width = (usize::BITS - (ranks.len() * 2).leading_zeros()).div_ceil(8) as usize;
        let mut end = 0;
        let place = |&sample: &u32| {
            let start = end;
            end += (self.stack_of(sample).len() + 1) * width;
            (start, end, sample)
        };
        let places: Vec<_> = self.samples.iter().map(place).collect();
        let mut keys = vec![0; end];
        let mut rest = &mut keys[..];
        let mut parts = Vec::new();
        for part in places.chunks(4096) {
            parts.extend(rest.split_off_mut(..part[part.len() - 1].1 - part[0].0).map(|keys| (keys, part)));
        }
        let fill = |(keys, part): (&mut [u8], &[(usize, usize, u32)])| match width {
            1 => self.fill_keys::<1>(keys, part, &ranks),
            2 => self.fill_keys::<2>(keys, part, &ranks),
            3 => self.fill_keys::<3>(keys, part, &ranks),
            _ => self.fill_keys::<4>(keys, part, &ranks),
        };
        if parts.len() > 1 {
            parts.into_par_iter().for_each(fill)
        } else {
            parts.into_iter().for_each(fill)
        }
        (keys, places)
    }

    fn fill_keys<const WIDTH: usize>(&self, keys: &mut [u8], places: &[(usize, usize, u32)], ranks: &[[u32; 2]]) {
        let mut keys = keys.as_chunks_mut::<WIDTH>().0.iter_mut();
        let rank = |id: EntryId| ranks[id.index()];
        let mut put = |rank: u32| keys.next().map(|key| key.copy_from_slice(&rank.to_be_bytes()[4 - WIDTH..]));
        for &(_, _, sample) in places {
            put(ranks[self.group_index(sample)][0]);
            let stack = self.stack_of(sample);
            let last = if self.callers_first {
                stack.split_first().inspect(|(_, outer)| outer.iter().rev().for_each(|&text| _ = put(rank(text)[0])))
            } else {
                stack.split_last().inspect(|(_, inner)| inner.iter().for_each(|&text| _ = put(rank(text)[0])))
            };
            last.into_iter().for_each(|(&text, _)| _ = put(rank(text)[1]));
        }
    }
}
