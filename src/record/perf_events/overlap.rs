//! Drops the second copy of the records of a thread that has two sets of events.
//!
//! Attaching to a tree takes time. A thread that starts meanwhile may or may not have inherited
//! events from its creator, and the kernel does not say which. So it gets events of its own too,
//! and it and its descendants may then have both.

use super::decode::{OwnedRecord, RecordBody};
use crate::model::Map;
use crate::record::records::SamplerRecord;

/// Maps each thread to the owner of the one set of events through which it is recorded.
#[derive(Default)]
pub struct OverlapFilter(Map<u32, u32>);

impl OverlapFilter {
    /// `owners` are the threads that events were opened for.
    pub fn new(owners: impl Iterator<Item = u32>) -> Self {
        Self(owners.map(|tid| (tid, tid)).collect())
    }

    /// Whether to keep `record`, which comes from an event that was opened for `owner`. Records
    /// must come in time order.
    pub fn keeps(&mut self, owner: u32, record: &OwnedRecord) -> bool {
        let tid = record.stamp.task.tid;
        match record.body {
            RecordBody::Plain(SamplerRecord::Start { parent }) => {
                *self.0.entry(parent.tid).or_insert(owner) == owner
            }
            RecordBody::Sample(_) | RecordBody::Plain(SamplerRecord::Switch(_)) => {
                *self.0.entry(tid).or_insert(owner) == owner
            }
            // The thread's id may be reused. A duplicate exit, name or mapping does no harm.
            RecordBody::Plain(SamplerRecord::End { .. }) => {
                self.0.remove(&tid);
                true
            }
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::records::{RecordStamp, TaskId};

    #[test]
    fn each_thread_is_heard_through_one_set_of_events() {
        let sample = |tid| OwnedRecord {
            stamp: RecordStamp::new(TaskId::main(tid), 0),
            body: RecordBody::Sample(Box::default()),
        };
        let mut overlap = OverlapFilter::new([1, 2].into_iter());
        // Thread 2 has inherited from 1, and thread 3 from both.
        let kept = [(1, 1), (1, 2), (2, 2), (1, 3), (2, 3), (1, 3)]
            .map(|(owner, tid)| overlap.keeps(owner, &sample(tid)));
        assert_eq!(kept, [true, false, true, true, false, true]);
    }
}
