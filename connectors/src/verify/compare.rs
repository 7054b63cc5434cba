//! Runs one comparison.

use std::sync::{Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use drover_common::work::Comparison;
use drover_common::{Error, Result};

use super::hashes::{Column, mix};
use super::ledger::{Difference, Held, Ledger, Sums, bucket};
use super::{EXTRA, MISSING, Range, Rows, UNNAMED, Verifier, not_verifying};
use crate::convert::{Rules, dirty_row};
use crate::database::Probe;
use crate::mysql::WITH_ZERO_DATES;
use crate::transform::Transformers;
use crate::{Batch, BatchLimit, DirtyRow, PlanRequest, ReadRequest, Reader, Rejects, Route, SourceSession};

/// Each reads the range again, so a huge range that differs throughout is not named in full.
const MOST_ROUNDS: usize = 8;
/// How much of a value names a row.
const KEY_CHARS: usize = 200;

/// Adds each difference to `rejects`, and returns the number of the source's rows.
/// `target` is the session that reads the target, which is kept from one comparison to the next.
pub async fn compare(
    route: &Route,
    comparison: &Comparison,
    source: &mut dyn SourceSession,
    target: &mut Option<Box<dyn SourceSession>>,
    rejects: &mut Rejects,
) -> Result<u64> {
    let verifier = route.verifier.as_ref().ok_or_else(not_verifying)?;
    let rules = Rules::new(&route.settings.column)?;
    let mut rows = 0;
    for mut range in comparison.spec.decode::<Vec<Range>>()? {
        let mut files = None;
        let target = match (range.target.first(), &mut *target) {
            (Some(Rows::Files(_)), _) => files.insert(open_files(verifier, &mut range).await?),
            (_, Some(session)) => session,
            (_, none) => none.insert(verifier.target_session().await?),
        };
        let mut sides = Sides { range: &range, source, target: target.as_mut(), route, rules: &rules };
        rows += sides.compare(rejects).await.map_err(|error| error.context(format!("verifying {}", range.table)))?;
    }
    Ok(rows)
}

/// Lists the files, which did not exist when the job was planned.
async fn open_files(verifier: &Verifier, range: &mut Range) -> Result<Box<dyn SourceSession>> {
    let Some(Rows::Files(keys)) = range.target.pop() else { return Err(not_verifying()) };
    let files = verifier.files(keys)?;
    let request = PlanRequest { tables: &files.check().await?, channels: 1, keep_order: false };
    range.target = files.plan(&request).await?.splits.into_iter().map(Rows::Split).collect();
    files.session(&[]).await
}

struct Sides<'a> {
    range: &'a Range,
    source: &'a mut dyn SourceSession,
    target: &'a mut dyn SourceSession,
    route: &'a Route,
    rules: &'a Rules,
}

/// The compared columns of a batch, and the hashes of their cells.
struct Hashed {
    batch: RecordBatch,
    cells: Vec<Vec<u64>>,
    keys: Vec<u64>,
    rows: Vec<u64>,
}

