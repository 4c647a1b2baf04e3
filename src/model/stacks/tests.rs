//! Checks the stack table against a naive model, in which each stack is a vector of its frames.

use std::collections::HashMap;

use super::Deduplication::{MaybeKnown, New};
use super::*;
use crate::model::random::SeededRandom;

/// Stacks that often repeat, and often share outer frames with an earlier one.
fn related_stacks(random: &mut SeededRandom) -> Vec<Vec<u32>> {
    let mut all = vec![Vec::new()];
    for _ in 0..300 {
        let earlier = &all[random.below(all.len() as u64) as usize];
        let dropped = earlier.len().min(random.below(4) as usize);
        let added = random.below(3) * random.below(8);
        let mut frames: Vec<u32> = (0..added).map(|_| random.below(3) as u32).collect();
        frames.extend(&earlier[dropped..]);
        all.push(frames);
    }
    all
}

/// A table filled in every way that there is, with the frames that each id should have.
fn mixed_table(seed: u64) -> (Stacks<u32>, Vec<(StackId, Vec<u32>)>) {
    let mut random = SeededRandom(seed);
    let mut stacks = Stacks::<u32>::default();
    let mut model = Vec::new();
    for frames in related_stacks(&mut random) {
        let dedup = [New, MaybeKnown][random.below(2) as usize];
        let mut own = &frames[..];
        let mut callers = Callers::default();
        for _ in 0..random.below(3) {
            let (inner, outer) = own.split_at(random.below(own.len() as u64 + 1) as usize);
            callers = stacks.add_callers(outer, callers, dedup).unwrap();
            own = inner;
        }
        model.push((stacks.add(own, callers, dedup).unwrap(), frames));
    }
    (stacks, model)
}

#[test]
fn whole_stacks_share_stretches_as_the_example_says() {
    let mut stacks = Stacks::<u32>::default();
    let stored = [101, 102, 103].map(|leaf| {
        let frames: Vec<u32> = [leaf].into_iter().chain(1..20).collect();
        let before = stacks.frames.len();
        stacks.add_whole(&frames).unwrap();
        stacks.frames.len() - before
    });
    assert_eq!(stored, [8 + 12, 8 + 4, 4]);
}

#[test]
fn whole_stacks_are_numbered_by_first_appearance_singly_and_in_batches() {
    for seed in 0..20 {
        let all = related_stacks(&mut SeededRandom(seed));
        let mut model = HashMap::new();
        let mut singly = Stacks::<u32>::default();
        let mut batched = Stacks::<u32>::default();
        let mut queue = StackQueue::default();
        for batch in all.chunks(37) {
            batch.iter().for_each(|frames| queue.push_whole(frames));
            let ids = batched.add_all(&mut queue).unwrap();
            assert_eq!(ids.len(), batch.len());
            for (frames, id) in batch.iter().zip(ids) {
                let next = StackId(model.len() as u32);
                assert_eq!(id, *model.entry(frames).or_insert(next), "seed {seed}");
                assert_eq!(singly.add_whole(frames).unwrap(), id, "seed {seed}");
                assert_eq!(&singly.to_vec(id), frames, "seed {seed}");
                assert_eq!(&batched.to_vec(id), frames, "seed {seed}");
            }
        }
        let depths: usize = model.keys().map(|frames| frames.len()).sum();
        assert_eq!(batched.total_frames(), depths, "seed {seed}");
    }
}

#[test]
fn every_way_of_reading_gives_the_frames_that_were_added() {
    let hash = |outer: u32, frames: &[u32]| {
        let step = |sum: u32, frame: &u32| sum.wrapping_mul(31).wrapping_add(frame + 1);
        frames.iter().rev().fold(outer, step)
    };
    for seed in 0..20 {
        let (stacks, model) = mixed_table(seed);
        let mut summaries = StackSummaries::new(&stacks);
        let mut walkers = [false, true].map(StackWalker::new);
        for (id, mut frames) in model {
            assert_eq!(stacks.frames(id).collect::<Vec<_>>(), frames, "seed {seed}");
            assert_eq!(stacks.depth(id), frames.len(), "seed {seed}");
            assert_eq!(summaries.of(id, hash), hash(0, &frames), "seed {seed}");
            for walker in &mut walkers {
                let mut cursor = walker.start(&stacks, id);
                let mut seen = Vec::new();
                while let Some(frame) = walker.advance(&stacks, &mut cursor) {
                    seen.push(frame);
                    let left = frames.len() - seen.len();
                    let taken = walker.take(&stacks, &mut cursor, 5, |frame| seen.push(frame));
                    assert_eq!(taken as usize, left.min(5), "seed {seed}");
                }
                assert_eq!(seen, frames, "seed {seed}");
                frames.reverse();
            }
        }
    }
}

#[test]
fn appending_shifts_ids_and_converts_frames() {
    let (mut stacks, own) = mixed_table(1);
    let (other, appended) = mixed_table(2);
    let shift = stacks.len() as u32;
    stacks.append(&other, |frame| frame + 10).unwrap();
    for (id, frames) in own {
        assert_eq!(stacks.to_vec(id), frames);
    }
    for (id, frames) in appended {
        let converted: Vec<_> = frames.iter().map(|frame| frame + 10).collect();
        assert_eq!(stacks.to_vec(StackId(id.0 + shift)), converted);
    }
}
