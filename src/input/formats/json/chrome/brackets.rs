//! Pairs the events that begin spans with those that end them.

use crate::diagnostics::Result;
use crate::input::io::sorter::Sorter;
use crate::input::shared::timeline::CallSite;
use crate::model::{FrameId, Map};

/// An end is matched by name among this many of the innermost spans that are open on its thread.
pub const MOST_SEARCHED: usize = 64;
/// The spans that are open under one asynchronous id may belong to every process of the trace.
pub const MOST_SEARCHED_BY_ID: usize = 4096;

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
    edge: u32,
    /// The number of its call site plus one, or 0.
    site: u32,
}

/// One edge.
#[derive(Clone, Copy)]
pub struct Bracket {
    pub time: u64,
    pub number: i64,
    pub scope: u64,
    pub track: usize,
    pub frame: FrameId,
    /// Present if the event has a stack of its own.
    pub site: Option<CallSite>,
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
    pub site: Option<CallSite>,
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
        Bracket {
            time,
            number,
            scope,
            track,
            frame,
            site,
            edge,
        }: Bracket,
        payload: &[&[u8]],
    ) -> Result<()> {
        let site = site.map_or(0, |site| site.0 + 1);
        self.0.push(
            Record {
                time,
                number,
                scope,
                track: track as u32,
                frame: frame.0,
                edge: edge as u32,
                site,
            },
            payload,
        )
    }

    /// Gives `take` each span. One that never ends lasts until `last_time`.
    ///
    /// An end takes the latest beginning in its own process, and only without one the latest in another, since
    /// processes also use the same ids for spans that have nothing to do with each other. `processes` are by track.
    pub fn pair(
        self,
        last_time: u64,
        processes: &[u32],
        most_searched: usize,
        mut take: impl FnMut(Paired<'_>) -> Result<()>,
    ) -> Result<Unpaired> {
        let mut close = |Open { begin, payload }: &Open, end: u64, more: &[u8]| {
            let &Record {
                time,
                number,
                track,
                frame,
                site,
                ..
            } = begin;
            let length = end.saturating_sub(time);
            take(Paired {
                time,
                length,
                number,
                track: track as usize,
                frame: FrameId(frame),
                site: site.checked_sub(1).map(CallSite),
                payload: [payload, more],
            })
        };
        let mut scopes = Map::<u64, Vec<Open>>::default();
        let mut unpaired = Unpaired::default();
        let mut spare = Vec::new();
        self.0.drain(|record, payload| {
            let open = scopes.entry(record.scope).or_default();
            if record.edge == Edge::Begin as u32 {
                let mut kept: Vec<u8> = spare.pop().unwrap_or_default();
                payload.clone_into(&mut kept);
                open.push(Open {
                    begin: record,
                    payload: kept,
                });
                return Ok(());
            }
            let is_match = |begin: &Record| {
                record.edge == Edge::NamelessEnd as u32 || begin.frame == record.frame
            };
            let is_own = |begin: &Record| {
                processes[begin.track as usize] == processes[record.track as usize]
            };
            let searched = open
                .iter()
                .map(|open| &open.begin)
                .enumerate()
                .rev()
                .take(most_searched);
            let mut matches = searched.filter(|(_, begin)| is_match(begin));
            let ended = matches
                .clone()
                .find(|(_, begin)| is_own(begin))
                .or_else(|| matches.next());
            let ended = ended
                .map(|(index, _)| index)
                .map(|index| open.remove(index));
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
