//! The distinct stacks of a profile, in the order that folded text lists them.

use std::cmp::Ordering;
use std::io::{self, Write};

use rayon::prelude::*;

use super::{Orientation, Profile};

/// How folded lines are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// As `LC_ALL=C sort` would, with equal stacks merged.
    Text,
    /// By group and then time, with equal neighbours merged.
    Time,
}

/// Stacks as lines of text.
pub(crate) struct Folded<'p> {
    profile: &'p Profile,
    callers_first: bool,
    /// By function, and after the functions by group: its text, with `;` after it.
    texts: Vec<String>,
    /// By the same index: where it sorts when a frame follows, and when the value does. Equal texts rank equally.
    ranks: Vec<[u32; 2]>,
    samples: Vec<u32>,
}

impl Profile {
    /// Writes folded stacks, the text that flame graph tools read: for each distinct stack, its functions from the
    /// outermost inwards with `;` between them, a space, and its weight. A `;` in a name becomes `:`.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        let folded = self.folded(Orientation::CallersFirst, Order::Text, &|name| name.to_owned());
        let mut line = Vec::new();
        for samples in folded.stacks() {
            line.clear();
            folded.write_stack(samples[0], &mut line);
            writeln!(line, "{}", self.unit().amount(self.sum(samples).weight))?;
            out.write_all(&line)?;
        }
        Ok(())
    }

    /// `spell` gives the text for a name; separators in it are then replaced.
    pub(crate) fn folded(&self, orientation: Orientation, order: Order, spell: &dyn Fn(&str) -> String) -> Folded<'_> {
        let tables = &self.tables;
        let functions = (0..tables.functions.len() as u32).map(|function| tables.label(function));
        let names = functions.chain(tables.groups.iter().map(|group| group.frame.as_str()));
        let texts: Vec<_> = names.map(|name| spell(name).replace(';', ":").replace(['\n', '\r'], " ") + ";").collect();
        let (callers_first, ranks) = (orientation == Orientation::CallersFirst, ranks(&texts));
        let mut folded = Folded { profile: self, callers_first, texts, ranks, samples: Vec::new() };
        let mut samples = self.counted();
        match order {
            Order::Time => samples.sort_by_key(|&index| (self.sample(index).group, self.sample(index).time)),
            Order::Text if samples.len() < 4096 => samples.sort_unstable_by(|&a, &b| folded.compare(a, b)),
            Order::Text => samples.par_sort_unstable_by(|&a, &b| folded.compare(a, b)),
        }
        folded.samples = samples;
        folded
    }
}

fn ranks(texts: &[String]) -> Vec<[u32; 2]> {
    let bytes = |key: usize| {
        let text = texts[key / 2].as_bytes();
        text[..text.len() - 1].iter().copied().chain([if key % 2 == 0 { b';' } else { b' ' }])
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
    /// For each line, the samples that it adds up.
    pub fn stacks(&self) -> impl Iterator<Item = &[u32]> {
        self.samples.chunk_by(|&a, &b| self.compare(a, b).is_eq())
    }

    /// Appends a sample's stack and the space after it.
    pub fn write_stack(&self, sample: u32, line: &mut Vec<u8>) {
        let (stack, mut put) =
            (self.profile.stack_of(sample), |index: usize| line.extend(self.texts[index].as_bytes()));
        let group = self.group_index(sample);
        if self.texts[group].len() > 1 {
            put(group);
        }
        if self.callers_first {
            stack.iter().rev().for_each(|&function| put(function as usize));
        } else {
            stack.iter().for_each(|&function| put(function as usize));
        }
        line.pop();
        line.push(b' ');
    }

    fn group_index(&self, sample: u32) -> usize {
        self.profile.tables.functions.len() + self.profile.sample(sample).group as usize
    }

    #[inline]
    fn compare(&self, a: u32, b: u32) -> Ordering {
        let by_group = self.ranks[self.group_index(a)][0].cmp(&self.ranks[self.group_index(b)][0]);
        let (a, b) = (self.profile.stack_of(a), self.profile.stack_of(b));
        by_group.then_with(|| {
            if self.callers_first {
                self.compare_frames(a.iter().rev(), b.iter().rev())
            } else {
                self.compare_frames(a.iter(), b.iter())
            }
        })
    }

    #[inline]
    fn compare_frames<'s, I: ExactSizeIterator<Item = &'s u32>>(&self, mut a: I, mut b: I) -> Ordering {
        while let (Some(&left), Some(&right)) = (a.next(), b.next()) {
            let (left_ends, right_ends) = (a.len() == 0, b.len() == 0);
            if left != right || left_ends || right_ends {
                let rank = |function: u32, ends| self.ranks[function as usize][usize::from(ends)];
                let order = rank(left, left_ends).cmp(&rank(right, right_ends));
                if order.is_ne() {
                    return order;
                }
            }
        }
        Ordering::Equal
    }
}
