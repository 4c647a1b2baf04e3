//! An external merge sort, which puts any number of records in order with bounded memory. Sorted
//! runs are written to a temporary file, and merged from there.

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

/// How many bytes are sorted in memory at a time. As many again are collected meanwhile.
const RUN_BYTES: usize = 32 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();

/// A record in memory, and where its payload is in [`RunBuffer::payloads`].
struct BufferedRecord<T> {
    record: T,
    start: u32,
    length: u32,
}

/// A sorted run in the temporary file. Each record there is followed by the length of its payload,
/// and then by the payload.
struct SpilledRun {
    offset: u64,
    count: usize,
}

/// The records of one run, while they are in memory.
struct RunBuffer<T> {
    records: Vec<BufferedRecord<T>>,
    payloads: Vec<u8>,
}

/// Sorts records of a fixed size, each of which has a payload of any size. No two records may be
/// equal.
pub struct ExternalSorter<T> {
    /// The size at which a run is written out. Tests make it small.
    run_bytes: usize,
    /// The run that is being collected.
    buffer: RunBuffer<T>,
    /// The thread that sorts and writes the previous run, and then returns its buffer empty.
    writer: Option<JoinHandle<io::Result<RunBuffer<T>>>>,
    /// The temporary file, once a run has been written.
    file: Option<Arc<File>>,
    file_length: u64,
    runs: Vec<SpilledRun>,
}

impl<T> Default for RunBuffer<T> {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            payloads: Vec::new(),
        }
    }
}

impl<T> Default for ExternalSorter<T> {
    fn default() -> Self {
        Self {
            run_bytes: RUN_BYTES,
            buffer: RunBuffer::default(),
            writer: None,
            file: None,
            file_length: 0,
            runs: Vec::new(),
        }
    }
}

/// The error for a failure to write or read the temporary file.
fn spill_error(error: io::Error) -> Error {
    Error::system(
        format_args!("sort its events in {}", std::env::temp_dir().display()),
        error,
    )
}

impl<T: Pod + Ord> RunBuffer<T> {
    /// Sorts the records, and gives each with its payload. Events arrive nearly in order, which the
    /// stable sort makes good use of.
    fn sorted(&mut self) -> impl Iterator<Item = (T, &[u8])> {
        self.records.sort_by_key(|records| records.record);
        self.records.iter().map(|records| {
            (
                records.record,
                &self.payloads[records.start as usize..][..records.length as usize],
            )
        })
    }

    /// Appends the records to `file` in order, and returns the emptied buffer.
    fn write_run(mut self, file: &File) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 20, file);
        for (record, payload) in self.sorted() {
            out.write_all(bytemuck::bytes_of(&record))?;
            out.write_all(&(payload.len() as u32).to_ne_bytes())?;
            out.write_all(payload)?;
        }
        out.flush()?;
        self.records.clear();
        self.payloads.clear();
        Ok(self)
    }
}

impl<T: Pod + Ord + Send> ExternalSorter<T> {
    /// Adds a record whose payload is all of `parts`, end to end.
    #[inline]
    pub fn push(&mut self, record: T, parts: &[&[u8]]) -> Result<()> {
        let RunBuffer { records, payloads } = &mut self.buffer;
        let start = payloads.len();
        parts
            .iter()
            .for_each(|part| payloads.extend_from_slice(part));
        records.push(BufferedRecord {
            record,
            start: start as u32,
            length: (payloads.len() - start) as u32,
        });
        if payloads.len() + records.len() * size_of::<BufferedRecord<T>>() >= self.run_bytes {
            self.start_run().map_err(spill_error)?;
        }
        Ok(())
    }

    /// Hands the buffer to a new writer thread, once the previous one has finished.
    #[cold]
    fn start_run(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let spare = self.finish_run()?;
        let full = std::mem::replace(&mut self.buffer, spare);
        self.runs.push(SpilledRun {
            offset: self.file_length,
            count: full.records.len(),
        });
        self.file_length +=
            (full.records.len() * (size_of::<T>() + LENGTH_BYTES) + full.payloads.len()) as u64;
        self.writer = Some(std::thread::Builder::new().spawn(move || full.write_run(&file))?);
        Ok(())
    }

    /// Waits for the writer thread, if there is one, and returns an empty buffer.
    fn finish_run(&mut self) -> io::Result<RunBuffer<T>> {
        let Some(writer) = self.writer.take() else {
            return Ok(RunBuffer::default());
        };
        writer
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Gives `take` every record with its payload, in ascending order.
    pub fn drain(mut self, mut take: impl FnMut(T, &[u8]) -> Result<()>) -> Result<()> {
        let Some(file) = self.file.clone() else {
            return self
                .buffer
                .sorted()
                .try_for_each(|(record, payload)| take(record, payload));
        };
        self.start_run()
            .and_then(|()| self.finish_run())
            .map_err(spill_error)?;
        let runs = std::mem::take(&mut self.runs);
        drop(self);
        let open = |run: &SpilledRun| RunReader {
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

/// Reads one run back from the temporary file.
struct RunReader {
    source: ByteWindow,
    /// How many records have not been read yet.
    left: usize,
}

impl RunReader {
    fn peek(&mut self, count: usize) -> Result<&[u8]> {
        self.source
            .peek(count)
            .get(..count)
            .ok_or_else(|| spill_error(io::ErrorKind::UnexpectedEof.into()))
    }

    /// Reads the next record, and stops before the length of its payload.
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
    use super::ExternalSorter;

    #[test]
    fn many_runs_merge_with_their_payloads() {
        let mut sorter = ExternalSorter {
            run_bytes: 1000,
            ..ExternalSorter::default()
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
