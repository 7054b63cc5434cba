//! Tells from the rows alone whether a target's keys were hashed otherwise, for a table that no stored run knows.
//!
//! That the target lacks the source's keys proves nothing, since all its rows may be new. Nor does it prove anything that
//! it has them, since whole numbers are shuffled among themselves. What tells is a *twin*: a source row that equals one
//! of the target's in all unmasked columns, but has another key.

use std::collections::{HashMap, HashSet};

use drover_common::Result;
use drover_common::job::sync::Mask;
use drover_connector_api::convert::Rules;
use drover_connector_api::database::{Access, Habits, Probe};
use drover_connector_api::schema::Type;
use drover_connector_api::{BatchLimit, PlanRequest, Query, ReadRequest, Reader, Rejects, Source, SourceSession};

use super::SyncJob;
use super::splits::Move;
use crate::verify::hashes::{Column, mix};

const SAMPLE_ROWS: u64 = 10_000;
/// Two secrets give about one number of each range the same hash, and there are fewer ranges than this.
const ENOUGH_UNMOVED_ROWS: usize = 100;
/// A shorter hash of text may be in the sample by chance.
pub const LEAST_TELLING_LETTERS: u32 = 12;

/// The hashes of a row's key, and of its unmasked values.
#[derive(Clone, Copy, Default)]
struct Row {
    key: u64,
    values: u64,
}

struct Compared {
    /// Among the columns that are copied.
    place: usize,
    is_key: bool,
    is_masked: bool,
}

/// Some rows of the target, and what the source has shown of them so far.
#[derive(Default)]
struct Sample {
    rows: usize,
    by_values: HashMap<u64, Alike>,
    unseen_keys: HashSet<u64>,
    has_seen_a_key: bool,
    unmoved_rows: usize,
    source_rows: usize,
}

/// The rows that have the same unmasked values.
#[derive(Default)]
struct Alike {
    target_keys: Vec<u64>,
    source_rows: usize,
    is_unmoved: bool,
}

impl Sample {
    fn add_target_row(&mut self, Row { key, values }: Row) {
        self.rows += 1;
        self.unseen_keys.insert(key);
        self.by_values.entry(values).or_default().target_keys.push(key);
    }

    fn add_source_row(&mut self, Row { key, values }: Row) {
        self.source_rows += 1;
        self.has_seen_a_key |= self.unseen_keys.remove(&key);
        if let Some(alike) = self.by_values.get_mut(&values) {
            alike.source_rows += 1;
            if alike.target_keys == [key] {
                alike.is_unmoved = true;
                self.unmoved_rows += 1;
            }
        }
    }

    /// Whether most rows have just one twin, and a merge would leave one of them beside it. Chance gives at most 37% of
    /// the rows just one.
    fn has_moved(&self) -> bool {
        let has_one_twin = |alike: &&Alike| alike.target_keys.len() == 1 && alike.source_rows == 1 && !alike.is_unmoved;
        let moved = || self.by_values.values().filter(has_one_twin);
        2 * moved().count() > self.rows.min(self.source_rows)
            && moved().any(|alike| self.unseen_keys.contains(&alike.target_keys[0]))
    }

    /// For rows that their values do not tell apart: whether most have twins, and none has its key in the source.
    fn has_only_twins(&self) -> bool {
        let twins = self.by_values.values().map(|alike| alike.target_keys.len().min(alike.source_rows));
        !self.has_seen_a_key && 2 * twins.sum::<usize>() > self.rows
    }
}

