//! Counts the stacks that do not reach the start of their thread, by cause.

use super::user_part::UserPart;
use crate::diagnostics::{PerfNotice, Warning};
use crate::input::WalkEnd;
use crate::input::formats::perf::layout::attr::EventAttr;
use crate::model::Catalog;
use crate::model::sums::PastLosses;

/// How many stacks were truncated for each cause.
#[derive(Default)]
pub struct TruncationCounts {
    /// How many stacks there were, truncated or not.
    all: u64,
    /// The chains that reached the kernel's limit, which is `depth_limit` frames.
    at_depth_limit: u64,
    depth_limit: usize,
    /// The chains that the recorder unwound itself and marked as truncated.
    marked_by_recorder: u64,
    /// The stacks that were deeper than their copies, which had `copy_size` bytes.
    past_copy: u64,
    copy_size: usize,
    /// The stacks whose unwinding stopped at a binary that was not found.
    at_missing_binary: u64,
    /// The stacks in which neither unwind tables nor a frame pointer led further.
    lost: u64,
    /// The stack copies that could not be unwound at all.
    foreign: u64,
    /// Whether any sample's event copies stacks.
    has_copies: bool,
}

impl TruncationCounts {
    /// Counts a sample whose chain has `depth` addresses.
    #[inline]
    pub fn count_chain(&mut self, attr: &EventAttr, depth: usize, is_marked_cut: bool) {
        self.all += 1;
        if depth >= attr.max_frames {
            self.at_depth_limit += 1;
            self.depth_limit = self.depth_limit.max(attr.max_frames);
        }
        if is_marked_cut && attr.was_unwound() {
            self.marked_by_recorder += 1;
        }
    }

    /// Adds the counts of other samples.
    pub fn add(&mut self, other: &Self) {
        self.all += other.all;
        self.at_depth_limit += other.at_depth_limit;
        self.depth_limit = self.depth_limit.max(other.depth_limit);
        self.marked_by_recorder += other.marked_by_recorder;
        self.past_copy += other.past_copy;
        self.copy_size = self.copy_size.max(other.copy_size);
        self.at_missing_binary += other.at_missing_binary;
        self.lost += other.lost;
        self.foreign += other.foreign;
        self.has_copies |= other.has_copies;
    }

    /// Counts the samples in the summed past, which does not say why their stacks were cut.
    pub fn count_past(&mut self, losses: PastLosses) {
        self.all += losses.samples;
        self.marked_by_recorder += losses.cut_stacks;
    }

    /// Counts how the unwinding of a sample's stack copy ended.
    #[inline]
    pub fn count_user_part(&mut self, attr: &EventAttr, part: &UserPart) {
        self.has_copies |= attr.copies_stacks();
        match part {
            UserPart::None | UserPart::Deferred(_) => {}
            UserPart::CannotUnwind => self.foreign += 1,
            UserPart::Unwound(walk) => match walk.end {
                WalkEnd::ThreadStart | WalkEnd::Joined => {}
                WalkEnd::CopyEnded => {
                    self.past_copy += 1;
                    self.copy_size = self.copy_size.max(attr.copy_size);
                }
                WalkEnd::NoBinary(_) => self.at_missing_binary += 1,
                WalkEnd::Lost | WalkEnd::OtherStack => self.lost += 1,
            },
        }
    }

    /// Gives a warning for each cause that occurred.
    pub fn report(self, catalog: &mut Catalog, was_stitched: bool) {
        let Self {
            all,
            depth_limit: depth,
            copy_size,
            ..
        } = self;
        let causes = [
            (
                self.at_depth_limit,
                PerfNotice::StacksAtDepthLimit {
                    count: self.at_depth_limit,
                    depth,
                },
            ),
            (
                self.marked_by_recorder,
                PerfNotice::StacksCutByRecorder {
                    count: self.marked_by_recorder,
                    all,
                },
            ),
            (
                self.past_copy,
                PerfNotice::StacksPastCopy {
                    count: self.past_copy,
                    copy_size,
                    was_stitched,
                },
            ),
            (
                self.at_missing_binary,
                PerfNotice::StacksAtMissingBinary {
                    count: self.at_missing_binary,
                },
            ),
            (
                self.lost,
                PerfNotice::StacksWithoutTables { count: self.lost },
            ),
            (
                self.foreign,
                PerfNotice::ForeignStackCopies {
                    count: self.foreign,
                },
            ),
        ];
        let cut: u64 = causes.iter().map(|(count, _)| count).sum();
        catalog.truncated_stacks += cut;
        for (_, notice) in causes.into_iter().filter(|&(count, _)| count > 0) {
            catalog.warn(Warning::from(notice).affecting(cut, all));
        }
        if was_stitched && !self.has_copies {
            catalog.warn(PerfNotice::NothingToStitch);
        }
    }
}
