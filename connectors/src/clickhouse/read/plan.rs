//! Cuts tables into ranges of a key, at values that the server itself has put in order.

use drover_common::Result;
use drover_common::work::{Spec, Split};
use drover_connector_api::sql::{KeyRange, ReaderKeys, Relation, Splitting};
use drover_connector_api::{Plan, PlanRequest};
use serde::{Deserialize, Serialize};

use crate::clickhouse::address::Address;
use crate::clickhouse::definition::Definition;
use crate::clickhouse::link::Link;
use crate::clickhouse::quote;
use crate::clickhouse::types::{Type, TypedColumn};

const SAMPLES_PER_SPLIT: usize = 32;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SplitSpec {
    pub condition: Option<String>,
    /// See `ServerInfo::lacks_final`.
    pub adds_final: bool,
}

pub async fn add_splits(
    keys: &ReaderKeys<Address>,
    place: usize,
    link: &mut Link,
    request: &PlanRequest<'_>,
    plan: &mut Plan,
) -> Result<()> {
    let input = &keys.inputs[place];
    let table = match &input.relation {
        Relation::Table(table) => Definition::read(&mut link.probe(), table).await?,
        Relation::Query(_) => None,
    };
    // A view may hide SQL that gives other rows each time.
    let table = table.filter(|table| table.is_merge_tree() || table.engine == "Distributed");
    let first_sorted = table.as_ref().and_then(|table| table.sorting_columns().into_iter().next()?);
    let key = match (keys.splitting(input, request, false), &table) {
        (Splitting::Whole(why), _) => Err(why),
        (_, None) => Err("it is not a MergeTree or Distributed table"),
        (Splitting::OnKey(key), Some(table)) => Ok((key, table)),
        (Splitting::Free, Some(table)) => {
            first_sorted.as_ref().map(|name| (quote::name(name), table)).ok_or("it is not sorted by a column")
        }
    };
    let (mut ranges, name) = (vec![KeyRange::ALL], &input.name);
    let why_whole = match &key {
        Err(why) => Some(*why),
        Ok((key, table)) => match cut(keys, link, table, key, request.channels).await? {
            None => Some("its key is not a whole number, a decimal, a string, a UUID or a time"),
            Some(found) => {
                ranges = found;
                plan.rows_stay_put &= ranges.len() == 1 || first_sorted == Some(quote::unquote(key));
                (ranges.len() == 1).then_some("it is small")
            }
        },
    };
    let key = key.map(|(key, _)| key).unwrap_or_default();
    plan.notes.push(match why_whole {
        Some(why) => format!("{name} is read as one split, since {why}"),
        None => format!("{name} is read in {} splits on {key}, each at its own point in time", ranges.len()),
    });
    let adds_final = link.server.lacks_final && table.as_ref().is_some_and(Definition::takes_final);
    if table.as_ref().is_some_and(Definition::combines_rows) {
        let is_as_stored =
            link.server.lacks_final && !adds_final || link.settings.get("final").is_some_and(|value| value == "0");
        plan.notes.push(match is_as_stored {
            true => format!("{name} is read as it is stored, with rows that the server has yet to merge"),
            false => format!("{name} is read with FINAL, as if each partition were merged"),
        });
    }
    let estimated_rows = table.as_ref().map_or(0, |table| table.rows) / ranges.len() as u64;
    for range in &ranges {
        let condition = range.condition(&format!("({key})"));
        let spec = Spec::new(&SplitSpec { condition, adds_final })?;
        plan.splits.push(Split { table: place, label: range.label(name, &key), estimated_rows, spec });
    }
    Ok(())
}

/// `None` if the key's type has no order that ranges can rely on.
async fn cut(
    keys: &ReaderKeys<Address>,
    link: &Link,
    table: &Definition,
    key: &str,
    channels: u32,
) -> Result<Option<Vec<KeyRange>>> {
    let splits = keys.split_count(table.size(), channels);
    if splits == 1 {
        return Ok(Some(vec![KeyRange::ALL]));
    }
    // The job's columns stand beside the key, since an alias among them hides a column of its name everywhere.
    let rows =
        keys.select_from(&format!("{}, ({key}) AS drover_key", keys.columns.value), &table.name.to_string(), None);
    let Some(column) = link.describe(&format!("SELECT drover_key FROM ({rows})")).await?.pop() else { return Ok(None) };
    let Some(literal) = literal(&column) else { return Ok(None) };
    let sample = format!("arrayJoin(groupArraySample({})(drover_key))", splits * SAMPLES_PER_SPLIT);
    let sql = format!("SELECT {literal} FROM (SELECT {sample} AS value FROM ({rows})) ORDER BY value");
    let boundaries = KeyRange::boundaries(&link.column(&sql).await?, splits);
    Ok(Some(KeyRange::cover(boundaries, column.type_.is_nullable())))
}

/// SQL that makes a constant of `value`.
fn literal(column: &TypedColumn) -> Option<String> {
    let around = |before: &str, text: &str, after: &str| {
        format!("concat({}, {text}, {})", quote::text(before), quote::text(after))
    };
    Some(match column.type_.bare() {
        Type::Number(number) if number.is_integer() => "toString(value)".to_owned(),
        Type::String | Type::FixedString(_) => around("unhex('", "hex(value)", "')"),
        // No hour is repeated in UTC.
        Type::DateTime { scale, .. } => {
            around("toDateTime64('", "toString(value, 'UTC')", &format!("', {}, 'UTC')", scale.unwrap_or(0)))
        }
        type_ @ (Type::Decimal { .. } | Type::WideInteger { .. } | Type::Date | Type::Date32 | Type::Uuid) => {
            around("CAST('", "toString(value)", &format!("' AS {type_})"))
        }
        _ => return None,
    })
}
