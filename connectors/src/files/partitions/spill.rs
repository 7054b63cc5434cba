//! Gathers a split's rows by partition, in bounded memory.
//!
//! A file that is open for each partition would take a row group of memory each. So rows wait here, first in memory
//! and then in a temporary file, and the partitions' files are written one after another.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use drover_common::{Error, Result};

const MOST_HELD: usize = 48 << 20;
/// Beyond this, each partition gets a file, and the gathering starts anew.
const MOST_SPILLED: u64 = 2 << 30;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Gathered {
    held: Vec<RecordBatch>,
    held_bytes: usize,
    /// Of each row that is held.
    partitions: Vec<u32>,
    file: Option<File>,
    spilled: u64,
    /// For each partition, where its batches lie in the file.
    segments: Vec<Vec<Range<u64>>>,
}

/// The rows that were held, by partition.
pub struct Sorted {
    rows: RecordBatch,
    /// For each partition, the places of its rows.
    places: Vec<Vec<u32>>,
    batch_rows: usize,
}

fn spill_error(error: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    Error::system(format!("cannot gather partitions in {}: {error}; TMPDIR sets that folder", folder.display()))
}

impl Gathered {
    /// `partitions` has the number of each row's partition.
    pub fn add(&mut self, batch: RecordBatch, partitions: Vec<u32>) -> Result<()> {
        // A column may travel as text in one batch, and such batches cannot be joined with the others.
        let is_unlike = self.held.last().is_some_and(|last| last.schema_ref() != batch.schema_ref());
        if is_unlike || self.held_bytes >= MOST_HELD {
            self.spill()?;
        }
        self.held_bytes += batch.get_array_memory_size() + 2 * size_of_val(&partitions[..]);
        self.partitions.extend(partitions);
        self.held.push(batch);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.spilled >= MOST_SPILLED
    }

    /// Takes the rows that are in memory.
    pub fn sort(&mut self) -> Result<Option<Sorted>> {
        let (held, bytes) = (std::mem::take(&mut self.held), std::mem::take(&mut self.held_bytes));
        let Some(first) = held.first() else { return Ok(None) };
        let rows = concat_batches(first.schema_ref(), &held).map_err(Error::internal)?;
        let mut places = vec![Vec::new(); self.partitions.iter().max().map_or(0, |&last| last as usize + 1)];
        for (row, partition) in self.partitions.drain(..).enumerate() {
            places[partition as usize].push(row as u32);
        }
        Ok(Some(Sorted { batch_rows: (rows.num_rows() * BATCH_BYTES / bytes.max(1)).max(1), rows, places }))
    }

    fn spill(&mut self) -> Result<()> {
        let Some(sorted) = self.sort()? else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(spill_error)?),
        };
        self.segments.resize(self.segments.len().max(sorted.places.len()), Vec::new());
        let mut bytes = Vec::new();
        for partition in 0..sorted.places.len() {
            for batch in sorted.batches(partition) {
                let batch = batch?;
                bytes.clear();
                StreamWriter::try_new(&mut bytes, batch.schema_ref())
                    .and_then(|mut stream| stream.write(&batch))
                    .map_err(Error::internal)?;
                file.write_all(&bytes).map_err(spill_error)?;
                self.segments[partition].push(self.spilled..self.spilled + bytes.len() as u64);
                self.spilled += bytes.len() as u64;
            }
        }
        Ok(())
    }

    /// A partition's rows in the order in which they came. `last` is what `sort` gave after the last of them.
    pub fn batches<'a>(
        &'a self,
        last: Option<&'a Sorted>,
        partition: usize,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send + 'a {
        let segments = self.segments.get(partition).into_iter().flatten();
        segments.map(|segment| self.read(segment)).chain(last.into_iter().flat_map(move |last| last.batches(partition)))
    }

    fn read(&self, segment: &Range<u64>) -> Result<RecordBatch> {
        let mut bytes = vec![0; (segment.end - segment.start) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut bytes, segment.start)).map_err(spill_error)?;
        let batch = StreamReader::try_new(&bytes[..], None).and_then(|mut stream| stream.next().transpose());
        batch.map_err(spill_error)?.ok_or_else(|| spill_error("a batch is missing"))
    }
}

impl Sorted {
    fn batches(&self, partition: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send + '_ {
        let take = |places: &[u32]| take_record_batch(&self.rows, &UInt32Array::from(places.to_vec()));
        let places = self.places.get(partition).map_or(&[][..], Vec::as_slice);
        places.chunks(self.batch_rows).map(move |places| take(places).map_err(Error::internal))
    }
}