impl Sides<'_> {
    async fn compare(&mut self, rejects: &mut Rejects) -> Result<u64> {
        let Range { source, target, .. } = self.range;
        if let (Some(ours), Some(theirs)) =
            tokio::try_join!(checksum(self.source, source), checksum(self.target, target))?
            && ours == theirs
        {
            return Ok(ours.0);
        }
        let (mut ours, mut theirs, mut unreadable) = (Sums::default(), Sums::default(), Rejects::default());
        let add =
            |sums: &mut Sums, batch: Hashed| batch.keys.iter().zip(batch.rows).for_each(|(k, row)| sums.add(*k, row));
        let before = rejects.count();
        let schema = self
            .read([rejects, &mut unreadable], |batch| add(&mut ours, batch), |batch| add(&mut theirs, batch))
            .await?;
        // What cannot be read was not copied either.
        let dirty = rejects.count() - before;
        rejects.tally(MISSING, dirty);
        self.add_unnamed(rejects, EXTRA, unreadable.count(), "rows of the target cannot be read")?;

        let rounds = ours.rounds(&theirs);
        for round in rounds.iter().take(MOST_ROUNDS) {
            for (difference, rows) in self.match_rows(round).await? {
                rejects.tally(difference.kind, rows);
                rejects.add(self.describe(difference, rows, &schema))?;
            }
        }
        let buckets = rounds.iter().skip(MOST_ROUNDS).flatten().filter(|differs| **differs).count();
        self.add_unnamed(rejects, UNNAMED, buckets as u64, "or more further rows differ, too many to name")?;
        Ok(ours.rows() + dirty)
    }

    async fn match_rows(&mut self, buckets: &[bool]) -> Result<Vec<(Difference, u64)>> {
        let (ledger, key) = (Mutex::new(Ledger::default()), &self.range.key);
        let enter = |sign, hashed: Hashed| {
            let mut ledger = ledger.lock().unwrap_or_else(PoisonError::into_inner);
            let keys = hashed.batch.project(key).ok().filter(|_| !key.is_empty()).unwrap_or(hashed.batch);
            for row in (0..hashed.rows.len()).filter(|row| buckets[bucket(hashed.keys[*row])]) {
                ledger.add(sign, hashed.keys[row], hashed.rows[row], || {
                    let values = dirty_row(&keys, row, None, "").values.into_iter();
                    Held {
                        key: values.map(|value| value.map(|text| format!("{text:.KEY_CHARS$}"))).collect(),
                        cells: hashed.cells.iter().map(|column| column[row] as u16).collect(),
                    }
                });
            }
        };
        let [ours, theirs] = &mut <[Rejects; 2]>::default();
        self.read([ours, theirs], |batch| enter(1, batch), |batch| enter(-1, batch)).await?;
        Ok(ledger.into_inner().unwrap_or_else(PoisonError::into_inner).differences())
    }

    /// Reads both sides at once, and returns the target's schema.
    async fn read(
        &mut self,
        [source_rejects, target_rejects]: [&mut Rejects; 2],
        mut take_source: impl FnMut(Hashed) + Send,
        mut take_target: impl FnMut(Hashed) + Send,
    ) -> Result<SchemaRef> {
        let Self { range, source, target, route, rules } = self;
        let (first, rest) = range.target.split_first().ok_or_else(|| Error::user("the target has no files"))?;
        let first = open(*target, first).await?;
        let layout = first.layout();
        let clock = |place| range.clocks.iter().find(|clock| clock.column == place).copied();
        let fields = layout.schema.fields().iter().enumerate();
        let columns: Vec<Column> = fields.map(|(place, field)| Column::new(field, clock(place))).collect();
        let ours = Hashing {
            columns: &columns,
            key: &range.key,
            places: &range.places,
            transformers: Some(&route.transformers).filter(|transformers| !transformers.is_empty()),
            keeps_zero_dates: layout.native.contains(&WITH_ZERO_DATES) && route.transformers.is_empty(),
            rules,
        };
        // The target's values are converted already, and the job's date patterns must not print them again.
        let exact = rules.exact_in_zone();
        let theirs = Hashing { places: &[], transformers: None, rules: &exact, ..ours };
        let read_source = async {
            for rows in &range.source {
                ours.drain(open(*source, rows).await?, source_rejects, &mut take_source).await?;
            }
            Ok::<_, Error>(())
        };
        tokio::try_join!(read_source, theirs.drain(first, target_rejects, &mut take_target))?;
        for rows in rest {
            theirs.drain(open(*target, rows).await?, target_rejects, &mut take_target).await?;
        }
        Ok(layout.schema)
    }

    fn describe(&self, difference: Difference, rows: u64, target: &Schema) -> DirtyRow {
        let times = if rows > 1 { format!(", {rows} times") } else { String::new() };
        DirtyRow {
            column: difference.column.map(|place| target.field(place).name().clone()),
            reason: format!("{} in {}{times}", difference.kind, self.range.table),
            values: difference.key,
        }
    }

    fn add_unnamed(&self, rejects: &mut Rejects, kind: &str, rows: u64, what: &str) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        rejects.tally(kind, rows);
        rejects.add(DirtyRow {
            column: None,
            reason: format!("{}: {rows} {what}", self.range.table),
            values: Vec::new(),
        })
    }
}

