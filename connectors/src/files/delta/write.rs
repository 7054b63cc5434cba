//! Writes a Delta table. Splits are staged and revealed as any files are, but count only once the log has them.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use delta_kernel::Engine;
use drover_common::work::{Attempt, JobId, Outcome, Receipt, StageKind, Step};
use drover_common::{Error, Params, Result, failpoint};
use drover_connector_api::{Context, Gate, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes};
use serde::{Deserialize, Serialize};

use super::commit::{self, Commit};
use super::design::{Design, TableOptions};
use super::read::{is_readable, travelling};
use super::{LOG, kernel, log};
use crate::files::encoding::Form;
use crate::files::folder::{
    Care, Destination, FileReceipt, Folder, HIDDEN, Manifest, WriteMode, emptying_refused, is_data,
};
use crate::files::parquet::{Audience, ParquetOut};
use crate::files::sink::{self, stage, writers};
use crate::files::store::{Location, join};
use crate::files::{locate, table_formats};

/// In the job's hidden folder. The first split to begin writes it, and all keep to it.
const DESIGN: &str = ".design";

#[derive(Clone)]
struct DeltaSink {
    /// Its mode is always `Append`: files are replaced in the log, and never removed.
    destination: Destination,
    mode: WriteMode,
    options: TableOptions,
    form: Form,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum DeltaStep {
    Prepare,
    /// With the design for a job that has no splits.
    Commit(Option<Box<Design>>),
}

pub fn sink_at(
    params: &Params,
    context: &Context,
    location: Location,
    mode: WriteMode,
    partition_by: Vec<String>,
    care: Care,
) -> Result<Box<dyn Sink>> {
    let form = sink::form(Box::new(ParquetOut::new(params, Audience::Anyone)), Vec::new(), context)?;
    let (file_name, extension) = ("part".to_owned(), form.format.extension());
    let destination =
        Destination { location, file_name, extension, mode: WriteMode::Append, partition_by: Vec::new(), care };
    let adds_columns = params.flag("mergeSchema").unwrap_or_default();
    let options = TableOptions { partition_by, other_partitions: care.other_partitions, adds_columns };
    Ok(Box::new(DeltaSink { destination, mode, options, form }))
}

impl DeltaSink {
    fn connect(&self) -> Result<Session> {
        Ok(Session {
            sink: self.clone(),
            folder: Folder::connect(&self.destination)?,
            design: None,
            buffer: Vec::new(),
        })
    }

    fn commit(&self, design: Design) -> Commit {
        Commit { design, mode: self.mode, options: self.options.clone() }
    }
}

#[async_trait]
impl Sink for DeltaSink {
    async fn locate(&self) -> Result<Writes> {
        locate::writes(&Destination { mode: self.mode, ..self.destination.clone() }, true)
    }

    async fn check(&self, tables: &[Table], _moment: Moment) -> Result<Target> {
        let session = self.connect()?;
        session.refuse_other_files().await?;
        let (sink, sources) = (self.clone(), tables.to_vec());
        let design = session.on_table(move |engine| {
            let table = log::snapshot(engine, None)?;
            let design = |source: &Table| Design::new(table.as_deref(), &source.schema, &sink.options);
            let Some((first, others)) = sources.split_first() else { return Ok(None) };
            let commit = sink.commit(design(first)?);
            for other in others {
                if design(other)? != commit.design {
                    return Err(Error::user(format!(
                        "{} and {} would give it different columns",
                        first.name, other.name
                    )));
                }
            }
            commit.check(engine, table.as_ref())?;
            Ok(Some(commit.design))
        });
        let design = design.await?;
        let mut targets = Vec::new();
        for (design, table) in design.iter().cycle().zip(tables) {
            targets.push(design.partitioning(&self.form, &table.schema)?.targets(&table.schema)?);
        }
        let fields =
            design.iter().flat_map(|design| design.schema.fields()).filter(|field| is_readable(field.data_type()));
        Ok(Target {
            fields: fields.map(|field| travelling(field).map(Arc::unwrap_or_clone)).collect::<Result<_>>()?,
            before: stage(StageKind::Prepare, &DeltaStep::Prepare)?,
            after: stage(StageKind::Publish, &DeltaStep::Commit(design.map(Box::new)))?,
            columns: targets.into_iter().next().unwrap_or_default(),
            ..Target::default()
        })
    }

    async fn has_rows(&self) -> Result<Option<bool>> {
        self.connect()?.has_rows().await.map(Some)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(self.connect()?))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        let session = self.connect()?;
        if !matches!(receipt.map(Receipt::decode).transpose()?, Some(FileReceipt::Published(_))) {
            return session.folder.resolve(attempt, receipt).await;
        }
        let (folder, job) = (&session.folder, &attempt.job);
        if session.is_committed(job).await? {
            folder.discard(job).await;
            return Ok(Outcome::Committed);
        }
        match (folder.saved_manifest(attempt).await?, folder.note(job, DESIGN).await?) {
            (Some(manifest), Some(design)) => session.publish(job, manifest, design).await.map(|()| Outcome::Committed),
            // Running the step again is safe in any case.
            _ => Ok(Outcome::Aborted),
        }
    }
}

