//! Puts records in order with bounded memory: sorted runs go to a temporary file, and are merged from there.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::thread::JoinHandle;

use bytemuck::Pod;

use super::origin::file_source;
use super::source::ByteWindow;
use crate::diagnostics::{Error, Result};

/// How much is sorted in memory at a time, while as much again is being read.
const RUN_BYTES: usize = 32 << 20;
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

/// Records in memory.
struct Pile<T> {
    held: Vec<Held<T>>,
    payloads: Vec<u8>,
}

/// Records of one size, each with a payload of any. No two records may be equal.
pub struct Sorter<T> {
    run_bytes: usize,
    pile: Pile<T>,
    /// The thread that sorts and writes the latest run, and then gives its pile back empty.
    writer: Option<JoinHandle<io::Result<Pile<T>>>>,
    file: Option<Arc<File>>,
    file_length: u64,
    runs: Vec<Run>,
}

impl<T> Default for Pile<T> {
    fn default() -> Self {
        Self {
            held: Vec::new(),
            payloads: Vec::new(),
        }
    }
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self {
            run_bytes: RUN_BYTES,
            pile: Pile::default(),
            writer: None,
            file: None,
            file_length: 0,
            runs: Vec::new(),
        }
    }
}

fn failed(error: io::Error) -> Error {
    Error::system(
        format_args!("sort its events in {}", std::env::temp_dir().display()),
        error,
    )
}

impl<T: Pod + Ord> Pile<T> {
    /// Events are nearly in order, of which the stable sort makes good use.
    fn sorted(&mut self) -> impl Iterator<Item = (T, &[u8])> {
        self.held.sort_by_key(|held| held.record);
        self.held.iter().map(|held| {
            (
                held.record,
                &self.payloads[held.start as usize..][..held.length as usize],
            )
        })
    }

    fn empty_into(mut self, file: &File) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 20, file);
        for (record, payload) in self.sorted() {
            out.write_all(bytemuck::bytes_of(&record))?;
            out.write_all(&(payload.len() as u32).to_ne_bytes())?;
            out.write_all(payload)?;
        }
        out.flush()?;
        self.held.clear();
        self.payloads.clear();
        Ok(self)
    }
}

impl<T: Pod + Ord + Send> Sorter<T> {
    /// The payload is the `parts` end to end.
    #[inline]
    pub fn push(&mut self, record: T, parts: &[&[u8]]) -> Result<()> {
        let Pile { held, payloads } = &mut self.pile;
        let start = payloads.len();
        parts
            .iter()
            .for_each(|part| payloads.extend_from_slice(part));
        held.push(Held {
            record,
            start: start as u32,
            length: (payloads.len() - start) as u32,
        });
        if payloads.len() + held.len() * size_of::<Held<T>>() >= self.run_bytes {
            self.start_run().map_err(failed)?;
        }
        Ok(())
    }

    #[cold]
    fn start_run(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let spare = self.finish_run()?;
        let full = std::mem::replace(&mut self.pile, spare);
        self.runs.push(Run {
            offset: self.file_length,
            count: full.held.len(),
        });
        self.file_length +=
            (full.held.len() * (size_of::<T>() + LENGTH_BYTES) + full.payloads.len()) as u64;
        self.writer = Some(std::thread::Builder::new().spawn(move || full.empty_into(&file))?);
        Ok(())
    }

    fn finish_run(&mut self) -> io::Result<Pile<T>> {
        let Some(writer) = self.writer.take() else {
            return Ok(Pile::default());
        };
        writer
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Gives `take` every record with its payload, least first.
    pub fn drain(mut self, mut take: impl FnMut(T, &[u8]) -> Result<()>) -> Result<()> {
        let Some(file) = self.file.clone() else {
            return self
                .pile
                .sorted()
                .try_for_each(|(record, payload)| take(record, payload));
        };
        self.start_run()
            .and_then(|()| self.finish_run())
            .map_err(failed)?;
        let runs = std::mem::take(&mut self.runs);
        drop(self);
        let open = |run: &Run| RunReader {
            source: file_source(&file, run.offset, &Arc::default()),
            left: run.count,
        };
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
    source: ByteWindow,
    left: usize,
}

impl RunReader {
    fn peek(&mut self, count: usize) -> Result<&[u8]> {
        self.source
            .peek(count)
            .get(..count)
            .ok_or_else(|| failed(io::ErrorKind::UnexpectedEof.into()))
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
        let mut sorter = Sorter {
            run_bytes: 1000,
            ..Sorter::default()
        };
        for number in (0..1009u64).map(|index| index * 500 % 1009) {
            sorter
                .push(number, &[number.to_string().as_bytes(), b"!"])
                .unwrap();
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
