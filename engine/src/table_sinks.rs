//! Many sinks of files as one: each table has its own, which its splits and receipts name.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Spec, Stage, StageKind, Step, Work};
use drover_common::{Error, Result};
use drover_connector_api::sql::NamedTarget;
use drover_connector_api::{Batch, Gate, Prepared, Rejects, Sink, SinkSession, WriteRequest, Writer};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::ungated::Ungated;

const TABLES_PER_STEP: usize = 200;
/// What would make a name into a path, a pattern or a URL's query.
const UNSAFE: &AsciiSet =
    &CONTROLS.add(b'/').add(b'\\').add(b'%').add(b'*').add(b'?').add(b'[').add(b']').add(b'{').add(b'}').add(b'#');

type MakeSink = dyn Fn(&str) -> Result<Box<dyn Sink>> + Send + Sync;

/// Makes a table's sink from what its splits have as `into.table`.
#[derive(Clone)]
pub struct TableSinks(pub Arc<MakeSink>);

/// A step of the tables' writers, for these tables or else for all that have a receipt.
#[derive(Serialize, Deserialize)]
struct ForEach {
    step: Step,
    tables: Vec<String>,
}

/// What a writer needs of a split's spec.
#[derive(Deserialize)]
struct Addressed {
    into: NamedTarget,
}

/// A receipt of one table's writer.
#[derive(Serialize, Deserialize)]
struct Tagged(String, Receipt);

/// The name of a table's folder.
pub fn folder_name(table: &str) -> String {
    let escape = |letter: char| match letter.is_ascii() {
        true => utf8_percent_encode(&letter.to_string(), UNSAFE).to_string(),
        false => letter.to_string(),
    };
    let name: String = table.chars().map(escape).collect();
    // Readers pass over a name that starts with a dot, and `..` is no name at all.
    name.strip_prefix('.').map(|rest| format!("%2E{rest}")).unwrap_or(name)
}

/// The stages that each table's sink asks for, as those of all. Tables that ask for the same step share it.
pub fn joint_stages<'a>(tables: impl IntoIterator<Item = (&'a String, &'a Vec<Stage>)>) -> Result<Vec<Stage>> {
    // By a step's place among its table's steps, and by its spec.
    let mut shared = BTreeMap::<(usize, String), (StageKind, &Step, Vec<String>)>::new();
    for (table, stages) in tables {
        let tasks = stages.iter().flat_map(|stage| stage.tasks.iter().map(move |work| (stage.kind, work)));
        for (place, (kind, work)) in tasks.enumerate() {
            let Work::Step(step) = work else { continue };
            let spec = serde_json::to_string(step).map_err(Error::internal)?;
            shared.entry((place, spec)).or_insert((kind, step, Vec::new())).2.push(table.clone());
        }
    }
    let stage = |(kind, step, tables): (StageKind, &Step, Vec<String>)| {
        let for_each = |tables: &[String]| {
            Ok(Step { spec: Spec::new(&ForEach { step: step.clone(), tables: tables.to_vec() })?, ..step.clone() })
        };
        // Each such step is sent the receipts of all tables.
        let at_once = if step.wants_receipts { tables.len() } else { TABLES_PER_STEP };
        Ok(Stage::of_steps(kind, tables.chunks(at_once).map(for_each).collect::<Result<Vec<_>>>()?))
    };
    shared.into_values().map(stage).collect()
}

impl TableSinks {
    pub fn session(&self) -> Box<dyn SinkSession> {
        Box::new(Session { sinks: self.clone(), table: None })
    }

    /// Steps are safe to run again. A file without a receipt stays hidden, and goes when its table is published.
    pub async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        match receipt.filter(|receipt| !receipt.0.is_empty()).map(Receipt::decode).transpose()? {
            Some(Tagged(table, receipt)) => (self.0)(&table)?.resolve(attempt, Some(&receipt)).await,
            None => Ok(Outcome::Aborted),
        }
    }
}

struct Session {
    sinks: TableSinks,
    table: Option<Box<dyn SinkSession>>,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let table = request.split.spec.decode::<Addressed>()?.into.table;
        let session = self.table.insert((self.sinks.0)(&table)?.session().await?);
        Ok(Box::new(TableWriter { writer: session.begin(request).await?, table }))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let ForEach { step, tables } = step.spec.decode()?;
        let is_for_all = tables.is_empty();
        let mut tables: BTreeMap<String, Vec<Receipt>> = tables.into_iter().map(|table| (table, Vec::new())).collect();
        for receipt in receipts {
            let Tagged(table, receipt) = receipt.decode()?;
            if is_for_all || tables.contains_key(&table) {
                tables.entry(table).or_default().push(receipt);
            }
        }
        gate.pass(Receipt::default()).await?;
        for (table, receipts) in tables {
            (self.sinks.0)(&table)?.session().await?.step(attempt, &step, &receipts, &mut Ungated).await?;
        }
        Ok(())
    }
}

struct TableWriter<'a> {
    writer: Box<dyn Writer + 'a>,
    table: String,
}

#[async_trait]
impl Writer for TableWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        self.writer.native()
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        // Two texts are always JSON.
        self.writer
            .receipt_in_advance()
            .map(|receipt| Receipt::new(&Tagged(self.table.clone(), receipt)).unwrap_or_default())
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        self.writer.write(batch, rejects).await
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        let Prepared { receipt, rows } = self.writer.prepare(rejects).await?;
        Ok(Prepared { receipt: Receipt::new(&Tagged(self.table.clone(), receipt))?, rows })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.writer.commit().await
    }
}
