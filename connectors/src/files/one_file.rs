//! Writes one file of exactly the name that a job gives, or standard output.
//!
//! The job's one split is staged under a hidden name beside the file, and `publish` renames it. Standard output cannot
//! be staged or taken back, so a split that has begun to print is never run again.

use std::io::Write;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Spec, Stage, StageKind, Step, StepKind};
use drover_common::{Error, Result, failpoint};
use drover_connector_api::locate::{Arrival, Timing};
use drover_connector_api::{
    Batch, Gate, Moment, Prepared, Rejects, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes,
};
use serde::{Deserialize, Serialize};

use super::encoding::{Encoding, Form};
use super::locate::in_store;
use super::store::{Location, Output, Store, join};

/// A store is handed no more at once, since it may copy that.
const PIECE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct OneFile {
    /// `None` is standard output.
    pub file: Option<NamedFile>,
    pub form: Form,
}

#[derive(Clone)]
pub struct NamedFile {
    pub location: Location,
    pub may_replace: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Progress {
    /// With the hidden file's path.
    Staged(String),
    Publishing(String),
    Printed,
}

impl Progress {
    fn receipt(&self) -> Receipt {
        Receipt(serde_json::json!(self).to_string())
    }
}

impl NamedFile {
    fn folder(&self) -> &str {
        let path = &self.location.path;
        path.rfind('/').map_or(".", |slash| &path[..slash.max(1)])
    }

    fn hidden(&self, attempt: &Attempt) -> String {
        join(self.folder(), &format!(".{attempt}"))
    }

    fn error(&self, problem: &str) -> Error {
        Error::user(format!("{} {problem}", self.location.show(&self.location.path)))
    }

    async fn check(&self, store: &dyn Store) -> Result<()> {
        match store.stat(&self.location.path).await? {
            Some(found) if found.is_folder => Err(self.error("is a folder; end the path with / to write into it")),
            Some(_) if !self.may_replace => {
                Err(self.error("exists; to replace it, use mode overwrite (--mode overwrite)"))
            }
            // That refuses a device or a pipe, which a rename would destroy.
            Some(found) if self.location.is_local() => store.open(&found).await.map(drop),
            _ => Ok(()),
        }
    }

    async fn publish(&self, store: &dyn Store, hidden: &str) -> Result<()> {
        let path = &self.location.path;
        if self.may_replace { store.replace(hidden, path).await } else { store.reveal(hidden, path).await }
    }
}

fn has_same_columns(one: &SchemaRef, other: &SchemaRef) -> bool {
    let columns = |schema: &SchemaRef| {
        schema.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())).collect::<Vec<_>>()
    };
    columns(one) == columns(other)
}

fn other_columns(table: &str) -> Error {
    Error::user(format!("{table} has other columns than the first table, and one file cannot hold both"))
}

#[async_trait]
impl Sink for OneFile {
    async fn locate(&self) -> Result<Writes> {
        let Some(NamedFile { location, may_replace }) = &self.file else { return Ok(Writes::default()) };
        let writes =
            Writes { is_exclusive: true, ..Writes::to(in_store(location, &location.path)?, Arrival::Published) };
        Ok(if *may_replace { writes.emptied(Timing::OnPublishing, "mode overwrite") } else { writes })
    }

    async fn check(&self, tables: &[Table], _moment: Moment) -> Result<Target> {
        let mut target = Target { keep_order: true, takes_one_split: true, ..Target::default() };
        if let Some(file) = &self.file {
            file.check(&*file.location.connect()?).await?;
            let label = "publish the file".to_owned();
            let step = Step { kind: StepKind::Own, label, wants_receipts: true, spec: Spec::new(&())? };
            target.after.push(Stage::of_steps(StageKind::Publish, [step]));
        }
        if let Some((first, others)) = tables.split_first() {
            if let Some(other) = others.iter().find(|other| !has_same_columns(&first.schema, &other.schema)) {
                return Err(other_columns(&other.name));
            }
            target.columns = self.form.encoding(&first.schema)?.targets();
            target.least_scales = self.form.least_scales(&first.schema, 0);
        }
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(self.clone()))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        let Some(file) = &self.file else {
            return Ok(if receipt.is_some() { Outcome::Unknown } else { Outcome::Aborted });
        };
        let store = file.location.connect()?;
        match receipt.map(Receipt::decode).transpose()? {
            Some(Progress::Staged(hidden)) if store.stat(&hidden).await?.is_some() => Ok(Outcome::Committed),
            Some(Progress::Publishing(hidden)) => {
                // Only its rename takes the hidden file away. Until then, the step is safe to run again.
                let is_done = store.stat(&hidden).await?.is_none() && store.stat(&file.location.path).await?.is_some();
                Ok(if is_done { Outcome::Committed } else { Outcome::Aborted })
            }
            _ => store.discard(&file.hidden(attempt)).await.map(|()| Outcome::Aborted),
        }
    }
}

