//! Writes one split: to one file, or to one in each of its partitions.

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Attempt, JobId, Receipt};
use drover_connector_api::{Batch, Prepared, Rejects, WriteRequest, Writer};

use crate::files::encoding::Encoding;
use crate::files::folder::{Calls, FileReceipt, Folder, Staged};
use crate::files::partitions::{Gathered, Grouping, Partitioning};
use crate::files::store::Output;

/// A store is handed no more at once, since it may copy that.
const PIECE_BYTES: usize = 16 << 20;
/// The buffer for a row group or a stripe is kept, but not one that a huge value has stretched.
const KEPT_BYTES: usize = 128 << 20;
/// A partition's file that stays smaller is stored in the background, while the next one is encoded.
const SMALL_FILE: usize = 1 << 20;

/// `buffer` is passed from split to split: fresh memory for each would cost more than filling it.
pub async fn begin<'a>(
    folder: &Folder,
    partitioning: Partitioning,
    request: WriteRequest<'_>,
    buffer: &'a mut Vec<u8>,
) -> Result<Box<dyn Writer + 'a>> {
    let (attempt, schema) = (request.attempt.clone(), request.layout.schema.clone());
    let mut encoding = partitioning.encoding(&schema)?;
    folder.enter(&attempt.job).await?;
    if !partitioning.keys.is_empty() {
        return Ok(Box::new(PartitionWriter {
            folder: folder.clone(),
            attempt,
            schema,
            partitioning,
            grouping: Grouping::default(),
            gathered: Gathered::default(),
            round: 0,
            files: Vec::new(),
            calls: Calls::to(&folder.to.location),
        }));
    }
    buffer.append(encoding.encoder.output());
    *encoding.encoder.output() = std::mem::take(buffer);
    let mut file = OpenFile::new(folder, &attempt, folder.only_file(&attempt));
    file.drain(&mut Vec::new()).await?;
    Ok(Box::new(FileWriter { buffer, encoding, file }))
}

/// It is staged at the first `drain`.
struct OpenFile {
    folder: Folder,
    job: JobId,
    staged: Staged,
    output: Option<Box<dyn Output>>,
}

impl OpenFile {
    fn new(folder: &Folder, attempt: &Attempt, staged: Staged) -> Self {
        Self { folder: folder.clone(), job: attempt.job.clone(), staged, output: None }
    }

    async fn drain(&mut self, bytes: &mut Vec<u8>) -> Result<&mut Box<dyn Output>> {
        let output = match self.output.take() {
            Some(output) => output,
            None => self.folder.stage(&self.job, &self.staged).await?,
        };
        let output = self.output.insert(output);
        for piece in bytes.chunks(PIECE_BYTES) {
            output.write(piece).await?;
        }
        self.staged.bytes += bytes.len() as u64;
        bytes.clear();
        bytes.shrink_to(KEPT_BYTES);
        Ok(output)
    }

    async fn drain_if_large(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        if bytes.len() >= SMALL_FILE { self.drain(bytes).await.map(drop) } else { Ok(()) }
    }
}

struct FileWriter<'a> {
    buffer: &'a mut Vec<u8>,
    encoding: Encoding,
    file: OpenFile,
}

#[async_trait]
impl Writer for FileWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        None
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        None
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        self.file.staged.rows += self.encoding.write(&batch.into_arrow()?, rejects)?;
        self.file.drain(self.encoding.encoder.output()).await.map(drop)
    }

    async fn prepare(&mut self, _rejects: &mut Rejects) -> Result<Prepared> {
        self.encoding.encoder.finish()?;
        self.file.drain(self.encoding.encoder.output()).await?.finish().await?;
        *self.buffer = std::mem::take(self.encoding.encoder.output());
        Ok(Prepared { receipt: FileReceipt::File(self.file.staged.clone()).receipt()?, rows: self.file.staged.rows })
    }

    /// The granted receipt is the commit: the file stays hidden until all are published.
    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

struct PartitionWriter {
    folder: Folder,
    attempt: Attempt,
    schema: SchemaRef,
    partitioning: Partitioning,
    grouping: Grouping,
    gathered: Gathered,
    /// How often the gathered rows have been written.
    round: u32,
    files: Vec<Staged>,
    calls: Calls,
}

impl PartitionWriter {
    async fn write_files(&mut self, rejects: &mut Rejects) -> Result<()> {
        let mut gathered = std::mem::take(&mut self.gathered);
        let last = gathered.sort()?;
        for (number, partition) in self.grouping.folders.iter().enumerate() {
            let mut batches = gathered.batches(last.as_ref(), number).peekable();
            if batches.peek().is_none() {
                continue;
            }
            let staged = self.folder.partition_file(&self.attempt, partition, self.round, self.files.len());
            let mut file = OpenFile::new(&self.folder, &self.attempt, staged);
            let mut encoding = self.partitioning.encoding(&self.schema)?;
            for batch in batches {
                file.staged.rows += encoding.write(&batch?, rejects)?;
                file.drain_if_large(encoding.encoder.output()).await?;
            }
            encoding.encoder.finish()?;
            file.drain_if_large(encoding.encoder.output()).await?;
            let mut rest = encoding.encoder.output().to_vec();
            let mut staged = file.staged.clone();
            staged.bytes += rest.len() as u64;
            self.files.push(staged);
            self.calls.add(async move { file.drain(&mut rest).await?.finish().await }).await?;
        }
        self.round += 1;
        Ok(())
    }
}

#[async_trait]
impl Writer for PartitionWriter {
    fn native(&self) -> Option<&'static str> {
        None
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        None
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let (batch, partitions) =
            self.grouping.group(&self.partitioning, &self.schema, &batch.into_arrow()?, rejects)?;
        self.gathered.add(batch, partitions)?;
        if self.gathered.is_full() { self.write_files(rejects).await } else { Ok(()) }
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        self.write_files(rejects).await?;
        self.calls.finish().await?;
        // A partition whose rows were all dirty is neither written nor replaced.
        self.files.retain(|file| file.rows > 0);
        let receipt = self.folder.list_staged(&self.attempt, &self.files).await?.receipt()?;
        Ok(Prepared { receipt, rows: self.files.iter().map(|file| file.rows).sum() })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
