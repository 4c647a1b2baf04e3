//! Drops the second copy of the records of a thread that has two sets of events.
//!
//! Attaching to a tree takes time. A thread that starts meanwhile may or may not have inherited events from its creator,
//! and the kernel does not say which. So it gets events of its own too, and it and its descendants may then have both.

use super::decode::{Seen, What};
use crate::model::Map;
use crate::record::records::Record;

/// For each thread, the thread whose events it is recorded through.
#[derive(Default)]
pub struct Overlap(Map<u32, u32>);

impl Overlap {
    /// `owners` are the threads that events were opened for.
    pub fn new(owners: impl Iterator<Item = u32>) -> Self {
        Self(owners.map(|tid| (tid, tid)).collect())
    }

    /// Whether to keep `seen`, which comes from an event that was opened for `owner`. Records must come in time order.
    pub fn keeps(&mut self, owner: u32, seen: &Seen) -> bool {
        let tid = seen.stamp.task.tid;
        match seen.what {
            What::Plain(Record::Start { parent }) => {
                *self.0.entry(parent.tid).or_insert(owner) == owner
            }
            What::Sample(_) | What::Plain(Record::Switch(_)) => {
                *self.0.entry(tid).or_insert(owner) == owner
            }
            // Its id may be used again. To hear of an end twice does no harm, nor of a name or a mapping.
            What::Plain(Record::End { .. }) => {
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
    use crate::record::records::{Stamp, Task};

    #[test]
    fn each_thread_is_heard_through_one_set_of_events() {
        let sample = |tid| Seen {
            stamp: Stamp::new(Task::main(tid), 0),
            what: What::Sample(Box::default()),
        };
        let mut overlap = Overlap::new([1, 2].into_iter());
        // Thread 2 has inherited from 1, and thread 3 from both.
        let kept = [(1, 1), (1, 2), (2, 2), (1, 3), (2, 3), (1, 3)]
            .map(|(owner, tid)| overlap.keeps(owner, &sample(tid)));
        assert_eq!(kept, [true, false, true, true, false, true]);
    }
}
