//! Writes files of any format to any store.

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Spec, Stage, StageKind, Step, StepKind};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::{
    Batch, Context, Gate, Moment, Prepared, Rejects, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes,
};
use serde::{Deserialize, Serialize};

use super::declared::Declared;
use super::encoding::{Encoding, Form};
use super::folder::{Destination, FileReceipt, Folder, Staged, WriteMode};
use super::format::WriteFormat;
use super::store::{Location, Output};

/// Leaves room for the UUID and an extension, in the 255 bytes that a name may have.
const LONGEST_FILE_NAME: usize = 190;
/// A store is handed no more at once, since it may copy that.
const PIECE_BYTES: usize = 16 << 20;
/// The buffer for a row group or a stripe is kept, but not one that a huge value has stretched.
const KEPT_BYTES: usize = 128 << 20;

#[derive(Clone)]
pub struct FileSink {
    destination: Destination,
    form: Form,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum FileStep {
    Prepare,
    Publish,
}

impl FileSink {
    pub fn make(
        params: &Params,
        context: &Context,
        format: Box<dyn WriteFormat>,
        default_fs: Option<&str>,
        declared: Vec<Declared>,
    ) -> Result<Box<dyn Sink>> {
        params.required_text("writeMode");
        use WriteMode::{Append, NonConflict, Truncate};
        let mode =
            params.choice("writeMode", &[("append", Append), ("truncate", Truncate), ("nonConflict", NonConflict)]);
        let (location, file_name) = (location(params, default_fs, context), params.required_text("fileName"));
        let form = form(format, declared, context)?;
        Ok(Self::in_folder(params, location, form, file_name, mode.unwrap_or(Append), params.texts("partitionBy")))
    }

    pub fn in_folder(
        params: &Params,
        location: Location,
        form: Form,
        file_name: String,
        mode: WriteMode,
        partition_by: Vec<String>,
    ) -> Box<dyn Sink> {
        if file_name.contains(['/', '\0']) || file_name.len() > LONGEST_FILE_NAME {
            params.refuse("fileName", format!("must be a name without /, of at most {LONGEST_FILE_NAME} bytes"));
        }
        if !partition_by.is_empty() {
            params.refuse("partitionBy", "is not supported");
        }
        Box::new(Self::new(Destination { location, file_name, extension: extension(params, &form), mode }, form))
    }

    pub fn new(destination: Destination, form: Form) -> Self {
        Self { destination, form }
    }
}

/// A writer's `path`.
pub fn location(params: &Params, default_fs: Option<&str>, context: &Context) -> Location {
    let path = params.required_text("path");
    if path.contains(['*', '?']) {
        params.refuse("path", "a writer's path takes no wildcards");
    }
    Location::new(&path, default_fs, params, &context.files)
}

/// A writer's `suffix`, or else its format's.
pub fn extension(params: &Params, form: &Form) -> String {
    let suffix = params.text("suffix").map(|suffix| format!(".{}", suffix.trim().trim_start_matches('.')));
    if suffix.as_ref().is_some_and(|suffix| suffix.contains('/') || suffix.len() > 24) {
        params.refuse("suffix", "must be short and without /, such as .csv");
    }
    suffix.unwrap_or_else(|| form.format.extension())
}

pub fn form(format: Box<dyn WriteFormat>, declared: Vec<Declared>, context: &Context) -> Result<Form> {
    let rules = format.rules(Rules::new(&context.settings.column)?)?;
    Ok(Form { format: format.into(), declared, reader_lists_no_columns: context.reader_lists_no_columns, rules })
}

#[async_trait]
impl Sink for FileSink {
    async fn locate(&self) -> Result<Writes> {
        super::locate::writes(&self.destination)
    }

    async fn check(&self, tables: &[Table], _moment: Moment) -> Result<Target> {
        let mut problems: Vec<Error> =
            tables.iter().filter_map(|table| self.form.encoding(&table.schema).err()).collect();
        problems.dedup();
        problems.extend(self.form.refuse_mixed_orders(tables).err());
        problems.extend(async { Folder::connect(&self.destination)?.check().await }.await.err());
        Error::join(problems)?;
        let stage = |kind: StageKind, step: FileStep| {
            let wants_receipts = matches!(step, FileStep::Publish);
            let step = Step {
                kind: StepKind::Own,
                label: format!("{} files", kind.name()),
                wants_receipts,
                spec: Spec::new(&step)?,
            };
            Ok::<_, Error>(vec![Stage::of_steps(kind, [step])])
        };
        let encoding = tables.first().map(|table| self.form.encoding(&table.schema)).transpose()?;
        Ok(Target {
            before: stage(StageKind::Prepare, FileStep::Prepare)?,
            after: stage(StageKind::Publish, FileStep::Publish)?,
            keep_order: self.form.format.is_text(),
            columns: encoding.map(|encoding| encoding.targets()).unwrap_or_default(),
            ..Target::default()
        })
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(Session { sink: self.clone(), folder: Folder::connect(&self.destination)?, buffer: Vec::new() }))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        Folder::connect(&self.destination)?.resolve(attempt, receipt).await
    }
}

struct Session {
    sink: FileSink,
    folder: Folder,
    /// Passed from split to split: fresh memory for each would cost more than filling it.
    buffer: Vec<u8>,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let mut encoding = self.sink.form.encoding(&request.layout.schema)?;
        self.buffer.append(encoding.encoder.output());
        *encoding.encoder.output() = std::mem::take(&mut self.buffer);
        let (staged, output) = self.folder.stage(request.attempt).await?;
        Ok(Box::new(FileWriter { encoding, output, staged, buffer: &mut self.buffer }))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        match step.spec.decode()? {
            FileStep::Prepare => {
                self.folder.prepare(&attempt.job).await?;
                gate.pass(FileReceipt::Prepared.receipt()?).await
            }
            FileStep::Publish => {
                let manifest = self.folder.plan(attempt, receipts).await?;
                gate.pass(manifest.claim().receipt()?).await?;
                self.folder.publish(&attempt.job, manifest).await
            }
        }
    }
}

struct FileWriter<'a> {
    buffer: &'a mut Vec<u8>,
    encoding: Encoding,
    output: Box<dyn Output>,
    staged: Staged,
}

impl FileWriter<'_> {
    async fn drain(&mut self) -> Result<()> {
        let bytes = self.encoding.encoder.output();
        for piece in bytes.chunks(PIECE_BYTES) {
            self.output.write(piece).await?;
        }
        bytes.clear();
        bytes.shrink_to(KEPT_BYTES);
        Ok(())
    }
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
        let Batch::Arrow(batch) = batch else { return Err(Error::internal("a file got undecoded rows")) };
        self.staged.rows += self.encoding.write(&batch, rejects)?;
        self.drain().await
    }

    async fn prepare(&mut self, _rejects: &mut Rejects) -> Result<Prepared> {
        self.encoding.encoder.finish()?;
        self.drain().await?;
        *self.buffer = std::mem::take(self.encoding.encoder.output());
        self.output.finish().await?;
        Ok(Prepared { receipt: FileReceipt::File(self.staged.clone()).receipt()?, rows: self.staged.rows })
    }

    /// The granted receipt is the commit: the file stays hidden until all are published.
    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
