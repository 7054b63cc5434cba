//! Cuts a pair of tables into ranges of a key that both sides put in the same order.

use drover_common::Result;

use super::{Range, Rows};
use crate::database::Family;
use crate::database::Probe;
use crate::sql::KeyRange;

/// Few enough that all of a range's rows can be named if they differ.
const ROWS_PER_RANGE: u64 = 250_000;
/// Below this, a task costs more than its being parallel gains.
const LEAST_ROWS: u64 = 20_000;
const MOST_RANGES: u64 = 8192;

/// A query on one side.
pub struct Selection {
    pub family: Family,
    /// The table whose server is asked.
    pub table: usize,
    pub sql: String,
    /// The name of the key's first column in its result.
    pub key: String,
    /// The select list that sums it, if the other side can do the same.
    pub sums: Option<String>,
}

impl Selection {
    fn select(&self, list: &str, range: &KeyRange) -> String {
        let condition = range.condition(&self.family.quote(&self.key));
        let filter = condition.map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        format!("SELECT {list} FROM ({}\n) AS drover{filter}", self.sql)
    }

    fn rows(&self, range: &KeyRange) -> Rows {
        let sql = if *range == KeyRange::ALL { self.sql.clone() } else { self.select("*", range) };
        Rows::Query { table: self.table, sql, checksum: self.sums.as_ref().map(|sums| self.select(sums, range)) }
    }
}

/// The rows of a source, and those of the target that should equal them.
pub struct Pairing {
    /// What all its ranges share. Its rows are those that no query selects.
    pub whole: Range,
    pub sources: Vec<Selection>,
    pub target: Option<Selection>,
    /// The type of the key's first column, if it is the same on both sides.
    pub key_type: Option<String>,
    pub is_key_nullable: bool,
    /// Without an index on the key, each range reads the whole table.
    pub is_indexed: bool,
    pub estimated_rows: u64,
}

impl Pairing {
    /// Each range with its label. `probe` asks the source.
    pub async fn ranges(&self, probe: &mut Probe<'_>, channels: u32) -> Result<Vec<(String, Range)>> {
        let for_channels = (self.estimated_rows / LEAST_ROWS).min(channels.into());
        let for_size = if self.is_indexed { self.estimated_rows / ROWS_PER_RANGE } else { 0 };
        let count = for_channels.max(for_size).min(MOST_RANGES);
        let boundaries = match self.sources.first().zip(self.key_type.as_deref()).filter(|_| count > 1) {
            Some((source, key_type)) => {
                probe.table = source.table;
                self.boundaries(probe, source, key_type, count).await?
            }
            None => Vec::new(),
        };
        let key = self.sources.first().map_or("", |source| &source.key);
        let range = |range: KeyRange| {
            let mut part = self.whole.clone();
            part.source.extend(self.sources.iter().map(|source| source.rows(&range)));
            part.target.extend(self.target.iter().map(|target| target.rows(&range)));
            (range.label(&self.whole.table, key), part)
        };
        Ok(KeyRange::cover(boundaries, self.is_key_nullable).into_iter().map(range).collect())
    }

    /// None for text, which two servers may order differently.
    async fn boundaries(
        &self,
        probe: &mut Probe<'_>,
        source: &Selection,
        key_type: &str,
        count: u64,
    ) -> Result<Vec<String>> {
        let key = source.family.quote(&source.key);
        match key_type.split(['(', ' ']).next().unwrap_or_default() {
            "int2" | "int4" | "int8" | "smallint" | "mediumint" | "int" | "integer" | "bigint" => {
                let ends = probe.rows(source.select(&format!("min({key}), max({key})"), &KeyRange::ALL)).await?;
                let ends: Vec<i128> = ends.iter().flatten().flatten().filter_map(|end| end.parse().ok()).collect();
                let ([low, high], count) = (ends.try_into().unwrap_or([0, 0]), i128::from(count));
                Ok((1..count).filter(|_| high > low).map(|n| (low + (high - low) * n / count).to_string()).collect())
            }
            "uuid" | "date" | "datetime" | "numeric" | "decimal" if self.is_indexed => {
                let step = self.estimated_rows / count / self.sources.len() as u64;
                let mut boundaries: Vec<String> = Vec::new();
                for _ in 1..count {
                    let rest = KeyRange::Between { from: boundaries.last().cloned(), below: None };
                    let next = format!("{} ORDER BY 1 LIMIT 1 OFFSET {step}", source.select(&key, &rest));
                    let Some(value) = probe.value(next).await? else { break };
                    boundaries.push(source.family.literal(&value));
                }
                // Another kind of database may have no `infinity` or `NaN`.
                boundaries.retain(|value| !value.contains("nfinity") && !value.contains("NaN"));
                Ok(boundaries)
            }
            _ => Ok(Vec::new()),
        }
    }
}