#[async_trait]
impl SinkSession for OneFile {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let schema = request.layout.schema.clone();
        let encoding = self.form.encoding(&schema)?;
        let (output, progress): (Box<dyn Output>, _) = match &self.file {
            None => (Box::new(StandardOutput), Progress::Printed),
            Some(file) => {
                let (store, hidden) = (file.location.connect()?, file.hidden(request.attempt));
                store.make_folder(file.folder()).await?;
                (store.stage(&hidden, &file.location.path).await?, Progress::Staged(hidden))
            }
        };
        Ok(Box::new(OneFileWriter { schema, encoding, output, progress, rows: 0 }))
    }

    async fn step(&mut self, _: &Attempt, _: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let file = self.file.as_ref().ok_or_else(|| Error::internal("standard output has no steps"))?;
        let progress = receipts.iter().map(Receipt::decode).collect::<Result<Vec<Progress>>>()?;
        let hidden = match &progress[..] {
            [Progress::Staged(hidden)] => hidden,
            [] => return Err(file.error("was not written: the source has neither rows nor columns")),
            _ => return Err(file.error("was not written: this job has several splits, so give it a folder")),
        };
        let store = file.location.connect()?;
        if store.stat(hidden).await?.is_none() {
            return Err(file.error(&format!(
                "was not written: {hidden} is gone, or the workers do not share its folder; run the job anew"
            )));
        }
        file.check(&*store).await?;
        gate.pass(Progress::Publishing(hidden.clone()).receipt()).await?;
        file.publish(&*store, hidden).await?;
        failpoint::reach("mid-publish");
        Ok(())
    }
}

struct OneFileWriter {
    schema: SchemaRef,
    encoding: Encoding,
    output: Box<dyn Output>,
    progress: Progress,
    rows: u64,
}

impl OneFileWriter {
    async fn drain(&mut self) -> Result<()> {
        let bytes = self.encoding.encoder.output();
        for piece in bytes.chunks(PIECE_BYTES) {
            self.output.write(piece).await?;
        }
        bytes.clear();
        Ok(())
    }
}

#[async_trait]
impl Writer for OneFileWriter {
    fn native(&self) -> Option<&'static str> {
        None
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        matches!(self.progress, Progress::Printed).then(|| self.progress.receipt())
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        self.rows += self.encoding.write(&batch.into_arrow()?, rejects)?;
        self.drain().await
    }

    async fn next_part(&mut self, request: WriteRequest<'_>, _rejects: &mut Rejects) -> Result<()> {
        if has_same_columns(&self.schema, &request.layout.schema) {
            Ok(())
        } else {
            Err(other_columns(&request.split.label))
        }
    }

    async fn prepare(&mut self, _rejects: &mut Rejects) -> Result<Prepared> {
        self.encoding.encoder.finish()?;
        self.drain().await?;
        self.output.finish().await?;
        Ok(Prepared { receipt: self.progress.receipt(), rows: self.rows })
    }

    /// The granted receipt is the commit.
    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

struct StandardOutput;

fn print_failure(error: std::io::Error) -> Error {
    Error::system(format!("cannot write to standard output: {error}"))
}

#[async_trait]
impl Output for StandardOutput {
    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        std::io::stdout().write_all(bytes).map_err(print_failure)
    }

    async fn finish(&mut self) -> Result<()> {
        std::io::stdout().flush().map_err(print_failure)
    }
}
