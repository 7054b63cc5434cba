//! Runs one comparison.

use std::sync::{Mutex, PoisonError};

use arrow::datatypes::{Schema, SchemaRef};
use drover_common::work::Comparison;
use drover_common::{Error, Result};
use drover_connector_api::batch::{WITH_RAW_TEXT, WITH_VALUE_TYPES, WITH_ZERO_DATES};
use drover_connector_api::convert::{Rules, charset, dirty_row};
use drover_connector_api::database::{Habits, Probe};
use drover_connector_api::{DirtyRow, Layout, PlanRequest, Query, Reader, Rejects, SourceSession};

use super::hashes::Column;
use super::hashing::{Hashed, Hashing};
use super::ledger::{Difference, KeptRow, Sums, Suspects, bucket};
use super::spill::{Entry, Spill};
use super::{EXTRA, MISSING, Range, Rows, UNNAMED, Verifier, not_verifying};
use crate::Route;

/// The rows of a range that are matched one by one, counting both sides. They wait in a temporary file.
const MOST_MATCHED: u64 = 8_000_000;
/// How much of a value names a row, and how much of all its values.
const VALUE_CHARS: usize = 200;
const KEY_BYTES: usize = 1000;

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
            (_, none) => none.insert(verifier.target_session()?),
        };
        let mut sides = Sides { range: &range, source, target: target.as_mut(), route, verifier, rules: &rules };
        rows += sides.compare(rejects).await.map_err(|error| error.context(format!("verifying {}", range.table)))?;
    }
    Ok(rows)
}

/// Lists the files, which did not exist when the job was planned.
async fn open_files(verifier: &Verifier, range: &mut Range) -> Result<Box<dyn SourceSession>> {
    let Some(Rows::Files(files)) = range.target.pop() else { return Err(not_verifying()) };
    let files = verifier.files(&files)?;
    let request = PlanRequest { tables: &files.check().await?, channels: 1, keep_order: false };
    range.target = files.plan(&request).await?.splits.into_iter().map(Rows::Split).collect();
    files.session(&[]).await
}

struct Sides<'a> {
    range: &'a Range,
    source: &'a mut dyn SourceSession,
    target: &'a mut dyn SourceSession,
    route: &'a Route,
    verifier: &'a Verifier,
    rules: &'a Rules,
}

