//! Pairs the events that begin spans with those that end them.

use crate::input::sorter::Sorter;
use crate::model::{FrameId, Map, Result};

/// An end is matched by name among this many of the innermost spans that are open.
const MOST_SEARCHED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Begin,
    End,
    /// It ends whichever span is innermost.
    NamelessEnd,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Record {
    time: u64,
    /// Its place in the file.
    number: i64,
    /// Only edges of one scope can pair.
    scope: u64,
    track: u32,
    frame: u32,
    edge: u64,
}

/// One edge.
pub struct Bracket {
    pub time: u64,
    pub number: i64,
    pub scope: u64,
    pub track: usize,
    pub frame: FrameId,
    pub edge: Edge,
}

struct Open {
    begin: Record,
    payload: Vec<u8>,
}

/// A span, with the place in the file of its beginning.
pub struct Paired<'a> {
    pub time: u64,
    pub length: u64,
    pub number: i64,
    pub track: usize,
    pub frame: FrameId,
    /// The beginning's, and then the end's.
    pub payload: [&'a [u8]; 2],
}

#[derive(Default)]
pub struct Unpaired {
    pub beginnings: u64,
    pub ends: u64,
}

#[derive(Default)]
pub struct Brackets(Sorter<Record>);

impl Brackets {
    #[inline]
    pub fn push(
        &mut self,
        Bracket { time, number, scope, track, frame, edge }: Bracket,
        payload: &[&[u8]],
    ) -> Result<()> {
        self.0.push(Record { time, number, scope, track: track as u32, frame: frame.0, edge: edge as u64 }, payload)
    }

    /// Gives `take` each span. One that never ends lasts until `last_time`.
    pub fn pair(self, last_time: u64, mut take: impl FnMut(Paired<'_>) -> Result<()>) -> Result<Unpaired> {
        let mut close = |Open { begin, payload }: &Open, end: u64, more: &[u8]| {
            let &Record { time, number, track, frame, .. } = begin;
            let length = end.saturating_sub(time);
            take(Paired {
                time,
                length,
                number,
                track: track as usize,
                frame: FrameId(frame),
                payload: [payload, more],
            })
        };
        let mut scopes = Map::<u64, Vec<Open>>::default();
        let mut unpaired = Unpaired::default();
        let mut spare = Vec::new();
        self.0.drain(|record, payload| {
            let open = scopes.entry(record.scope).or_default();
            if record.edge == Edge::Begin as u64 {
                let mut kept: Vec<u8> = spare.pop().unwrap_or_default();
                payload.clone_into(&mut kept);
                open.push(Open { begin: record, payload: kept });
                return Ok(());
            }
            let is_match = |open: &Open| record.edge == Edge::NamelessEnd as u64 || open.begin.frame == record.frame;
            let ended = open.iter().rev().take(MOST_SEARCHED).position(is_match).map(|depth| open.len() - 1 - depth);
            let ended = ended.map(|index| open.remove(index));
            if open.is_empty() {
                scopes.remove(&record.scope);
            }
            let Some(ended) = ended else {
                unpaired.ends += 1;
                return Ok(());
            };
            close(&ended, record.time, payload)?;
            spare.push(ended.payload);
            Ok(())
        })?;
        for open in scopes.values().flatten() {
            unpaired.beginnings += 1;
            close(open, last_time, &[])?;
        }
        Ok(unpaired)
    }
}
