//! Pairs the events that begin spans (`B`, `b`, `S`) with those that end them (`E`, `e`, `F`).
//! Events may come in any order, so they are sorted by time first.

use crate::diagnostics::Result;
use crate::input::io::sorter::ExternalSorter;
use crate::input::shared::timeline::CallSite;
use crate::model::{FrameId, Map};

/// An end is matched by name among this many of the innermost spans that are open on its thread.
pub const MAX_SEARCHED_ON_THREAD: usize = 64;
/// How many open spans are searched for an asynchronous end. It is larger than for a thread,
/// because the spans under one id may belong to every process of the trace.
pub const MAX_SEARCHED_BY_ID: usize = 4096;

/// Whether an event begins or ends a span.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EdgeKind {
    Begin,
    End,
    /// An end without a name, which closes whichever span is innermost.
    NamelessEnd,
}

/// A [`SpanEdge`] as plain data for the sorter, ordered by time and then by position in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct EdgeRecord {
    time: u64,
    /// The event's sequence number in the file.
    number: i64,
    scope: u64,
    track: u32,
    frame: u32,
    edge: u32,
    /// The number of its call site plus one, or 0.
    site: u32,
}

/// An event that begins or ends a span.
#[derive(Clone, Copy)]
pub struct SpanEdge {
    /// When it happened, in nanoseconds.
    pub time: u64,
    /// The event's sequence number in the file.
    pub number: i64,
    /// Only edges with the same scope can pair. It is the track for a thread's spans, and a hash of
    /// the id for asynchronous ones.
    pub scope: u64,
    pub track: usize,
    /// The span's name.
    pub frame: FrameId,
    /// Where it was called from, if the event has a stack of its own.
    pub site: Option<CallSite>,
    pub edge: EdgeKind,
}

/// A span that has begun and not ended yet.
struct UnendedSpan {
    begin: EdgeRecord,
    payload: Vec<u8>,
}

/// A span whose two edges have been paired. Its `number` is that of its beginning.
pub struct PairedSpan<'a> {
    pub time: u64,
    pub length: u64,
    pub number: i64,
    pub track: usize,
    pub frame: FrameId,
    pub site: Option<CallSite>,
    /// The payload of the beginning, and then that of the end.
    pub payload: [&'a [u8]; 2],
}

/// How many edges had no partner.
#[derive(Default)]
pub struct UnpairedCounts {
    pub beginnings: u64,
    pub ends: u64,
}

/// Collects edges, and pairs them once all are known.
#[derive(Default)]
pub struct SpanPairer(ExternalSorter<EdgeRecord>);

impl SpanPairer {
    #[inline]
    pub fn push(
        &mut self,
        SpanEdge {
            time,
            number,
            scope,
            track,
            frame,
            site,
            edge,
        }: SpanEdge,
        payload: &[&[u8]],
    ) -> Result<()> {
        let site = site.map_or(0, |site| site.0 + 1);
        self.0.push(
            EdgeRecord {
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

    /// Passes each span to `take`. A span that never ends lasts until `last_time`. `processes`
    /// gives the process of each track.
    ///
    /// An end closes the latest matching beginning in its own process, and only failing that the
    /// latest in another, because processes also use the same ids for unrelated spans.
    pub fn pair(
        self,
        last_time: u64,
        processes: &[u32],
        max_searched: usize,
        mut take: impl FnMut(PairedSpan<'_>) -> Result<()>,
    ) -> Result<UnpairedCounts> {
        let mut close = |UnendedSpan { begin, payload }: &UnendedSpan, end: u64, more: &[u8]| {
            let &EdgeRecord {
                time,
                number,
                track,
                frame,
                site,
                ..
            } = begin;
            let length = end.saturating_sub(time);
            take(PairedSpan {
                time,
                length,
                number,
                track: track as usize,
                frame: FrameId(frame),
                site: site.checked_sub(1).map(CallSite),
                payload: [payload, more],
            })
        };
        let mut scopes = Map::<u64, Vec<UnendedSpan>>::default();
        let mut unpaired = UnpairedCounts::default();
        let mut spare = Vec::new();
        self.0.drain(|record, payload| {
            let open = scopes.entry(record.scope).or_default();
            if record.edge == EdgeKind::Begin as u32 {
                let mut kept: Vec<u8> = spare.pop().unwrap_or_default();
                payload.clone_into(&mut kept);
                open.push(UnendedSpan {
                    begin: record,
                    payload: kept,
                });
                return Ok(());
            }
            let is_match = |begin: &EdgeRecord| {
                record.edge == EdgeKind::NamelessEnd as u32 || begin.frame == record.frame
            };
            let is_same_process = |begin: &EdgeRecord| {
                processes[begin.track as usize] == processes[record.track as usize]
            };
            let searched = open
                .iter()
                .map(|open| &open.begin)
                .enumerate()
                .rev()
                .take(max_searched);
            let mut matches = searched.filter(|(_, begin)| is_match(begin));
            let ended = matches
                .clone()
                .find(|(_, begin)| is_same_process(begin))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_prefers_a_beginning_in_its_own_process() {
        let mut pairer = SpanPairer::default();
        // Each track is a process of its own. The edges are not in order of time.
        let edges = [
            (30, 0, EdgeKind::End),
            (10, 0, EdgeKind::Begin),
            (20, 1, EdgeKind::Begin),
            (40, 2, EdgeKind::End),
            (50, 0, EdgeKind::End),
            (60, 2, EdgeKind::Begin),
        ];
        for (number, (time, track, edge)) in (0..).zip(edges) {
            let edge = SpanEdge {
                time,
                number,
                scope: 0,
                track,
                frame: FrameId(1),
                site: None,
                edge,
            };
            pairer.push(edge, &[]).unwrap();
        }
        let mut spans = Vec::new();
        let collect = |span: PairedSpan<'_>| {
            spans.push((span.track, span.time, span.length));
            Ok(())
        };
        let unpaired = pairer
            .pair(99, &[0, 1, 2], MAX_SEARCHED_BY_ID, collect)
            .unwrap();
        assert_eq!(spans, [(0, 10, 20), (1, 20, 20), (2, 60, 39)]);
        assert_eq!((unpaired.beginnings, unpaired.ends), (1, 1));
    }
}
