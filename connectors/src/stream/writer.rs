//! `streamwriter`: prints rows to standard output or to one file, or only counts them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Spec, Stage, StageKind, Step, StepKind};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::{Printer, Rules};
use drover_connector_api::locate::{Arrival, Timing};
use drover_connector_api::{
    Batch, Context, FileAccess, Gate, Moment, Prepared, Rejects, Sink, SinkSession, Table, Target, WriteRequest,
    Writer, Writes,
};

use crate::files;

/// The receipt of an attempt whose rows may have been seen. Any other attempt can be repeated.
const PRINTED: &str = "printed";

#[derive(Clone)]
struct StreamSink {
    output: Output,
    delimiter: String,
    rules: Rules,
    /// Each split waits once, after this many rows.
    pause: Option<(u64, Duration)>,
    files: FileAccess,
}

#[derive(Clone, PartialEq, Eq)]
enum Output {
    Nowhere,
    Standard,
    File(PathBuf),
}

pub fn sink(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    params.accept(&["encoding"]);
    let output = match (params.text("path"), params.text("fileName"), params.flag("print")) {
        (Some(folder), Some(name), _) => Output::File(Path::new(&folder).join(name.trim_start_matches('/'))),
        (.., Some(false)) => Output::Nowhere,
        _ => Output::Standard,
    };
    let pause = params.number("recordNumBeforeSleep").zip(params.number("sleepTime").map(Duration::from_secs));
    Ok(Box::new(StreamSink {
        pause: pause.filter(|(rows, _)| *rows > 0 && matches!(output, Output::File(_))),
        output,
        delimiter: params.exact_text("fieldDelimiter").unwrap_or_else(|| "\t".to_owned()),
        rules: Rules::new(&context.settings.column)?,
        files: context.files.clone(),
    }))
}

#[async_trait]
impl Sink for StreamSink {
    async fn locate(&self) -> Result<Writes> {
        let Output::File(path) = &self.output else { return Ok(Writes::default()) };
        self.files.permit(path)?;
        Ok(Writes::to(files::on_disk(path)?, Arrival::Appended).emptied(Timing::BeforeCopy, "streamwriter's fileName"))
    }

    async fn check(&self, tables: &[Table], _moment: Moment) -> Result<Target> {
        let mut target = Target { keep_order: self.output != Output::Nowhere, ..Target::default() };
        if let Output::File(path) = &self.output {
            self.files.permit(path)?;
            let step = Step {
                kind: StepKind::Own,
                label: format!("empty {}", path.display()),
                wants_receipts: false,
                spec: Spec::new(&())?,
            };
            target.before.push(Stage::of_steps(StageKind::Prepare, [step]));
        }
        let fields = tables.iter().take(1).flat_map(|table| table.schema.fields());
        target.columns = fields.map(|field| (field.name().clone(), "text".to_owned())).collect();
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        if let Output::File(path) = &self.output {
            self.files.permit(path)?;
        }
        Ok(Box::new(self.clone()))
    }

    async fn resolve(&self, _attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        Ok(if receipt.is_some_and(|receipt| receipt.0 == PRINTED) { Outcome::Unknown } else { Outcome::Aborted })
    }
}

#[async_trait]
impl SinkSession for StreamSink {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let file = match &self.output {
            Output::File(path) => Some(File::options().append(true).open(path).map_err(|error| self.failure(error))?),
            _ => None,
        };
        Ok(Box::new(StreamWriter {
            sink: self,
            schema: request.layout.schema.clone(),
            file,
            text: Vec::new(),
            rows: 0,
        }))
    }

    async fn step(
        &mut self,
        _attempt: &Attempt,
        _step: &Step,
        _receipts: &[Receipt],
        gate: &mut dyn Gate,
    ) -> Result<()> {
        gate.pass(Receipt::default()).await?;
        let Output::File(path) = &self.output else { return Ok(()) };
        let emptied = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
        emptied.map(drop).map_err(|error| self.failure(error))
    }
}

impl StreamSink {
    fn failure(&self, error: io::Error) -> Error {
        match &self.output {
            Output::File(path) => Error::system(format!("cannot write {}: {error}", path.display())),
            _ => Error::system(format!("cannot write to standard output: {error}")),
        }
    }
}

struct StreamWriter<'a> {
    sink: &'a StreamSink,
    schema: SchemaRef,
    file: Option<File>,
    text: Vec<u8>,
    rows: u64,
}

impl StreamWriter<'_> {
    fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let exact = self.sink.rules.exact_in_zone();
        let columns = self.schema.fields().iter().zip(batch.columns());
        let printers = columns.map(|(field, array)| {
            Ok((Printer::new(field, array, &self.sink.rules)?, Printer::new(field, array, &exact)?))
        });
        let printers = printers.collect::<Result<Vec<_>>>()?;
        let text = &mut self.text;
        text.clear();
        for row in 0..batch.num_rows() {
            for (place, (usual, exact)) in printers.iter().enumerate() {
                if place > 0 {
                    text.extend_from_slice(self.sink.delimiter.as_bytes());
                }
                let start = text.len();
                if usual.is_null(row) {
                    text.extend_from_slice(b"null");
                } else if usual.print(row, text).is_err() {
                    // These rows are for looking at, so bytes that are not text are shown in hex.
                    text.truncate(start);
                    exact.print(row, text).map_err(Error::internal)?;
                }
            }
            text.push(b'\n');
        }
        // One write for whole rows keeps those of different splits apart.
        let written = match &mut self.file {
            Some(file) => file.write_all(text),
            None => io::stdout().write_all(text),
        };
        written.map_err(|error| self.sink.failure(error))
    }
}

#[async_trait]
impl Writer for StreamWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        None
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        (self.sink.output != Output::Nowhere).then(|| Receipt(PRINTED.to_owned()))
    }

    async fn write(&mut self, batch: Batch, _rejects: &mut Rejects) -> Result<()> {
        let batch = batch.into_arrow()?;
        if self.sink.output != Output::Nowhere {
            self.print(&batch)?;
        }
        let written = self.rows..self.rows + batch.num_rows() as u64;
        self.rows = written.end;
        if let Some((_, pause)) = self.sink.pause.filter(|(rows, _)| written.contains(rows)) {
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }

    async fn prepare(&mut self, _rejects: &mut Rejects) -> Result<Prepared> {
        Ok(Prepared { receipt: self.receipt_in_advance().unwrap_or_default(), rows: self.rows })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