/// The count and sum that the servers give, if they can.
async fn checksum(session: &mut dyn SourceSession, all: &[Rows]) -> Result<Option<(u64, i128)>> {
    let (mut count, mut sum) = (0, 0);
    for rows in all {
        let Rows::Query { table, checksum: Some(sql), .. } = rows else { return Ok(None) };
        let row = Probe { session, table: *table }.rows(sql.clone()).await?.pop().unwrap_or_default();
        let number = |place: usize| row.get(place)?.as_deref()?.parse::<i128>().ok();
        match (number(0), number(1)) {
            (Some(0), _) => {}
            (Some(rows), Some(part)) => (count, sum) = (count + rows as u64, sum + part),
            _ => return Ok(None),
        }
    }
    Ok(Some((count, sum)))
}

async fn open<'a>(session: &'a mut dyn SourceSession, rows: &'a Rows) -> Result<Box<dyn Reader + 'a>> {
    match rows {
        Rows::Query { table, sql, .. } => session.query(*table, sql.clone().into()).await,
        Rows::Split(split) => session.open(split).await,
        Rows::Files(_) => Err(Error::internal("files that were not listed")),
    }
}

/// How one side's batches become hashes.
#[derive(Clone, Copy)]
struct Hashing<'a> {
    columns: &'a [Column],
    key: &'a [usize],
    places: &'a [usize],
    transformers: Option<&'a Transformers>,
    /// Whether a zero date is copied as it is, and not as NULL.
    keeps_zero_dates: bool,
    rules: &'a Rules,
}

impl Hashing<'_> {
    async fn drain(
        &self,
        mut reader: Box<dyn Reader + '_>,
        rejects: &mut Rejects,
        take: &mut (impl FnMut(Hashed) + Send),
    ) -> Result<()> {
        let layout = reader.layout();
        let native = layout.native.iter().copied().find(|name| *name == WITH_ZERO_DATES && self.keeps_zero_dates);
        let mut schema = self.transformers.map_or(Ok(layout.schema.clone()), |all| all.schema(&layout.schema))?;
        if !self.places.is_empty() {
            schema = schema.project(self.places).map_err(Error::user)?.into();
        }
        if schema.fields().len() != self.columns.len() {
            let (given, taken) = (schema.fields().len(), self.columns.len());
            return Err(Error::user(format!("the source has {given} columns, but the target has {taken}")));
        }
        while let Some(batch) = reader.next(ReadRequest { native, limit: BatchLimit::default(), rejects }).await? {
            let Batch::Arrow(mut batch) = batch else { return Err(Error::internal("undecoded rows to compare")) };
            if let Some(transformers) = self.transformers {
                batch = transformers.apply(&layout.schema, batch, rejects)?;
            }
            if !self.places.is_empty() {
                batch = batch.project(self.places).map_err(Error::internal)?;
            }
            take(self.hash(&schema, batch)?);
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn hash(&self, schema: &Schema, batch: RecordBatch) -> Result<Hashed> {
        let arrays = self.columns.iter().zip(schema.fields()).zip(batch.columns());
        let cells = arrays.map(|((column, field), array)| column.hashes(field, array, self.rules));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let combine = |columns: &mut dyn Iterator<Item = &Vec<u64>>| {
            let mut hashes = vec![0; batch.num_rows()];
            columns.for_each(|column| hashes.iter_mut().zip(column).for_each(|(hash, cell)| *hash = mix(*hash, *cell)));
            hashes
        };
        let rows = combine(&mut cells.iter());
        let keys = if self.key.is_empty() { rows.clone() } else { combine(&mut self.key.iter().map(|&at| &cells[at])) };
        Ok(Hashed { batch, cells, keys, rows })
    }
}
