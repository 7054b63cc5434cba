//! Cuts tables into ranges of a key, at values that the server has put in order.

use drover_common::Result;
use drover_common::work::{Spec, Split};
use drover_connector_api::database::Database;
use drover_connector_api::database::tables::cells;
use drover_connector_api::sql::{KeyRange, Relation, Size, Splitting, name_parts};
use drover_connector_api::{BatchLimit, Plan, PlanRequest};
use serde::{Deserialize, Serialize};

use super::rows::Rows;
use super::{Keys, NO_ROWS};
use crate::sqlserver::connection::Connection;
use crate::sqlserver::dictionary::Definition;
use crate::sqlserver::types::SqlType;
use crate::sqlserver::{SqlServer, quote};

/// For what is no plain table.
const GUESSED_ROW_BYTES: u64 = 100;
/// Integers are cut evenly between their ends, without a scan, if at least one in so many is used.
const DENSE: i128 = 4;

#[derive(Serialize, Deserialize)]
pub struct SplitSpec {
    pub condition: Option<String>,
}

pub async fn add_splits(
    keys: &Keys,
    place: usize,
    connection: &mut Connection,
    request: &PlanRequest<'_>,
    plan: &mut Plan,
) -> Result<()> {
    let input = &keys.inputs[place];
    let (table, definition) = match &input.relation {
        Relation::Table(table) => (table.as_str(), Definition::read(&mut connection.probe(), table).await?),
        Relation::Query(_) => ("", None),
    };
    let primary = definition.as_ref().and_then(|table| table.primary_key().into_iter().next());
    let mut rows = definition.as_ref().filter(|_| keys.filter.is_none()).map_or(0, |table| table.rows);
    let key = match keys.splitting(input, request, false) {
        Splitting::Whole(why) => Err(why),
        Splitting::Free => primary.as_deref().map(quote::name).ok_or("it has no primary key"),
        Splitting::OnKey(key) => Ok(if name_parts(&key).is_some() { key } else { format!("({key})") }),
    };
    let mut ranges = vec![KeyRange::ALL];
    let mut why_whole = key.as_ref().err().copied().unwrap_or("it is small");
    let key = key.unwrap_or_default();
    if !key.is_empty() {
        if rows == 0 {
            let counted = connection.value(&keys.select_from("COUNT_BIG(*)", table, None)).await?;
            rows = counted.and_then(|rows| rows.parse().ok()).unwrap_or(0);
        }
        let guessed = Size { rows, bytes: rows.saturating_mul(GUESSED_ROW_BYTES) };
        let count =
            keys.split_count(definition.as_ref().map_or(guessed, |table| table.size_of(rows)), request.channels);
        let is_primary = primary.is_some_and(|first| SqlServer.is_same_column(&SqlServer.column_name(&key), &first));
        match (Cutter { keys, table, key: &key, rows }).boundaries(connection, count).await? {
            Some(boundaries) => ranges = KeyRange::cover(boundaries, !is_primary),
            None => why_whole = "Drover has no ranges for its key's type",
        }
        plan.rows_stay_put &= is_primary || ranges.len() == 1;
    }
    let (name, count) = (&input.name, ranges.len());
    plan.notes.push(match (count, connection.has_snapshots) {
        (1, true) => format!("{name} is read as one split, at one point in time, since {why_whole}"),
        (1, false) => format!("{name} is read as one split, since {why_whole}; {WITHOUT_SNAPSHOTS}"),
        (_, true) => format!("{name} is read in {count} splits on {key}, each at its own point in time"),
        (_, false) => format!("{name} is read in {count} splits on {key}; {WITHOUT_SNAPSHOTS}"),
    });
    for range in &ranges {
        let spec = Spec::new(&SplitSpec { condition: range.condition(&key) })?;
        let estimated_rows = rows / count as u64;
        plan.splits.push(Split { table: place, label: range.label(name, &key), estimated_rows, spec });
    }
    Ok(())
}

const WITHOUT_SNAPSHOTS: &str = "rows are read as they are when reached, as ALLOW_SNAPSHOT_ISOLATION is off";

struct Cutter<'a> {
    keys: &'a Keys,
    table: &'a str,
    key: &'a str,
    rows: u64,
}

impl Cutter<'_> {
    /// `None` if the key is of a type that has no exact constants.
    async fn boundaries(&self, connection: &mut Connection, count: usize) -> Result<Option<Vec<String>>> {
        let Self { keys, table, key, rows } = *self;
        if count == 1 {
            return Ok(Some(Vec::new()));
        }
        let type_ = {
            let mut none = Rows::start(connection, &keys.select_from(key, table, NO_ROWS)).await?;
            none.take(BatchLimit::default()).await?;
            none.types[0]
        };
        if constant(type_, "").is_none() {
            return Ok(None);
        }
        if type_.is_integer() {
            let ends = connection.rows(&keys.select_from(&format!("MIN({key}), MAX({key})"), table, None)).await?;
            let [low, high] = ends.first().map(cells::<2>).unwrap_or_default().map(|end| end.parse::<i128>().ok());
            let Some((low, high)) = low.zip(high) else { return Ok(Some(Vec::new())) };
            if high - low <= DENSE * i128::from(rows) {
                let even = (1..count as i128).map(|place| low + (high - low + 1) * place / count as i128);
                return Ok(Some(even.filter(|value| *value > low).map(|value| value.to_string()).collect()));
            }
        }
        let list = format!("{key} AS drover_key, ROW_NUMBER() OVER (ORDER BY {key}) - 1 AS drover_place");
        let sql = format!(
            "SELECT drover_key FROM ({}) AS numbered WHERE drover_place > 0 AND drover_place % {} = 0 \
             ORDER BY drover_place",
            keys.select_from(&list, table, Some(&format!("{key} IS NOT NULL"))),
            rows.div_ceil(count as u64).max(1)
        );
        let values = connection.rows(&sql).await?.into_iter().flatten().flatten();
        Ok(Some(values.filter_map(|text| constant(type_, &text)).collect()))
    }
}

/// A constant that is compared as the key's own values are. `None` if there is none, which makes two ranges one.
fn constant(type_: SqlType, text: &str) -> Option<String> {
    use SqlType::*;
    match type_ {
        TinyInt | SmallInt | Int | BigInt | Decimal(_) => Some(text.to_owned()),
        Date | Time(_) | SmallDateTime | DateTime | DateTime2(_) | DateTimeOffset(_) | Uuid => {
            Some(format!("'{}'", text.replace(' ', "T")))
        }
        Text { is_unicode: true, .. } => Some(quote::text(text)),
        // A Unicode constant would bring other rules of order, and a plain one holds only the database's code page.
        Text { .. } => text.is_ascii().then(|| quote::text(text)[1..].to_owned()),
        _ => None,
    }
}
