//! Times that have, or may have, more decimals than their column in the target.

use drover_common::Result;
use drover_connector_api::database::Database;
use drover_connector_api::schema::{Column, Type, decimals};
use drover_connector_api::{Source, infer};

use super::reading::ReadTable;
use super::survey::Pair;
use crate::rounding::Scales;

/// `None` unless it is a type of times.
fn declared_decimals(type_: &Type) -> Option<Option<u32>> {
    match type_ {
        Type::Time(count) | Type::Duration(count) | Type::Timestamp(count) | Type::Instant(count) => Some(*count),
        _ => None,
    }
}

/// The columns that may have more decimals than the target's times keep: their names there and here, and how many it keeps.
pub fn at_risk<'a>(target: &dyn Database, table: &ReadTable, pair: &'a Pair) -> Vec<(&'a String, &'a String, u32)> {
    let finest =
        (decimals::MICROSECONDS + 1..=decimals::NANOSECONDS).take_while(|count| target.keeps_time_decimals(*count));
    let finest = finest.last().unwrap_or(decimals::MICROSECONDS);
    let at_risk = |(read, written): (&'a String, &'a String)| {
        let given = decimals::beyond_microseconds(table.table.schema.field_with_name(read).ok()?)?;
        let declared = declared_decimals(&pair.found_for(read)?.type_)?;
        // A coarser column is widened, unless its values need no more.
        let kept = declared.map_or(finest, |count| count.max(decimals::MICROSECONDS));
        (kept < given).then_some((read, written, kept))
    };
    pair.read.iter().zip(&pair.written).filter_map(at_risk).collect()
}

/// A column that was made for one file's times may be too coarse for those of the next.
pub fn scales(target: &dyn Database, table: &ReadTable, pair: &Pair) -> Scales {
    at_risk(target, table, pair).into_iter().map(|(read, _, kept)| (read.clone(), kept)).collect()
}

/// Lets a file's values decide which columns need a finer time, and whether a new one needs more than microseconds.
pub async fn fit_changes(files: &dyn Source, target: &dyn Database, table: &ReadTable, pair: &mut Pair) -> Result<()> {
    let Pair { read, written, changes, .. } = pair;
    let read_as = |column: &Column| written.iter().position(|name| *name == column.name).map(|place| &read[place]);
    let mut refined = Vec::new();
    for (old, _) in changes.widened.iter().filter(|(old, _)| declared_decimals(&old.type_).is_some()) {
        refined.extend(read_as(old));
    }
    let is_added = |name: &String| changes.added.iter().any(|column| column.name == *name);
    let schema = infer::with_time_decimals(files, &table.table.schema, |field| {
        refined.contains(&field.name()) || is_added(field.name()) && decimals::beyond_microseconds(field).is_some()
    })
    .await?;
    let field_of = |column: &Column| schema.field_with_name(read_as(column)?).ok();
    changes.widened.retain(|(old, _)| {
        let (kept, given) = (declared_decimals(&old.type_).flatten(), field_of(old).and_then(decimals::mark));
        kept.zip(given).is_none_or(|(kept, given)| kept < given)
    });
    for column in &mut changes.added {
        if let Some(field) = field_of(column) {
            decimals::keep(column, field, target);
        }
    }
    Ok(())
}
