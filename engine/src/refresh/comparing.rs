//! A writer that stages only the rows which the target lacks, and then the keys of those which the source lacks.
//!
//! Rows are told apart by verify's hashes. To take an equal row for a changed one costs only time, since the target
//! compares it once more. So ranges that hold slightly different rows on the two sides do no harm either.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Spec, Split};
use drover_common::{Error, Result};
use drover_connector_api::batch::{WITH_RAW_TEXT, WITH_ZERO_DATES};
use drover_connector_api::convert::{Rules, source_type};
use drover_connector_api::database::{Access, Habits, Probe, RenewingSession};
use drover_connector_api::rejects::{REPLACED, UNCHANGED};
use drover_connector_api::sql::NamedTarget;
use drover_connector_api::{
    Batch, BatchLimit, Layout, Prepared, Query, ReadRequest, Reader, Rejects, SinkSession, SourceSession, WriteRequest,
    Writer, originals,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::verify::hashes::{Clock, Column, mix, of_bytes};
use crate::verify::shared_native;

/// For the hashes and keys of one range of the target. A larger range is staged whole.
const MOST_HELD_BYTES: usize = 128 << 20;
const BYTES_PER_HASH: usize = 32;

/// What one split is compared with. It is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparing {
    pub(super) connection: usize,
    /// Reads the range from the target.
    pub(super) sql: String,
    /// The place among the source's columns of each of that query's.
    pub(super) places: Vec<usize>,
    /// Places among that query's columns.
    pub(super) key: Vec<usize>,
    pub(super) clocks: Vec<Clock>,
    pub(super) stale: NamedTarget,
}

/// A split that only says where its rows go. `table` leads to the target's connection.
pub(super) fn split_into(table: usize, into: &NamedTarget) -> Result<Split> {
    Ok(Split { table, label: into.table.clone(), estimated_rows: 0, spec: Spec::new(&json!({"into": into}))? })
}

/// For keys that are hashes already.
#[derive(Default)]
struct IdentityHasher(u64);

impl Hasher for IdentityHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |state, byte| mix(state, (*byte).into()));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}

/// The hashes and keys of the target's range.
#[derive(Default)]
struct TargetRows {
    /// The number of each that no row of the source has matched yet, by its hash.
    unmatched: HashMap<u64, u32, BuildHasherDefault<IdentityHasher>>,
    is_matched: Vec<bool>,
    keys: Vec<RecordBatch>,
}

/// How the target's range is read.
struct TargetRange<'a> {
    session: &'a mut RenewingSession,
    comparing: Comparing,
    native: Option<&'static str>,
}

pub(super) struct ComparingWriter<'a> {
    inner: Box<dyn Writer + 'a>,
    attempt: &'a Attempt,
    table: usize,
    target: TargetRange<'a>,
    /// `None` if the range is too large.
    held: Option<TargetRows>,
    columns: Vec<Column>,
    /// How many columns the source gives.
    source_width: usize,
    /// Of the compared columns.
    source_schema: SchemaRef,
    key_layout: Layout,
    rules: Rules,
}

impl<'a> ComparingWriter<'a> {
    /// Reads the target's range in `session`.
    pub async fn begin(
        sink: &'a mut dyn SinkSession,
        (access, session): (&Access, &'a mut RenewingSession),
        comparing: Comparing,
        (request, layout): (WriteRequest<'a>, &'a mut Option<Layout>),
    ) -> Result<Self> {
        let rules = Rules::new(&access.context.settings.column)?;
        let habits = match access.connector.catalog {
            Some(catalog) => catalog.habits(&mut Probe::new(&mut *session, comparing.connection)).await?,
            None => Habits::default(),
        };
        let mut reader = open(&mut *session, &comparing).await?;
        let theirs = reader.layout();
        let is_raw = shared_native(Some(request.layout), &comparing.places, &theirs) == Some(WITH_RAW_TEXT);
        let is_comparable = |name: &&str| {
            *name == WITH_ZERO_DATES
                || is_raw && *name == WITH_RAW_TEXT
                || originals::are_in(name) && theirs.native.contains(name)
        };
        let native = request.layout.native.iter().copied().filter(is_comparable).collect();
        let layout = layout.insert(Layout { schema: request.layout.schema.clone(), native });
        let source_schema = Arc::new(layout.schema.project(&comparing.places).map_err(Error::internal)?);
        let source_width = layout.schema.fields().len();
        let inner = sink.begin(WriteRequest { layout, ..request }).await?;
        let native = inner.native().into_iter().chain([WITH_ZERO_DATES]).find(|name| theirs.native.contains(name));

        let mut columns = Vec::new();
        for (at, (field, given)) in theirs.schema.fields().iter().zip(source_schema.fields()).enumerate() {
            let column = Column::new(field, comparing.clocks.iter().find(|clock| clock.column == at).copied(), habits);
            columns.push(if source_type(field) == source_type(given) { column.by_spelling() } else { column });
        }
        let (mut held, mut bytes, exact) = (Some(TargetRows::default()), 0, rules.exact_in_zone());
        while let Some(rows) = &mut held
            && let Some(batch) = next_rows(reader.as_mut(), native).await?
        {
            for hash in hashes(&columns, &theirs.schema, &batch, &exact)? {
                rows.unmatched.insert(hash, rows.is_matched.len() as u32);
                rows.is_matched.push(false);
            }
            let keys = originals::project(&batch, columns.len(), &comparing.key)?;
            bytes += keys.get_array_memory_size() + keys.num_rows() * BYTES_PER_HASH;
            rows.keys.push(keys);
            held = held.filter(|_| bytes <= MOST_HELD_BYTES);
            tokio::task::consume_budget().await;
        }
        drop(reader);
        // A query that is left half read ends its session.
        if held.is_none() {
            session.close();
        }
        let key_schema = Arc::new(theirs.schema.project(&comparing.key).map_err(Error::internal)?);
        Ok(Self {
            inner,
            attempt: request.attempt,
            table: request.split.table,
            target: TargetRange { session, comparing, native },
            held,
            columns,
            source_width,
            source_schema,
            key_layout: Layout { schema: key_schema, native: native.into_iter().collect() },
            rules,
        })
    }

    /// Returns how many it wrote.
    async fn write_stale_keys(&mut self, refused: &mut Rejects) -> Result<u64> {
        let mut count = 0;
        let Some(TargetRows { is_matched, keys, .. }) = self.held.take() else {
            let TargetRange { session, comparing, native } = &mut self.target;
            let mut reader = open(session, comparing).await?;
            while let Some(batch) = next_rows(reader.as_mut(), *native).await? {
                count += batch.num_rows() as u64;
                let keys = originals::project(&batch, self.columns.len(), &comparing.key)?;
                self.inner.write(Batch::Arrow(keys), refused).await?;
            }
            return Ok(count);
        };
        let mut is_matched = is_matched.into_iter();
        for batch in keys {
            let is_stale: Vec<bool> =
                is_matched.by_ref().take(batch.num_rows()).map(|is_matched| !is_matched).collect();
            let stale = filter_record_batch(&batch, &BooleanArray::from(is_stale)).map_err(Error::internal)?;
            if stale.num_rows() > 0 {
                count += stale.num_rows() as u64;
                self.inner.write(Batch::Arrow(stale), refused).await?;
            }
        }
        Ok(count)
    }
}

async fn open<'a>(session: &'a mut RenewingSession, comparing: &Comparing) -> Result<Box<dyn Reader + 'a>> {
    session.query(comparing.connection, Query::for_rows(&comparing.sql)).await
}