struct Session {
    sink: DeltaSink,
    folder: Folder,
    design: Option<(JobId, Design)>,
    buffer: Vec<u8>,
}

impl Session {
    async fn on_table<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        kernel::run(&self.folder.store, &self.folder.to.location, work).await
    }

    /// A new table would hide the rows of other files, and its VACUUM would delete them.
    async fn refuse_other_files(&self) -> Result<()> {
        let (entries, location) = (self.folder.entries().await?, &self.folder.to.location);
        if entries.iter().any(|entry| entry.name() == LOG) {
            return Ok(());
        }
        table_formats::refuse(&*self.folder.store, location, &location.path, &entries).await?;
        let may_be_publishing = entries.iter().any(|entry| entry.name().starts_with(HIDDEN));
        match entries.iter().find(|entry| is_data(entry) && !may_be_publishing) {
            Some(other) => {
                Err(self.folder.error(&format!("is no Delta table, but holds {}; use an empty folder", other.name())))
            }
            None => Ok(()),
        }
    }

    async fn has_rows(&self) -> Result<bool> {
        self.on_table(|engine| match log::snapshot(engine, None)? {
            Some(table) => Ok(!log::select_files(engine, &table, |_| Ok(true))?.is_empty()),
            None => Ok(false),
        })
        .await
    }

    async fn is_committed(&self, job: &JobId) -> Result<bool> {
        let job = job.clone();
        self.on_table(move |engine| commit::is_made(engine, log::snapshot(engine, None)?.as_deref(), &job)).await
    }

    /// The job's design. If it has none yet, `source` gives it one.
    async fn design(&self, job: &JobId, source: SchemaRef) -> Result<Design> {
        if let Some(design) = self.folder.note(job, DESIGN).await? {
            return Ok(design);
        }
        let options = self.sink.options.clone();
        let design =
            self.on_table(move |engine| Design::new(log::snapshot(engine, None)?.as_deref(), &source, &options));
        let design = design.await?;
        self.folder.enter(job).await?;
        self.folder.agree_on(job, DESIGN, design).await
    }

    async fn publish(&self, job: &JobId, Manifest { reveal: mut files, .. }: Manifest, design: Design) -> Result<()> {
        files.retain(|file| file.rows > 0);
        // With a log, no reader takes the folder for one of plain files.
        self.folder.store.make_folder(&join(&self.folder.to.location.path, LOG)).await?;
        self.folder.reveal(job, &files).await?;
        let (commit, id) = (self.sink.commit(design), job.clone());
        self.on_table(move |engine| commit.make(engine, &id, &files)).await?;
        failpoint::reach("after-log");
        self.folder.discard(job).await;
        Ok(())
    }
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let (job, source) = (&request.attempt.job, &request.layout.schema);
        let design = match self.design.take() {
            Some((known, design)) if known == *job => design,
            _ => self.design(job, source.clone()).await?,
        };
        let partitioning = design.partitioning(&self.sink.form, source)?;
        self.design = Some((job.clone(), design));
        writers::begin(&self.folder, partitioning, request, &mut self.buffer).await
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let job = &attempt.job;
        let DeltaStep::Commit(planned) = step.spec.decode()? else {
            self.folder.prepare(job).await?;
            return gate.pass(FileReceipt::Prepared.receipt()?).await;
        };
        if self.is_committed(job).await? {
            gate.pass(FileReceipt::Published(None).receipt()?).await?;
            self.folder.discard(job).await;
            return Ok(());
        }
        let manifest = self.folder.plan(attempt, receipts).await?;
        let DeltaSink { destination, mode, options, .. } = &self.sink;
        let replaces_all = *mode == WriteMode::Truncate && options.replace_all();
        let is_empty = manifest.reveal.iter().all(|file| file.rows == 0);
        if destination.care.keeps_rows && replaces_all && is_empty && self.has_rows().await? {
            return Err(emptying_refused());
        }
        let design = match planned {
            Some(planned) => self.folder.agree_on(job, DESIGN, *planned).await?,
            None => self.design(job, Schema::empty().into()).await?,
        };
        let (commit, files) = (self.sink.commit(design.clone()), manifest.reveal.clone());
        self.on_table(move |engine| {
            let table = log::snapshot(engine, None)?;
            commit.check(engine, table.as_ref())?;
            table.map_or(Ok(()), |table| commit.refuse_other_partitions(engine, &table, &files))
        })
        .await?;
        gate.pass(manifest.claim().receipt()?).await?;
        self.publish(job, manifest, design).await
    }
}
