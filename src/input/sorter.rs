//! Puts records in order with bounded memory: sorted runs go to a temporary file, and are merged from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use bytemuck::Pod;

use super::origin::file_source;
use super::source::Source;
use crate::model::{Error, Result};

/// How much is sorted in memory at a time.
const RUN_BYTES: usize = 48 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();

/// A record in memory, and where its payload is.
struct Held<T> {
    record: T,
    start: u32,
    length: u32,
}

/// Sorted records in the file.
struct Run {
    offset: u64,
    count: usize,
}

/// Records of one size, each with a payload of any. No two records may be equal.
pub struct Sorter<T> {
    run_bytes: usize,
    held: Vec<Held<T>>,
    payloads: Vec<u8>,
    file: Option<Arc<File>>,
    file_length: u64,
    runs: Vec<Run>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self {
            run_bytes: RUN_BYTES,
            held: Vec::new(),
            payloads: Vec::new(),
            file: None,
            file_length: 0,
            runs: Vec::new(),
        }
    }
}

fn failed(error: io::Error) -> Error {
    Error::system(format_args!("sort its events in {}", std::env::temp_dir().display()), error)
}

impl<T: Pod + Ord> Sorter<T> {
    /// The payload is the `parts` end to end.
    #[inline]
    pub fn push(&mut self, record: T, parts: &[&[u8]]) -> Result<()> {
        let start = self.payloads.len();
        parts.iter().for_each(|part| self.payloads.extend_from_slice(part));
        self.held.push(Held { record, start: start as u32, length: (self.payloads.len() - start) as u32 });
        if self.payloads.len() + self.held.len() * size_of::<Held<T>>() >= self.run_bytes {
            self.write_run().map_err(failed)?;
        }
        Ok(())
    }

    /// Events are nearly in order, of which the stable sort makes good use.
    fn sort(&mut self) {
        self.held.sort_by_key(|held| held.record);
    }

    fn payload(&self, held: &Held<T>) -> &[u8] {
        &self.payloads[held.start as usize..][..held.length as usize]
    }

    #[cold]
    fn write_run(&mut self) -> io::Result<()> {
        self.sort();
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let mut out = BufWriter::with_capacity(1 << 20, &*file);
        for held in &self.held {
            out.write_all(bytemuck::bytes_of(&held.record))?;
            out.write_all(&held.length.to_ne_bytes())?;
            out.write_all(self.payload(held))?;
        }
        out.flush()?;
        self.runs.push(Run { offset: self.file_length, count: self.held.len() });
        self.file_length += (self.held.len() * (size_of::<T>() + LENGTH_BYTES) + self.payloads.len()) as u64;
        self.held.clear();
        self.payloads.clear();
        Ok(())
    }

    /// Gives `take` every record with its payload, least first.
    pub fn drain(mut self, mut take: impl FnMut(T, &[u8]) -> Result<()>) -> Result<()> {
        let Some(file) = self.file.clone() else {
            self.sort();
            return self.held.iter().try_for_each(|held| take(held.record, self.payload(held)));
        };
        self.write_run().map_err(failed)?;
        let runs = std::mem::take(&mut self.runs);
        drop(self);
        let open = |run: &Run| RunReader { source: file_source(&file, run.offset, &Arc::default()), left: run.count };
        let mut readers: Vec<_> = runs.iter().map(open).collect();
        let mut heads = BinaryHeap::new();
        for (index, reader) in readers.iter_mut().enumerate() {
            heads.extend(reader.record::<T>()?.map(|record| Reverse((record, index))));
        }
        while let Some(mut head) = heads.peek_mut() {
            let Reverse((record, index)) = *head;
            let reader = &mut readers[index];
            let length = bytemuck::pod_read_unaligned::<u32>(reader.peek(LENGTH_BYTES)?) as usize;
            take(record, &reader.peek(LENGTH_BYTES + length)?[LENGTH_BYTES..])?;
            reader.source.consume(LENGTH_BYTES + length);
            match reader.record()? {
                Some(next) => *head = Reverse((next, index)),
                None => drop(PeekMut::pop(head)),
            }
        }
        Ok(())
    }
}

struct RunReader {
    source: Source,
    left: usize,
}

impl RunReader {
    fn peek(&mut self, count: usize) -> Result<&[u8]> {
        self.source.peek(count).get(..count).ok_or_else(|| failed(io::ErrorKind::UnexpectedEof.into()))
    }

    /// The next record, after which come the length of its payload and that.
    fn record<T: Pod>(&mut self) -> Result<Option<T>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        let record = bytemuck::pod_read_unaligned(self.peek(size_of::<T>())?);
        self.source.consume(size_of::<T>());
        Ok(Some(record))
    }
}

#[cfg(test)]
mod tests {
    use super::Sorter;

    #[test]
    fn many_runs_merge_with_their_payloads() {
        let mut sorter = Sorter { run_bytes: 1000, ..Sorter::default() };
        for number in (0..1009u64).map(|index| index * 500 % 1009) {
            sorter.push(number, &[number.to_string().as_bytes(), b"!"]).unwrap();
        }
        assert!(sorter.runs.len() > 10);
        let mut due = 0;
        let check = |number, payload: &[u8]| {
            assert_eq!((number, payload), (due, format!("{due}!").as_bytes()));
            due += 1;
            Ok(())
        };
        sorter.drain(check).unwrap();
        assert_eq!(due, 1009);
    }
}