impl SyncJob {
    /// `key` has the source's names. This reads the source until it can tell, and so at most what the job itself reads.
    pub(super) async fn finds_twins(&self, target: &Access, one: Move<'_>, key: &[&String]) -> Result<bool> {
        let (Move { table, pair, .. }, mut compared) = (one, Vec::new());
        for (place, (read, written)) in pair.read.iter().zip(&pair.written).enumerate() {
            let (is_key, is_masked) = (key.contains(&read), table.masks.contains_key(read));
            match pair.found.as_ref().and_then(|found| found.schema.column(written)) {
                None if is_key => return Ok(false),
                Some(_) if is_key || !is_masked => compared.push(Compared { place, is_key, is_masked }),
                _ => {}
            }
        }
        let (mut sample, rules) = (Sample::default(), Rules::new(&target.context.settings.column)?);
        let columns = read_sample(target, one, &compared, &rules.exact_in_zone(), &mut sample).await?;
        if sample.rows == 0 {
            return Ok(false);
        }
        let is_telling = |name: &&String| match table.schema().column(name).map(|column| &column.type_) {
            _ if table.masks.get(*name) != Some(&Mask::Hash) => false,
            Some(Type::Text(longest)) => longest.is_none_or(|letters| letters >= LEAST_TELLING_LETTERS),
            type_ => type_ == Some(&Type::Uuid),
        };
        let one_key_is_enough = key.iter().any(is_telling);
        let places: Vec<usize> = compared.iter().map(|column| column.place).collect();
        let mut session = self.session(&[]).await?;
        for split in self.0.all_rows(one, &PlanRequest { tables: &[], channels: 1, keep_order: false }).await? {
            let mut reader = session.open(&split).await?;
            while let Some(rows) = next_rows(reader.as_mut(), &places, (&compared, &columns), &rules).await? {
                rows.into_iter().for_each(|row| sample.add_source_row(row));
                if one_key_is_enough && sample.has_seen_a_key || sample.unmoved_rows >= ENOUGH_UNMOVED_ROWS {
                    return Ok(false);
                }
            }
        }
        let is_whole_table = table.choice.listed.is_some() && table.choice.options.filter.is_none();
        Ok(sample.has_moved() || is_whole_table && sample.has_only_twins())
    }
}

/// Takes the highest keys, since lower ranges of numbers are often full, and so are the same under every secret.
/// Returns how the target holds the compared columns.
async fn read_sample(
    target: &Access,
    Move { pair, .. }: Move<'_>,
    compared: &[Compared],
    rules: &Rules,
    sample: &mut Sample,
) -> Result<Vec<Column>> {
    let mut session = target.session(&[])?;
    let habits = match target.connector.catalog {
        Some(catalog) => catalog.habits(&mut Probe::new(&mut session, 0)).await?,
        None => Habits::default(),
    };
    let name = |column: &Compared| target.database.quote(&pair.written[column.place]);
    let list: Vec<String> = compared.iter().map(name).collect();
    let order: Vec<String> = compared.iter().filter(|column| column.is_key).map(|part| name(part) + " DESC").collect();
    let sql = format!("SELECT {} FROM {} ORDER BY {}", list.join(", "), pair.target.address, order.join(", "));
    let mut reader = session.query(0, Query::for_rows(target.database.syntax().first_rows(&sql, SAMPLE_ROWS))).await?;
    let columns: Vec<Column> =
        reader.layout().schema.fields().iter().map(|field| Column::new(field, None, habits)).collect();
    let places = Vec::from_iter(0..columns.len());
    while let Some(rows) = next_rows(reader.as_mut(), &places, (compared, &columns), rules).await? {
        rows.into_iter().for_each(|row| sample.add_target_row(row));
    }
    Ok(columns)
}

/// `places` are those of the compared columns among the reader's. A row that cannot be read tells nothing.
async fn next_rows(
    reader: &mut dyn Reader,
    places: &[usize],
    (compared, columns): (&[Compared], &[Column]),
    rules: &Rules,
) -> Result<Option<Vec<Row>>> {
    tokio::task::consume_budget().await;
    let (schema, rejects) = (reader.layout().schema, &mut Rejects::default());
    let Some(batch) = reader.next(ReadRequest { native: None, limit: BatchLimit::default(), rejects }).await? else {
        return Ok(None);
    };
    let batch = batch.into_arrow()?;
    let mut rows = vec![Row::default(); batch.num_rows()];
    for ((&place, role), column) in places.iter().zip(compared).zip(columns) {
        for (row, cell) in rows.iter_mut().zip(column.hashes(schema.field(place), batch.column(place), rules)?) {
            if role.is_key {
                row.key = mix(row.key, cell);
            }
            if !role.is_masked {
                row.values = mix(row.values, cell);
            }
        }
    }
    Ok(Some(rows))
}