impl Sides<'_> {
    async fn compare(&mut self, rejects: &mut Rejects) -> Result<u64> {
        let Range { source, target, .. } = self.range;
        if let (Some(ours), Some(theirs)) = tokio::try_join!(
            checksum(self.verifier, self.source, source),
            checksum(self.verifier, self.target, target)
        )? && ours == theirs
        {
            return Ok(ours.0);
        }
        let (mut ours, mut theirs, mut unreadable) = (Sums::default(), Sums::default(), Rejects::default());
        let add = |sums: &mut Sums, batch: Hashed| {
            batch.keys.iter().zip(batch.rows).for_each(|(key, row)| sums.add(*key, row));
            Ok(())
        };
        let before = rejects.count();
        rejects.name_values(Vec::new());
        let schema = self
            .read([rejects, &mut unreadable], |batch| add(&mut ours, batch), |batch| add(&mut theirs, batch))
            .await?;
        // What cannot be read was not copied either.
        let dirty = rejects.count() - before;
        rejects.tally(MISSING, dirty);
        self.add_unnamed(rejects, EXTRA, unreadable.count(), "rows of the target cannot be read")?;

        let suspects = ours.suspects(&theirs, MOST_MATCHED);
        if suspects.rows > 0 {
            let (before, key) = (rejects.count(), &self.range.key);
            let keys = schema.project(key).ok().filter(|_| !key.is_empty()).map_or_else(|| schema.clone(), Into::into);
            rejects.name_values(keys.fields().iter().map(|field| field.name().clone()).collect());
            for ledger in self.gather(&suspects).await?.ledgers() {
                for (difference, rows) in ledger?.differences() {
                    rejects.tally(difference.kind, rows);
                    rejects.add(self.describe(difference, rows, &schema))?;
                }
                tokio::task::yield_now().await;
            }
            let is_unexplained = rejects.count() == before && suspects.buckets_left == 0;
            self.add_unnamed(rejects, UNNAMED, is_unexplained.into(), "or more rows changed while they were compared")?;
        }
        self.add_unnamed(rejects, UNNAMED, suspects.buckets_left, "or more further rows differ, too many to name")?;
        Ok(ours.rows() + dirty)
    }

    /// Reads both sides again, for the rows that may differ.
    async fn gather(&mut self, suspects: &Suspects) -> Result<Spill> {
        let (spill, key) = (Mutex::new(Spill::for_rows(suspects.rows)), &self.range.key);
        let enter = |sign, hashed: Hashed| {
            let mut spill = spill.lock().unwrap_or_else(PoisonError::into_inner);
            let keys = hashed.batch.project(key).ok().filter(|_| !key.is_empty()).unwrap_or(hashed.batch);
            for row in (0..hashed.rows.len()).filter(|row| suspects.chosen[bucket(hashed.keys[*row])]) {
                let kept = KeptRow {
                    key: shortened(dirty_row(&keys, row, None, "").values),
                    cells: hashed.cells.iter().filter(|_| !key.is_empty()).map(|column| column[row] as u16).collect(),
                };
                spill.add(&Entry(sign, hashed.keys[row], hashed.rows[row], kept))?;
            }
            Ok(())
        };
        let [ours, theirs] = &mut <[Rejects; 2]>::default();
        self.read([ours, theirs], |batch| enter(1, batch), |batch| enter(-1, batch)).await?;
        Ok(spill.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Reads both sides at once, and returns the target's schema.
    async fn read(
        &mut self,
        [source_rejects, target_rejects]: [&mut Rejects; 2],
        mut take_source: impl FnMut(Hashed) -> Result<()> + Send,
        mut take_target: impl FnMut(Hashed) -> Result<()> + Send,
    ) -> Result<SchemaRef> {
        let Self { range, source, target, route, verifier, rules } = self;
        let (first, rest) = range.target.split_first().ok_or_else(|| Error::user("the target has no files"))?;
        let habits = Habits { empty_is_null: range.empty_is_null, ..verifier.habits(*target, first).await? };
        let first = open(*target, first).await?;
        let layout = first.layout();
        let clock = |place| range.clocks.iter().find(|clock| clock.column == place).copied();
        let is_exact = |place| range.is_exact && !range.cast.contains(&place);
        let fields = layout.schema.fields().iter().enumerate();
        let columns: Vec<Column> =
            fields.map(|(place, field)| Column::new(field, clock(place), habits).exact_if(is_exact(place))).collect();
        let mut sources = expand_inputs(verifier, &range.source);
        let first_rows = sources.next().transpose()?;
        let first_source = match &first_rows {
            Some(rows) => Some(open(*source, rows).await?),
            None => None,
        };
        let given = first_source.as_ref().map(|reader| route.transformers.layout(&reader.layout())).transpose()?;
        let has_types = layout.native.contains(&WITH_VALUE_TYPES);
        let both_tell_types = has_types && given.as_ref().is_some_and(|given| given.native.contains(&WITH_VALUE_TYPES));
        let ours = Hashing {
            columns: &columns,
            key: &range.key,
            places: &range.places,
            transformers: Some(&route.transformers).filter(|transformers| !transformers.is_empty()),
            native: both_tell_types.then_some(WITH_VALUE_TYPES).or(shared_native(
                given.as_ref(),
                &range.places,
                &layout,
            )),
            both_tell_types,
            rules,
        };
        // The target's values are converted already, and the job's date patterns must not print them again.
        let exact = rules.exact_in_zone();
        let native = has_types.then_some(WITH_VALUE_TYPES).or(ours.native);
        let theirs = Hashing { places: &[], transformers: None, native, rules: &exact, ..ours };
        let read_first = async {
            let Some(reader) = first_source else { return Ok(()) };
            ours.drain(reader, source_rejects, &mut take_source).await
        };
        tokio::try_join!(read_first, theirs.drain(first, target_rejects, &mut take_target))?;
        for rows in sources {
            ours.drain(open(*source, &rows?).await?, source_rejects, &mut take_source).await?;
        }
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

/// A target may keep zero dates. Where it also has the source's character sets, text is compared as its own bytes,
/// since Unicode lacks some of their characters and has one code for others that differ.
pub(crate) fn shared_native(source: Option<&Layout>, places: &[usize], target: &Layout) -> Option<&'static str> {
    let has_same_charsets = |source: &Layout| {
        target.schema.fields().iter().enumerate().all(|(at, field)| {
            let given = source.schema.fields().get(places.get(at).copied().unwrap_or(at));
            given.is_some_and(|given| charset(given) == charset(field))
        })
    };
    let is_raw = source.is_some_and(|source| source.native.contains(&WITH_RAW_TEXT) && has_same_charsets(source));
    let mut wanted = is_raw.then_some(WITH_RAW_TEXT).into_iter().chain([WITH_ZERO_DATES]);
    wanted.find(|name| target.native.contains(name))
}

/// As much of a row's key as is needed to find the row.
fn shortened(values: Vec<Option<String>>) -> Vec<Option<String>> {
    let (mut kept, mut bytes) = (Vec::new(), 0);
    for value in values {
        if bytes > KEY_BYTES {
            kept.push(Some("…".to_owned()));
            break;
        }
        let value = value.map(|text| format!("{text:.VALUE_CHARS$}"));
        bytes += value.as_ref().map_or(0, String::len) + 1;
        kept.push(value);
    }
    kept
}

/// `all`, with a query in the place of each of the reader's tables.
fn expand_inputs<'a>(verifier: &'a Verifier, all: &'a [Rows]) -> Box<dyn Iterator<Item = Result<Rows>> + Send + 'a> {
    Box::new(all.iter().flat_map(move |rows| -> Box<dyn Iterator<Item = Result<Rows>> + Send + 'a> {
        let Rows::Inputs { tables, condition, sums } = rows else { return Box::new(std::iter::once(Ok(rows.clone()))) };
        Box::new(
            tables.clone().map(move |table| {
                Ok(Rows::query(table, &verifier.select(table)?, condition.as_deref(), sums.as_deref()))
            }),
        )
    }))
}

/// The count and sum that the servers give, if they can.
async fn checksum(verifier: &Verifier, session: &mut dyn SourceSession, all: &[Rows]) -> Result<Option<(u64, i128)>> {
    let (mut count, mut sum) = (0, 0);
    for rows in expand_inputs(verifier, all) {
        let Rows::Query { table, checksum: Some(sql), .. } = rows? else { return Ok(None) };
        let row = Probe::new(session, table).rows(sql).await?.pop().unwrap_or_default();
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
        Rows::Query { table, sql, .. } => session.query(*table, Query::for_rows(sql)).await,
        Rows::Split(split) => session.open(split).await,
        Rows::Files(_) | Rows::Inputs { .. } => Err(Error::internal("files or tables that were not listed")),
    }
}
