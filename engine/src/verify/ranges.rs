//! Makes the ranges of a pair of tables, and the tasks that compare them.

use drover_common::Result;
use drover_common::work::Comparison;
use drover_connector_api::database::Probe;
use drover_connector_api::migration::{bundle_label, bundles};

use super::cutting::{Cutting, Slice};
use super::{Range, Rows, comparison};

/// Few enough that a range which differs is soon read.
pub(crate) const ROWS_PER_RANGE: u64 = 250_000;
/// Below this, a task costs more than its being parallel gains.
pub(crate) const LEAST_ROWS: u64 = 20_000;
/// Each range asks every shard, which must be worth the query.
const LEAST_ROWS_PER_SHARD: u64 = 2_000;
pub(crate) const MOST_RANGES: u64 = 8192;
/// Each range holds its queries, which for a wide table are long.
const MOST_SQL_BYTES: u64 = 4 << 20;
/// When small tables share a task, a byte of their queries weighs as much as so many of their rows' bytes.
const SQL_WEIGHT: u64 = 16;

/// A query on one side.
pub struct SideQuery {
    /// The table whose server is asked.
    pub table: usize,
    pub sql: String,
    /// The select list that sums it, if the other side can do the same.
    pub sums: Option<String>,
    /// The tables of the job's reader that it stands for. `sql` reads the first.
    pub inputs: Option<std::ops::Range<usize>>,
}

/// A query over the rows of another.
pub(crate) fn select_from(list: &str, sql: &str, condition: Option<&str>) -> String {
    match condition {
        None if list == "*" => sql.to_owned(),
        None => format!("SELECT {list} FROM ({sql}\n) drover"),
        Some(condition) => format!("SELECT {list} FROM ({sql}\n) drover WHERE {condition}"),
    }
}

impl Rows {
    /// Those of `sql` that meet `condition`. `sums` is the select list that counts and sums them.
    pub(super) fn query(table: usize, sql: &str, condition: Option<&str>, sums: Option<&str>) -> Self {
        let select = |list| select_from(list, sql, condition);
        Self::Query { table, sql: select("*"), checksum: sums.map(select) }
    }
}

impl SideQuery {
    fn rows(&self, condition: Option<&str>) -> Rows {
        if let Some(tables) = self.inputs.clone() {
            return Rows::Inputs { tables, condition: condition.map(str::to_owned), sums: self.sums.clone() };
        }
        Rows::query(self.table, &self.sql, condition, self.sums.as_deref())
    }

    fn shards(&self) -> u64 {
        self.inputs.as_ref().map_or(1, |tables| tables.len().max(1) as u64)
    }
}

/// The rows of a source, and those of the target that should equal them.
pub struct Pairing {
    /// What all its ranges share. Its rows are those that no query selects.
    pub whole: Range,
    pub source: Option<SideQuery>,
    pub target: Option<SideQuery>,
    /// `None` if the table is one range.
    pub cutting: Option<Cutting>,
    pub estimated_rows: u64,
}

/// A table's ranges, each with its label.
pub struct Ranges {
    all: Vec<(String, Range)>,
    /// Of each.
    sql_bytes: u64,
}

/// A task for each range of a large table, and for each group of small tables.
#[derive(Default)]
pub struct Comparisons {
    ranges: Vec<(String, Range)>,
    whole_tables: Vec<(u64, (String, Range))>,
}

impl Comparisons {
    pub fn add(&mut self, Ranges { all, sql_bytes }: Ranges, table_bytes: u64) {
        match <[_; 1]>::try_from(all) {
            Ok([whole]) => self.whole_tables.push((table_bytes.saturating_add(sql_bytes * SQL_WEIGHT), whole)),
            Err(ranges) => self.ranges.extend(ranges),
        }
    }

    /// A table that is one range may be the longest task, so those start first.
    pub fn finish(self) -> Result<Vec<Comparison>> {
        let together = |bundle: Vec<(u64, (String, Range))>| {
            let (labels, ranges): (Vec<_>, Vec<_>) = bundle.into_iter().map(|(_, table)| table).unzip();
            comparison(bundle_label(&labels), &ranges)
        };
        let tables = bundles(self.whole_tables, |(weight, _)| *weight).into_iter().map(together);
        tables.chain(self.ranges.into_iter().map(|(label, range)| comparison(label, &[range]))).collect()
    }
}

impl Pairing {
    /// `probe` asks the source.
    pub async fn ranges(&self, probe: &mut Probe<'_>, channels: u32) -> Result<Ranges> {
        let length = |side: &SideQuery| 2 * side.sql.len() + side.sums.as_ref().map_or(0, String::len);
        let sql_bytes = self.source.iter().chain(&self.target).map(length).sum::<usize>() as u64;
        let for_channels = (self.estimated_rows / LEAST_ROWS).min(channels.into());
        let is_indexed = self.cutting.as_ref().is_some_and(Cutting::is_indexed);
        let for_size = if is_indexed { self.estimated_rows / ROWS_PER_RANGE } else { 0 };
        let for_shards = self.estimated_rows / LEAST_ROWS_PER_SHARD / self.source.as_ref().map_or(1, SideQuery::shards);
        let count = for_channels.max(for_size).min(for_shards).min(MOST_RANGES).min(MOST_SQL_BYTES / sql_bytes.max(1));
        let slices = match self.source.as_ref().zip(self.cutting.as_ref()) {
            Some((source, cutting)) => {
                probe.table = source.table;
                let rows = self.estimated_rows / source.shards();
                cutting.slices(probe, &self.whole.table, &source.sql, rows, count).await?
            }
            None => vec![Slice::whole(&self.whole.table)],
        };
        let range = |Slice { label, conditions: [ours, theirs] }| {
            let mut part = self.whole.clone();
            part.source.extend(self.source.iter().map(|source| source.rows(ours.as_deref())));
            part.target.extend(self.target.iter().map(|target| target.rows(theirs.as_deref())));
            (label, part)
        };
        Ok(Ranges { all: slices.into_iter().map(range).collect(), sql_bytes })
    }
}
