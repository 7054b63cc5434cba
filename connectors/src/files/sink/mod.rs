//! Writes files of any format to any store.

mod scales;
pub mod writers;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Spec, Stage, StageKind, Step, StepKind};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::{Context, Gate, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes};
use serde::{Deserialize, Serialize};

use super::declared::Declared;
use super::encoding::Form;
use super::folder::{Care, Destination, FileReceipt, Folder, WriteMode};
use super::format::WriteFormat;
use super::partitions::Partitioning;
use super::store::Location;

/// Leaves room for the UUID and an extension, in the 255 bytes that a name may have.
const LONGEST_FILE_NAME: usize = 190;

#[derive(Clone)]
pub struct FileSink {
    destination: Destination,
    form: Form,
    /// As in DataX, a table becomes one file unless the job has a `splitPk`.
    keeps_order: bool,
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
        let mode = write_mode(params);
        let (location, file_name) = (location(params, default_fs, context), params.required_text("fileName"));
        let form = form(format, declared, context)?;
        let sink =
            Self::in_folder(params, location, form, file_name, mode, params.texts("partitionBy"), Care::default());
        let keeps_order = sink.form.format.is_text() && sink.destination.partition_by.is_empty();
        Ok(Box::new(Self { keeps_order, ..sink }))
    }

    pub fn in_folder(
        params: &Params,
        location: Location,
        form: Form,
        file_name: String,
        mode: WriteMode,
        partition_by: Vec<String>,
        care: Care,
    ) -> Self {
        if file_name.contains(['/', '\0']) || file_name.len() > LONGEST_FILE_NAME {
            params.refuse("fileName", format!("must be a name without /, of at most {LONGEST_FILE_NAME} bytes"));
        }
        let extension = extension(params, &form);
        Self::new(Destination { location, file_name, extension, mode, partition_by, care }, form)
    }

    pub fn new(destination: Destination, form: Form) -> Self {
        Self { destination, form, keeps_order: false }
    }
}

pub fn write_mode(params: &Params) -> WriteMode {
    use WriteMode::{Append, NonConflict, Truncate};
    params.required_text("writeMode");
    let modes = [("append", Append), ("truncate", Truncate), ("overwrite", Truncate), ("nonConflict", NonConflict)];
    params.choice("writeMode", &modes).unwrap_or(Append)
}

/// A stage of one step, which gets the splits' receipts if it publishes.
pub fn stage(kind: StageKind, spec: &impl Serialize) -> Result<Vec<Stage>> {
    let (label, wants_receipts) = (format!("{} files", kind.name()), matches!(kind, StageKind::Publish));
    let step = Step { kind: StepKind::Own, label, wants_receipts, spec: Spec::new(spec)? };
    Ok(vec![Stage::of_steps(kind, [step])])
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
        super::locate::writes(&self.destination, !self.destination.partition_by.is_empty())
    }

    async fn check(&self, tables: &[Table], _moment: Moment) -> Result<Target> {
        let targets = |table: &Table| {
            Partitioning::new(&self.form, &table.schema, &self.destination.partition_by)?.targets(&table.schema)
        };
        let mut problems: Vec<Error> = tables.iter().filter_map(|table| targets(table).err()).collect();
        problems.dedup();
        problems.extend(self.form.refuse_mixed_orders(tables).err());
        let has_files = async { Folder::connect(&self.destination)?.check().await }.await;
        let has_rows = has_files.map_err(|error| problems.push(error)).ok();
        Error::join(problems)?;
        let least_scales = match tables.first() {
            Some(table) => {
                scales::least_scales(&Folder::connect(&self.destination)?, &self.form, &table.schema).await?
            }
            None => Default::default(),
        };
        Ok(Target {
            least_scales,
            has_rows,
            before: stage(StageKind::Prepare, &FileStep::Prepare)?,
            after: stage(StageKind::Publish, &FileStep::Publish)?,
            keep_order: self.keeps_order,
            columns: tables.first().map(targets).transpose()?.unwrap_or_default(),
            ..Target::default()
        })
    }

    async fn has_rows(&self) -> Result<Option<bool>> {
        Folder::connect(&self.destination)?.check().await.map(Some)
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
    buffer: Vec<u8>,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let partitioning = Partitioning::new(&self.sink.form, &request.layout.schema, &self.folder.to.partition_by)?;
        writers::begin(&self.folder, partitioning, request, &mut self.buffer).await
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
