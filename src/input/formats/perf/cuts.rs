//! Counts the stacks that do not reach their thread's start, by cause.

use super::attr::Attr;
use super::stacks::UserPart;
use crate::diagnostics::{PerfNotice, Warning};
use crate::input::WalkEnd;
use crate::model::Catalog;

#[derive(Default)]
pub struct Cuts {
    all: u64,
    /// Chains that reached the kernel's limit, and that limit.
    at_depth_limit: u64,
    depth_limit: usize,
    marked_by_recorder: u64,
    /// Stacks that are deeper than their copies, and the size of those.
    past_copy: u64,
    copy_size: usize,
    at_missing_binary: u64,
    lost: u64,
    foreign: u64,
    has_copies: bool,
}

impl Cuts {
    /// Counts a sample whose chain has `depth` addresses.
    #[inline]
    pub fn count_chain(&mut self, attr: &Attr, depth: usize, is_marked_cut: bool) {
        self.all += 1;
        if depth >= attr.most_frames {
            self.at_depth_limit += 1;
            self.depth_limit = attr.most_frames;
        }
        if is_marked_cut && attr.was_unwound() {
            self.marked_by_recorder += 1;
        }
    }

    pub fn count_user_part(&mut self, attr: &Attr, part: &UserPart) {
        self.has_copies |= attr.copies_stacks();
        match part {
            UserPart::None | UserPart::Deferred(_) => {}
            UserPart::Foreign => self.foreign += 1,
            UserPart::Walked(walk) => match walk.end {
                WalkEnd::ThreadStart | WalkEnd::Joined => {}
                WalkEnd::CopyEnded => {
                    self.past_copy += 1;
                    self.copy_size = attr.copy_size;
                }
                WalkEnd::NoBinary(_) => self.at_missing_binary += 1,
                WalkEnd::Lost => self.lost += 1,
            },
        }
    }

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
        catalog.cut_stacks += cut;
        for (_, notice) in causes.into_iter().filter(|&(count, _)| count > 0) {
            catalog.warn(Warning::from(notice).affecting(cut, all));
        }
        if was_stitched && !self.has_copies {
            catalog.warn(PerfNotice::NothingToStitch);
        }
    }
}