/// The next rows of a reader that must give all that it has.
pub(super) async fn next_rows(reader: &mut dyn Reader, native: Option<&'static str>) -> Result<Option<RecordBatch>> {
    let rejects = &mut Rejects::strict("");
    match reader
        .next(ReadRequest { native, limit: BatchLimit::default(), rejects })
        .await
        .map_err(as_comparison_error)?
    {
        Some(Batch::Arrow(batch)) => Ok(Some(batch)),
        Some(Batch::Native { .. }) => Err(Error::internal("undecoded rows to compare")),
        None => Ok(None),
    }
}

/// No error limit excuses a row that cannot be compared, since it would stay in the target unseen.
pub(super) fn as_comparison_error(error: Error) -> Error {
    match error.kind() {
        drover_common::ErrorKind::TooManyDirtyRows => Error::user(format!("a row cannot be compared: {error}")),
        _ => error,
    }
}

fn hashes(columns: &[Column], schema: &Schema, batch: &RecordBatch, rules: &Rules) -> Result<Vec<u64>> {
    let mut rows = vec![0; batch.num_rows()];
    for ((column, field), array) in columns.iter().zip(schema.fields()).zip(batch.columns()) {
        rows.iter_mut().zip(column.hashes(field, array, rules)?).for_each(|(row, cell)| *row = mix(*row, cell));
    }
    // They tell apart what a column shows alike, such as 1 and '1'.
    for originals in batch.columns()[columns.len()..].iter().filter_map(|array| array.as_binary_opt::<i32>()) {
        for (row, original) in rows.iter_mut().zip(originals) {
            *row = mix(*row, of_bytes(original.unwrap_or_default()));
        }
    }
    Ok(rows)
}

#[async_trait]
impl Writer for ComparingWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        self.inner.native()
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        self.inner.receipt_in_advance()
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let (Batch::Arrow(rows), Some(held)) = (&batch, &mut self.held) else {
            return self.inner.write(batch, rejects).await;
        };
        let compared = originals::project(rows, self.source_width, &self.target.comparing.places)?;
        let mut differs = Vec::with_capacity(rows.num_rows());
        for hash in hashes(&self.columns, &self.source_schema, &compared, &self.rules)? {
            let matched = held.unmatched.remove(&hash);
            if let Some(row) = matched {
                held.is_matched[row as usize] = true;
            }
            differs.push(matched.is_none());
        }
        let differing = filter_record_batch(rows, &BooleanArray::from(differs)).map_err(Error::internal)?;
        rejects.tally(UNCHANGED, (rows.num_rows() - differing.num_rows()) as u64);
        if differing.num_rows() == 0 {
            return Ok(());
        }
        self.inner.write(Batch::Arrow(differing), rejects).await
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        let split = split_into(self.table, &self.target.comparing.stale)?;
        self.inner
            .next_part(WriteRequest { attempt: self.attempt, split: &split, layout: &self.key_layout }, rejects)
            .await?;
        let refused = &mut Rejects::strict("");
        let stale = self.write_stale_keys(refused).await.map_err(as_comparison_error)?;
        let prepared = self.inner.prepare(refused).await.map_err(as_comparison_error)?;
        rejects.tally(REPLACED, stale);
        Ok(Prepared { rows: prepared.rows.saturating_sub(stale), ..prepared })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.inner.commit().await
    }
}
