//! Cuts a run's window into splits.
//!
//! They are ranges of the primary key or of the incremental column. A row that changes either keeps its range or
//! leaves the window for a later run, so a plan can be finished at any later time.

use drover_common::work::{Spec, Split};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::sieve::Sieve;
use super::value::{Kind, SECOND, Value};
use super::watermark::Prints;
use super::window::{Column, NEVER, Survey, Window};
use crate::PlanRequest;
use crate::sql::{Size, SplitKey};

/// Nothing here knows how wide a row is.
const GUESSED_ROW_BYTES: u64 = 100;
/// The incremental column may have no index, and then each of its ranges costs a scan of the table.
const UNINDEXED_SPLITS_PER_CHANNEL: usize = 2;

#[derive(Debug, Serialize, Deserialize)]
pub struct SplitSpec {
    pub condition: String,
    pub sieve: Option<Sieve>,
}

impl Survey<'_, '_> {
    pub async fn splits(&mut self, window: &mut Window<'_>, request: &PlanRequest<'_>) -> Result<Vec<Split>> {
        let Window { column, old_edge, new_edge, .. } = &*window;
        let without_value = if window.is_first { format!(" OR {} IS NULL", column.sql) } else { String::new() };
        let passed = format!("({} AND {}{without_value})", column.above(*old_edge), column.below(*new_edge));
        let revisited =
            window.highest_seen.filter(|_| !window.seen.0.is_empty()).map(|highest| column.is("<=", highest));
        let unseen = revisited.as_ref().map_or(passed.clone(), |revisited| format!("{passed} AND NOT ({revisited})"));

        let key = match &window.primary_key[..] {
            [first, ..] if window.is_first && self.is_number(first).await? => {
                Column { sql: first, kind: Kind::Number, ..*column }
            }
            _ => Column { ..*column },
        };
        let sizing = format!("COUNT(*), COUNT({}), MIN({1}), MAX({1})", column.sql, key.sql);
        let sizes = self.probe.rows(self.relation.select(&sizing, &unseen)).await?.pop();
        let sizes = sizes.ok_or_else(|| Error::internal("a count without a row"))?;
        let number = |index: usize, kind: Kind| kind.parse(sizes[index].as_deref()?);
        let [rows, with_value] = [0, 1].map(|index| number(index, Kind::Number).unwrap_or(0) as u64);

        let keys = &self.relation.keys;
        let mut count =
            keys.split_count(Size { rows, bytes: rows.saturating_mul(GUESSED_ROW_BYTES) }, request.channels);
        if request.keep_order && keys.split_key.value == SplitKey::Unset {
            count = 1;
        } else if key.sql == column.sql {
            count = count.min(request.channels as usize * UNINDEXED_SPLITS_PER_CHANNEL);
        }
        let range = number(2, key.kind).zip(number(3, key.kind));
        let boundaries = range.map(|(low, high)| boundaries(key.kind, low, high, count)).unwrap_or_default();

        // A target that merges takes whatever is unseen, so a row that changes before it is read is not held back.
        let above = column.above(*new_edge);
        let (listed, wanted) = match self.target_merges {
            true => (NEVER.to_owned(), Prints::default()),
            false => (above.clone(), window.wanted.clone()),
        };
        let sieve = Sieve {
            identity: window.identity.clone(),
            listed,
            wanted,
            seen: window.seen.clone(),
            revisited: revisited.clone().unwrap_or(NEVER.to_owned()),
        };
        let name = &self.relation.name;
        let split = |label: String, estimated_rows: u64, condition: String, sieve: Option<Sieve>| -> Result<Split> {
            Ok(Split {
                table: self.probe.table,
                label,
                estimated_rows,
                spec: Spec::new(&SplitSpec { condition, sieve })?,
            })
        };
        let latest = window.wanted.0.len() as u64;
        let mut splits = Vec::new();
        if boundaries.is_empty() {
            let all = format!("{}{without_value}", column.above(*old_edge));
            splits.push(split(format!("{name}, new rows"), rows + latest, all, Some(sieve))?);
        } else {
            let each = rows / (boundaries.len() as u64 + 1);
            for (index, from) in [None].into_iter().chain(boundaries.iter().map(Some)).enumerate() {
                let range = match (from, boundaries.get(index)) {
                    (Some(from), Some(below)) => format!("{} AND {}", key.is(">=", *from), key.is("<", *below)),
                    (Some(from), None) => key.is(">=", *from),
                    (None, _) if window.is_first => format!("({} OR {} IS NULL)", key.is("<", boundaries[0]), key.sql),
                    (None, _) => key.is("<", boundaries[0]),
                };
                let start = from.map(|from| format!(" from {}", key.kind.show(*from))).unwrap_or_default();
                let end =
                    boundaries.get(index).map(|below| format!(" below {}", key.kind.show(*below))).unwrap_or_default();
                splits.push(split(
                    format!("{name}, {}{start}{end}", key.sql),
                    each,
                    format!("{unseen} AND {range}"),
                    None,
                )?);
            }
            let near_edges =
                revisited.map_or(above.clone(), |revisited| format!("{above} OR {passed} AND {revisited}"));
            splits.push(split(format!("{name}, rows at the watermark"), latest, near_edges, Some(sieve))?);
        }
        if rows > with_value {
            window.notes.push(format!(
                "{} rows of {name} have no {}: the first run copies them, but no later run finds such rows",
                rows - with_value,
                window.column.sql
            ));
        }
        Ok(splits)
    }

    async fn is_number(&mut self, column: &str) -> Result<bool> {
        let schema = self.probe.scan(self.relation.select(column, NEVER), |_, _| Ok(())).await?;
        Ok(Kind::of(schema.field(0)) == Some(Kind::Number))
    }
}

/// Cuts from `low` to `high` into at most `count` equal ranges.
fn boundaries(kind: Kind, low: Value, high: Value, count: usize) -> Vec<Value> {
    let step = high.saturating_sub(low) / count as Value;
    let round = |value: Value| if kind == Kind::Number { value } else { kind.floor(value - value.rem_euclid(SECOND)) };
    let mut boundaries: Vec<Value> =
        (1..count as Value).map(|index| round(low + index * step)).filter(|at| *at > low).collect();
    boundaries.dedup();
    boundaries
}
